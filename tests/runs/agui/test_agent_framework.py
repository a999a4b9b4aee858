"""Decisions against a real Microsoft Agent Framework server, judged by which refunds ran."""

import json
from pathlib import Path

import httpx
import pytest

from tests.support.environments import python_with, quiet_environment
from tests.support.model import ScriptedModel, Turn
from tests.support.processes import Process, free_port, is_listening
from tests.support.remote_agents import TOOLS

pytestmark = [pytest.mark.slow, pytest.mark.any_mode]

PACKAGES = ["agent-framework-ag-ui==1.8.1", "agent-framework-openai==1.18.2", "fastapi", "uvicorn"]


def refund_each_order(request):
    last = request["messages"][-1]
    if last["role"] != "user":
        return Turn("Done.")
    return Turn("On it.", [("refund", {"order": order, "amount": 100}) for order in last["content"].split()])


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    port, folder, model = free_port(), tmp_path_factory.mktemp("shop"), ScriptedModel()
    model.script = refund_each_order
    script = Path(__file__).parent / "servers" / "agent_framework_shop.py"
    quiet = {"ENABLE_INSTRUMENTATION": "false", "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true"}
    command = [python_with(*PACKAGES), script, port, model.url]
    process = Process(command, folder / "log", env=quiet_environment() | quiet, cwd=folder)
    try:
        process.wait_until(lambda: is_listening(port), 240)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.stop()
        model.close()
        print(process.output)


@pytest.fixture
def effects(shop, remote):
    remote.register(f"{shop}/agent", system_prompt="Be fair.", tools=TOOLS)
    return lambda: httpx.get(f"{shop}/effects").json()


def test_the_servers_own_call_is_neither_stored_nor_shown_nor_exported(admin, remote, effects):
    remote.start("A1")
    run = remote.decide("approve", arguments={"order": "A1", "amount": 40})
    assert (run.state, effects()) == ("completed", [["A1", 40]]), run.error
    assert [each["role"] for each in remote.messages] == ["user", "assistant", "tool", "assistant"]
    turn = remote.messages[1]
    assert (turn["content"], [call["function"]["name"] for call in turn["tool_calls"]]) == (
        "On it.",
        ["refund"],
    )
    assert [each["name"] for each in remote.blocks("tool_use")] == ["refund"]
    [pair] = map(json.loads, b"".join(admin.api.get("/exports/dpo")).splitlines())
    assert pair["prompt"] == [{"role": "system", "content": "Be fair."}, {"role": "user", "content": "A1"}]
    assert "confirm_changes" not in str(pair) and "'amount': 100" not in str(pair["chosen"])


@pytest.mark.parametrize(("decision", "ran"), [("approve", [["A1", 100], ["A2", 100]]), ("deny", [])])
def test_two_calls_at_once_complete(decision, ran, remote, effects):
    remote.start("A1 A2")
    for request in remote.pending:
        remote.answer(request, decision)
    assert (remote.run.state, remote.run.output, effects()) == ("completed", "Done.", ran), remote.run.error


def test_a_denied_call_is_not_asked_about_again_and_the_session_goes_on(remote, effects):
    remote.start("A1 A2")
    first, second = remote.pending
    remote.answer(first, "approve")
    run = remote.answer(second, "deny")
    assert (run.state, run.requests.count(), effects()) == ("failed", 2, [])
    assert "only some of a turn's calls are approved" in run.error
    remote.follow_up("A3")
    assert (remote.decide("approve").state, effects()) == ("completed", [["A3", 100]])
