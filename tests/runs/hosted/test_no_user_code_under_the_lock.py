from typing import Annotated

import pytest
from django.db import connection
from pydantic import AfterValidator

from runs.agent import Agent, Context, tool
from tests.support.agents import run_agent
from tests.support.agui_client import Thread
from tests.support.model import Turn
from tests.support.runs import work


@pytest.fixture
def seen(host, model):
    """Each piece of the agent's own code that ran, and whether a transaction was open."""
    seen = []

    def validate(amount):
        seen.append(("validator", connection.in_atomic_block))
        return amount

    def provide(step):
        seen.append(("provider", connection.in_atomic_block))
        return Context("", [refund])

    @tool(requires_permission=True)
    def refund(amount: Annotated[int, AfterValidator(validate)]) -> str:
        seen.append((f"refund {amount}", connection.in_atomic_block))
        return "Refunded."

    host(Agent(name="support", context=[provide]))
    model.play(Turn(calls=[("refund", {"amount": 100})]), Turn("Done."))
    return seen


@pytest.mark.parametrize("headers", [{}, {"Idempotency-Key": "k"}])
def test_an_edit_over_the_api(seen, reviewer, headers):
    request = run_agent(reviewer, "support").requests.get()
    before, edit = len(seen), {"decision": "approve", "arguments": {"amount": 40}}
    assert reviewer.api.post(f"/requests/{request.hitl_id}/answer", edit, headers=headers).status_code == 200
    assert {name for name, _ in seen[before:]} == {"provider", "validator"}
    work()
    assert set(seen) == {("provider", False), ("validator", False), ("refund 40", False)}


def test_an_edit_over_ag_ui(seen, reviewer):
    thread = Thread(reviewer)
    thread.say()
    thread.resume({"editedArgs": {"amount": 40}})
    assert set(seen) == {("provider", False), ("validator", False), ("refund 40", False)}
