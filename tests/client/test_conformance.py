"""What every adapter must do, on its real framework. `cases/conformance/shop.py` describes the agent."""

import json
from dataclasses import dataclass, field

import pytest

from runs.models import HitlRequest, Invocation
from tests.support.adapters import CASES, by_order, finished, heard, python_for_graphs, react, refund
from tests.support.environments import python_for_adapter
from tests.support.inbox_by_api import data_of
from tests.support.labels import rows
from tests.support.model import Turn

pytestmark = [pytest.mark.slow, pytest.mark.any_mode, pytest.mark.timeout(600)]


@dataclass
class Framework:
    script: str
    arguments: tuple = ()
    environment: tuple = ()
    delegation: dict = field(default_factory=lambda: {"task": "Wipe it."})
    has_tool_calls: bool = True  # Without them: one call in each turn, no edits, no tool definitions.

    def turns(self, steps):
        if self.has_tool_calls:
            return [*(Turn(calls=calls) for calls in steps), Turn("All done.")]
        calls = [react("Next.", name, args=arguments) for step in steps for name, arguments in step]
        return [*calls, react("Done.", "finish", answer="All done.")]


FRAMEWORKS = {
    **{
        f"langchain-{way}": Framework("on_langchain.py", (way,))
        for way in ("middleware", "middleware_async", "batched", "per_call_async")
    },
    "pydantic-ai": Framework("on_pydantic_ai.py"),
    "openai-agents": Framework("on_openai_agents.py", (), ("openai-agents", "3.10"), {"input": "Wipe it."}),
    "aury": Framework("on_aury.py", (), ("aury", "3.13"), {"agent": "helper", "task_context": "Wipe it."}),
    "harness": Framework("on_harness.py", (), ("harness", "3.12"), has_tool_calls=False),
}


@pytest.fixture(params=FRAMEWORKS)
def framework(request, launch, model, admin):
    framework = FRAMEWORKS[request.param]
    order = {"order_id": "A-1"}
    steps = [[refund("A-2"), refund("A-3")], [refund("A-1")], [("look_up", order)], [("close", order)]]
    own = framework.turns([*steps, [("delegate", framework.delegation)]])
    helpers = framework.turns([[("wipe", order)]])

    def script(request):
        turns = helpers if "You are the helper." in json.dumps(request["messages"][0]) else own
        return turns[min(sum(each["role"] == "assistant" for each in request["messages"]), len(turns) - 1)]

    model.script = script
    assert admin.api.post("/rules", {"effect": "ask", "tool": "close"}).status_code == 201
    python = python_for_adapter(*framework.environment) if framework.environment else python_for_graphs()
    launch(python, CASES / "conformance" / framework.script, *framework.arguments)
    return framework


def test_an_adapter_conforms(framework, desk, model, admin):
    edited, denied = decide_each_refund(framework, desk)
    pause_and_steer_at_a_call_that_only_a_rule_gates(desk, model)
    assert desk.answer("approve")["tool_name"] == "wipe"  # The sub-agent did not escape the gate.
    desk.agent.wait_until(lambda: Invocation.objects.get(id=edited["invocation_id"]).has_ended)
    last = desk.pending()[0]
    desk.control(last, "abort")

    run = finished(desk)
    amount = 48 if framework.has_tool_calls else 480
    assert [line for line in desk.agent.output.splitlines() if line.startswith(("ran:", "raised:"))] == [
        "ran: refund A-3 480",
        f"ran: refund A-1 {amount}",
        "ran: look_up A-1",
        "ran: wipe A-1",
        "raised: Aborted",
    ]
    assert desk.run(last["invocation_id"])["state"] == "aborted"
    assert not HitlRequest.objects.filter(tool_name="look_up").exists()
    assert desk.reread(edited)["call"]["output"] == f"Did refund A-1 {amount}."
    assert desk.reread(denied)["call"] is None
    check_what_the_model_was_told(framework, model)
    check_the_page(framework, run)
    check_the_exports(framework, admin)


def decide_each_refund(framework, desk):
    if not framework.has_tool_calls:
        denied = desk.answer("deny", reason="Not ours")
        desk.answer("approve")
        return desk.answer("approve"), denied
    asked = by_order(desk.pending(2))
    desk.answer("deny", asked["A-2"], reason="Not ours")
    desk.answer("approve", asked["A-3"])
    return desk.answer("approve", arguments=refund("A-1", 48)[1]), asked["A-2"]


def pause_and_steer_at_a_call_that_only_a_rule_gates(desk, model):
    (request,) = desk.pending()
    assert request["tool_name"] == "close"
    model_calls = len(model.requests)
    desk.control(request, "pause")
    desk.control(request, "steer", text="Be brief.")
    desk.answer("deny", request, reason="Keep it open")
    desk.agent.wait_until(lambda: HitlRequest.objects.get(hitl_id=request["hitl_id"]).delivered_at)
    desk.agent.wait_until(lambda: data_of(desk.run(), "tool_use")[-1]["status"] == "denied")
    assert (desk.run()["state"], len(model.requests)) == ("paused", model_calls)
    desk.control(request, "resume")


def check_what_the_model_was_told(framework, model):
    told = json.dumps(heard(model, "tool") + heard(model, "user"))
    assert "Not ours" in told
    assert "Keep it open" in told
    assert told.count("Human guidance: Be brief.") == 1
    if framework.has_tool_calls:
        assert "changed amount from 480 to 48" in told


def check_the_page(framework, run):
    assert (run["agent"], run["state"], run["output"]) == ("billing", "completed", "All done.")
    assert [(call["name"], call["status"]) for call in data_of(run, "tool_use")] == [
        ("refund", "denied"),
        ("refund", "success"),
        ("refund", "success"),
        ("look_up", "success"),
        ("close", "denied"),
        ("delegate", "success"),
        ("wipe", "success"),
    ]
    assert run["messages"][0]["role"] == "system"
    assert "You handle refunds." in json.dumps(run["messages"][0])
    assert run["usage"]["input_tokens"] > 0
    if framework.has_tool_calls:
        assert [each["role"] for each in run["messages"] if each["role"] != "system"] == [
            *("user", "assistant", "tool", "tool", "assistant", "tool", "assistant", "tool"),
            *("assistant", "tool", "user", "assistant", "tool", "assistant"),
        ]
        tools = {each["function"]["name"] for each in Invocation.objects.get(id=run["id"]).tools}
        assert tools >= {"refund", "look_up", "close", "delegate"}
        assert run["model"] == "scripted"


def check_the_exports(framework, admin):
    assert any("close" in json.dumps(row["completion"]) and not row["label"] for row in rows(admin, "kto"))
    if framework.has_tool_calls:
        (pair,) = (row for row in rows(admin, "dpo") if "A-1" in json.dumps(row["rejected"]))
        assert "480" in json.dumps(pair["rejected"][0]["tool_calls"][0]["function"])
        assert "480" not in json.dumps(pair["chosen"][0]["tool_calls"][0]["function"])
