"""For tests that run an agent on a real framework, in an environment of its own."""

import json

from tests.support.environments import CLIENT, ROOT, python_for_adapter
from tests.support.inbox_by_api import data_of
from tests.support.model import Turn

EXAMPLES, CASES = CLIENT / "examples", ROOT / "tests" / "client" / "cases"


def python_for_graphs():
    """LangChain and pydantic-ai share an environment, which saves an installation."""
    return python_for_adapter("langchain", None, "pydantic-ai", also=["langchain-openai"])


def refund(order_id, amount=480):
    return "refund", {"order_id": order_id, "amount": amount}


def finished(desk, status=0):
    assert desk.agent.popen.wait(240) == status
    assert "Could not report" not in desk.agent.output
    assert "was dropped" not in desk.agent.output
    return desk.run()


def statuses(run):
    return [call["status"] for call in data_of(run, "tool_use")]


def heard(model, role):
    """In the longest conversation: a framework may make a call of its own after the agent's last."""
    longest = max(reversed(model.requests), key=lambda request: len(request["messages"]))
    return [message["content"] for message in longest["messages"] if message["role"] == role]


def by_order(requests):
    return {request["arguments"]["order_id"]: request for request in requests}


def react(thought, action, **fields):
    return Turn(json.dumps({"thought": thought, "action": action} | fields))
