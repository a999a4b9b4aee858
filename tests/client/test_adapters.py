"""Each example, and a few harder cases, on the real framework in an environment of its own."""

import json
import sys

import pytest

from runs.models import HitlRequest, Invocation
from sayso_client.adapters.harness_events import EventRenderer
from tests.support.adapters import (
    CASES,
    EXAMPLES,
    by_order,
    finished,
    heard,
    python_for_graphs,
    react,
    refund,
    statuses,
)
from tests.support.environments import python_for_adapter
from tests.support.events import read_lines
from tests.support.inbox_by_api import data_of
from tests.support.labels import rows
from tests.support.model import Turn

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(600),
]  # The first run installs the frameworks., pytest.mark.any_mode]


def test_a_plain_loop_tells_its_model_of_an_edit_and_exports_it(launch, desk, model, admin):
    model.play(Turn(calls=[refund("A-1")]), Turn("I refunded 48."))
    launch(sys.executable, EXAMPLES / "plain.py")
    desk.answer("approve", arguments=refund("A-1", 48)[1], reason="One item")
    assert finished(desk)["output"] == "I refunded 48."
    assert "changed amount from 480.0 to 48" in heard(model, "tool")[0]
    (pair,) = map(json.loads, b"".join(admin.api.get("/exports/dpo")).splitlines())
    assert '"amount": 480' in json.dumps(pair["rejected"]).replace("\\", "")
    assert '"amount": 480' not in json.dumps(pair["chosen"]).replace("\\", "")


def test_aury(launch, desk, model):
    question = ("ask_user", {"question": "Which region?", "options": ["eu", "us"]})
    model.play(
        Turn("First, a question.", [question]),
        Turn(calls=[refund("A-1"), refund("A-2"), refund("A-3", "a lot")]),
        Turn(calls=[("confirm", {"action": "Close the ticket"})]),
        Turn("All done."),
    )
    launch(python_for_adapter("aury", "3.13"), EXAMPLES / "with_aury.py")
    desk.control(desk.pending()[0], "steer", text="Be brief.")
    assert desk.answer("respond", value="eu")["data"]["options"] == ["eu", "us"]
    asked = by_order(desk.pending(2))
    desk.answer("deny", asked["A-2"], reason="Not ours")
    desk.answer("approve", asked["A-1"], arguments=refund("A-1", 48)[1])
    assert desk.answer("approve")["hitl_type"] == "confirm"

    run = finished(desk)
    assert [line for line in desk.agent.output.splitlines() if line.startswith("Refunding")] == [
        "Refunding 48.00 on A-1"
    ]
    told = "\n".join(heard(model, "tool"))
    for words in ("eu", "changed amount from 480 to 48", "Not ours", "arguments.amount", "Confirmed."):
        assert words in told
    assert heard(model, "user").count("Human guidance: Be brief.") == 1
    assert statuses(run) == ["success", "success", "denied", "skipped", "success"]
    assert data_of(run, "tool_use")[1]["arguments"]["amount"] == 48
    assert len(data_of(run, "tool_result")) == 5
    assert (run["state"], run["output"], run["model"]) == ("completed", "All done.", "scripted")
    assert run["usage"]["input_tokens"] > 0
    assert [message["role"] for message in run["messages"] if message["role"] != "system"] == [
        *("user", "assistant", "tool", "user"),
        *("assistant", "tool", "tool", "tool", "assistant", "tool", "assistant"),
    ]
    assert not HitlRequest.objects.filter(message=None).exists()
    assert desk.reread(asked["A-1"])["call"]["output"] == "Refunded 48.00."


def test_aury_gates_a_sub_agent_and_reports_a_tool_that_raises(launch, desk, model):
    def script(request):
        is_helper = "You are the helper" in json.dumps(request["messages"][0])
        if request["messages"][-1]["role"] == "tool":
            return Turn("It failed." if is_helper else "The helper failed.")
        delegate = ("delegate", {"agent": "helper", "task_context": "Wipe the disk"})
        return Turn(calls=[("wipe", {}) if is_helper else delegate])

    model.script = script
    launch(python_for_adapter("aury", "3.13"), CASES / "aury_delegation.py")
    request = desk.answer("approve")
    run = finished(desk)
    assert request["data"] == {"message": "This cannot be undone."}
    assert desk.reread(request)["call"]["outcome"] == "failed"
    assert (run["output"], sorted(statuses(run))) == ("The helper failed.", ["failed", "success"])
    assert next(block for block in run["blocks"] if block["block_id"] == request["block_id"])["parent_id"]


def test_harness(launch, desk, model, admin, agent):
    calls = [react("Refund it.", "refund", args=refund(order_id)[1]) for order_id in ("A-1", "A-2", "A-3")]
    model.play(*calls, react("Done.", "finish", answer="I refunded A-3."))
    launch(python_for_adapter("harness", "3.12"), EXAMPLES / "with_harness.py")
    (first,) = desk.pending()
    assert first["editable"] is False
    desk.control(first, "steer", text="Be brief.")
    agent.api.post(f"/invocations/{first['invocation_id']}/steer", {"text": "Go on."})
    desk.answer("respond", value="Wrong order.")
    desk.answer("deny")
    approved = desk.answer("approve")

    run = finished(desk)
    assert desk.agent.output.count("Refunding") == 1
    assert heard(model, "user")[1:4] == [
        "Human guidance: Wrong order.",
        'Automated guidance, not from a person (token "bot"): Go on.',
        "Human guidance: Be brief.",
    ]
    assert statuses(run) == ["skipped", "denied", "success"]
    assert [each["status"] for each in data_of(run, "guidance")] == ["delivered", "delivered"]
    assert desk.reread(approved)["call"]["output"] == "Refunded 480.00."
    assert (run["state"], run["output"], len(run["messages"])) == ("completed", "I refunded A-3.", 11)
    assert sorted(HitlRequest.objects.values_list("message__index", flat=True)) == [2, 6, 8]
    judged = [(json.loads(row["completion"][0]["content"]), row["label"]) for row in rows(admin, "kto")]
    assert [(turn["args"]["order_id"], label) for turn, label in judged] == [
        ("A-1", False),
        ("A-2", False),
        ("A-3", True),
    ]


def test_harness_plans_are_revised_and_approved(launch, desk, model):
    steps = [{"intent": "Refund it", "tool": "refund", "args": {"order_id": "A-1"}}]
    model.play(Turn(json.dumps({"summary": "One refund.", "steps": steps})))
    launch(python_for_adapter("harness", "3.12"), CASES / "harness_cases.py", "plan")
    assert "Refund it" in desk.answer("respond", value="Check the order first.")["data"]["steps"][0]
    desk.answer("approve")
    assert len(data_of(finished(desk), "plan")) == 2
    assert "Check the order first." in heard(model, "system")[0]
    assert "approved: One refund." in desk.agent.output


def test_harness_agents_ask_in_parallel_and_each_keeps_its_trajectory(launch, desk, model):
    def script(request):
        system, last = request["messages"][0]["content"], request["messages"][-1]["content"]
        if not system.startswith("You are order"):
            return Turn(json.dumps({"answer": "Both are refunded.", "confidence": 1}))
        if last.startswith("Observation"):
            return react("Done.", "finish", answer="Refunded.", confidence=1)
        return react("Refund it.", "refund", args=refund(system.split()[3])[1])

    model.script = script
    launch(python_for_adapter("harness", "3.12"), CASES / "harness_cases.py", "team")
    for request in desk.pending(2):
        desk.answer("approve", request)
    run = finished(desk)
    assert (run["output"], statuses(run)) == ("Both are refunded.", ["success", "success"])
    assert [item["status"] for item in data_of(run, "plan")[0]["items"]] == ["completed", "completed"]
    assert len({block["parent_id"] for block in run["blocks"] if block["kind"] == "tool_use"} - {None}) == 2
    assert [part.messages.count() for part in Invocation.objects.exclude(id=run["id"])] == [5, 5]


def test_recorded_harness_traces_are_drawn(sayso, desk, corpus, reviewer):
    drawn = {}
    for trace in (corpus / "harness").glob("*.jsonl"):
        with sayso.run(trace.stem) as run:
            renderer = EventRenderer(run)
            for event in read_lines(trace):
                renderer.render(event)
        drawn[trace.stem] = desk.run(run.id)
        assert reviewer.pages.get(f"/runs/{run.id}/").status_code == 200
    assert statuses(drawn["single_steer_hitl"]) == [
        "success",
        "skipped",
        "success",
        "denied",
        "success",
        "success",
    ]
    assert (drawn["error"]["state"], drawn["error"]["error"]) == ("failed", "Max steps (1) reached")
    assert drawn["subagent"]["output"] == "Twelve are open."
    assert data_of(drawn["subagent"], "sub_agent")[0]["status"] == "completed"
    assert drawn["orchestrated"]["output"] == "An expired certificate affected 1,204 users."


def test_openai_agents(launch, desk, model):
    model.play(
        Turn("Refunding both.", [refund("A-1"), refund("A-2")]), Turn(calls=[refund("A-3")]), Turn("Done.")
    )
    launch(python_for_adapter("openai-agents", "3.10"), EXAMPLES / "with_openai_agents.py")
    asked = by_order(desk.pending(2))
    assert (asked["A-1"]["editable"], asked["A-1"]["schema"]["properties"]["amount"]["type"]) == (
        True,
        "number",
    )
    desk.control(asked["A-1"], "steer", text="Be brief.")
    desk.answer("approve", asked["A-1"])
    desk.answer("deny", asked["A-2"], reason="Not ours")
    desk.answer("respond", value="Stop there.")

    run = finished(desk)
    assert desk.agent.output == "Refunding 480.00 on A-1\nDone.\n"
    assert sorted(heard(model, "tool")) == [
        "Denied by reviewer. Reason: Not ours",
        "Not run. reviewer replied instead: Stop there.",
        "Refunded 480.00.",
    ]
    assert heard(model, "user")[1:] == ["Human guidance: Be brief."]
    assert statuses(run) == ["success", "denied", "skipped"]
    assert [each["role"] for each in run["messages"]] == [
        *(each["role"] for each in model.requests[-1]["messages"]),
        "assistant",
    ]
    assert sorted(HitlRequest.objects.values_list("message__index", flat=True)) == [2, 2, 6]
    assert (desk.reread(asked["A-1"])["call"]["outcome"], run["output"]) == ("succeeded", "Done.")


@pytest.mark.parametrize("name", ["langchain", "langgraph", "pydantic_ai"])
def test_the_example_refunds_what_was_approved(launch, desk, model, name):
    model.play(Turn(calls=[refund("A-1042")]), Turn("Done."))
    launch(python_for_graphs(), EXAMPLES / f"with_{name}.py")
    edit = {} if name == "langgraph" else {"arguments": refund("A-1042", 48)[1]}
    request = desk.answer("approve", **edit)
    run = finished(desk)
    assert desk.agent.output.count("Refunding") == 1
    assert f"Refunding {48 if edit else 480}.00 on A-1042" in desk.agent.output
    assert (run["agent"], run["state"], statuses(run)) == ("billing", "completed", ["success"])
    assert desk.reread(request)["call"]["outcome"] == "succeeded"
