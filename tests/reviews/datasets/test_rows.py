"""Which judgements become which rows."""

import json
from datetime import timedelta

import pytest
from django.utils import timezone

from runs.agent import Agent, tool
from runs.models import HitlRequest, Invocation, Via
from runs.worker.sweep import expire_requests
from tests.support.agents import decide, host, run_agent
from tests.support.labels import (
    TOOLS,
    arguments_in,
    calls,
    label,
    recorded,
    refund_run,
    report,
    request_for,
    result,
    rows,
    rule_on,
    says,
    user,
)
from tests.support.model import Turn
from tests.support.runs import ask, external_run

LAMP_ONLY = {"order_id": "A-1", "amount": 129.5}


def kto_labels(admin, **options):
    return [row["label"] for row in rows(admin, "kto", **options)]


def test_a_hosted_edit_is_a_pair_on_exactly_what_the_model_was_given(
    transactional_db, monkeypatch, model, admin
):
    @tool(requires_permission=True, require_purpose=True)
    def refund(order_id: str, amount: float, notify: bool = True) -> str:
        """Refund part of an order."""
        return "Refunded."

    host(monkeypatch, Agent(name="support", instructions="Today is {current_date}.", tools=[refund]))
    asked = {"order_id": "A-1", "amount": 480, "purpose": "It is broken."}
    model.play(Turn("Hello."), Turn(calls=[("refund", asked)]), Turn("Done."))
    greeting = run_agent(admin, "support", "Hello")
    run = run_agent(admin, "support", session_id=greeting.session_id)
    decide(
        admin, run.requests.get(), "approve", arguments=LAMP_ONLY | {"notify": True}, reason="Only the lamp."
    )
    label(admin, run, 3, label="good")

    [pair] = rows(admin, "dpo")
    assert pair["prompt"] == model.requests[1]["messages"]
    assert json.loads(pair["tools"]) == model.requests[1]["tools"]
    assert arguments_in(pair["rejected"]) == asked
    assert arguments_in(pair["chosen"]) == asked | LAMP_ONLY
    assert kto_labels(admin) == [True, False, True]
    edited, reply = rows(admin, "sft")
    assert edited["completion"] == pair["chosen"]
    assert [each["content"] for each in reply["prompt"]] == [
        m["content"] or "" for m in model.requests[2]["messages"]
    ]
    weights = [[m["weight"] for m in row["messages"] if "weight" in m] for row in rows(admin, "openai-sft")]
    assert weights == [[0, 1], [0, 0, 1]]

    greeting.delete()
    assert report(admin, "sft")["left_out"] == {"steps whose prompt drew on a run that was deleted": 2}


@pytest.mark.parametrize(
    ("decision", "fields", "labels"),
    [
        ("approve", {}, [True]),
        ("approve", {"arguments": LAMP_ONLY}, [True, False]),
        ("deny", {"reason": "Too much."}, [False]),
        ("respond", {"value": "Ask first."}, [False]),
        ("deny", {"reason": "Not allowed here"}, []),
    ],
)
def test_decisions_become_rows(agent, reviewer, admin, decision, fields, labels):
    rule_on(request_for(refund_run(agent), 3), reviewer, decision, **fields)
    assert kto_labels(admin) == labels
    assert len(rows(admin, "sft")) == labels.count(True)
    assert (
        len(rows(admin, "dpo"))
        == len(rows(admin, "reward"))
        == len(rows(admin, "openai-dpo"))
        == (len(labels) == 2)
    )


@pytest.mark.parametrize(
    ("first", "second", "labels"),
    [
        ({}, "approve", [True]),
        ({}, "deny", [False]),
        ({}, None, []),
        ({"arguments": LAMP_ONLY}, "deny", [False]),
    ],
)
def test_a_turn_is_good_only_if_all_its_calls_were_approved(agent, reviewer, admin, first, second, labels):
    turn = calls("refund", order_id="A-1", amount=1)
    turn["tool_calls"] += calls("refund", "c2", order_id="A-2", amount=2)["tool_calls"]
    run = recorded(agent, [user("Refund both."), turn])
    one, other = request_for(run, 1, 0), request_for(run, 1, 1)
    rule_on(one, reviewer, "approve", **first)
    if second:
        rule_on(other, reviewer, second)
    assert kto_labels(admin) == labels
    assert rows(admin, "dpo") == []


def test_what_is_nobodys_judgement_is_left_out_unless_asked(agent, reviewer, admin):
    rule_on(request_for(refund_run(agent, "bulk"), 3), reviewer, "approve", via=Via.BULK)
    sample = refund_run(agent, "sample")
    rule_on(request_for(sample, 3), reviewer, "approve")
    Invocation.objects.filter(id=sample.id).update(is_sample=True)
    late = request_for(refund_run(agent, "late"), 3)
    HitlRequest.objects.filter(id=late.id).update(expires_at=timezone.now() - timedelta(seconds=1))
    expire_requests()
    admin.api.post("/rules", {"tool": "look_up", "effect": "allow"})
    request_for(refund_run(agent, "rule"), 1)
    Invocation.objects.filter(id=refund_run(agent, "reward", metadata={"reward": 1.0}).id).update(
        driver="imported"
    )

    assert kto_labels(admin) == []
    reasons = " ".join(report(admin, "kto")["left_out"])
    expected = {
        "bulk": [True],
        "samples": [True],
        "expiries": [False],
        "rules": [True],
        "rewards": [True] * 3,
    }
    for extra, labels in expected.items():
        assert kto_labels(admin, include=extra) == labels
        assert f"include: {extra}" in reasons or extra == "rewards"
    assert len(kto_labels(admin, include="bulk,rules")) == 2


def test_labels_outrank_decisions_and_raters_are_combined(agent, admin, reviewer, annotator, teammate):
    run = refund_run(agent)
    rule_on(request_for(run, 3), reviewer, "approve", arguments=LAMP_ONLY)
    label(annotator, run, 3, label="good")
    assert (kto_labels(admin), rows(admin, "dpo")) == ([True], [])
    label(reviewer, run, 3, label="bad")
    assert kto_labels(admin) == []
    assert report(admin, "kto")["left_out"]["steps whose raters are tied"] == 1
    label(teammate, run, 3, label="bad")
    assert arguments_in(rows(admin, "dpo")[0]["chosen"]) == LAMP_ONLY
    label(teammate, run, 3, correction=says("Which item is broken?"))
    assert [pair["chosen"] for pair in rows(admin, "dpo")] == [[says("Which item is broken?")]]
    label(admin, run, 3, label="neutral", settled=True)
    assert (kto_labels(admin), rows(admin, "dpo")) == ([], [])


def test_a_rating_makes_rows_only_when_asked_and_never_of_a_bad_step(agent, annotator, admin):
    run = refund_run(agent)
    label(annotator, run, rating=0.8)
    label(annotator, run, 3, label="bad")
    assert rows(admin, "sft") == rows(admin, "sft", min_rating=0.9) == []
    assert [len(row["prompt"]) for row in rows(admin, "sft", min_rating=0.8)] == [1, 5]
    [row] = rows(admin, "openai-sft", min_rating=0.8)
    assert [each.get("weight") for each in row["messages"]] == [None, 1, None, 0, None, 1]
    assert row["tools"] == TOOLS


def test_steps_run_up_to_the_first_mistake(agent, annotator, admin):
    label(annotator, refund_run(agent), 3, first_mistake=True)
    [row] = rows(admin, "steps")
    assert row["prompt"].endswith("user: The lamp in order A-1 is broken.")
    assert row["completions"] == [
        'assistant: look_up({"order_id": "A-1"})',
        'tool: lamp 129.50, chair 350.50\n\nassistant: refund({"order_id": "A-1", "amount": 480})',
    ]
    assert row["labels"] == [True, False]


def test_comparisons_become_pairs(agent, annotator, reviewer, admin):
    worse, better = refund_run(agent), refund_run(agent, amount=129.5)
    body = {"a": str(better.id), "b": str(worse.id)}
    annotator.api.post("/comparisons", body | {"choice": "a"})
    [pair] = rows(admin, "dpo")
    assert (len(pair["prompt"]), pair["chosen"][-1], pair["rejected"][-1]) == (
        3,
        says("I refunded 129.5."),
        says("I refunded 480."),
    )
    assert report(admin, "openai-dpo")["left_out"]["comparisons of more than one turn a side"] == 1
    reviewer.api.post("/comparisons", body | {"choice": "both_bad"})
    assert report(admin, "dpo")["left_out"]["comparisons whose raters are tied"] == 1
    admin.api.post("/comparisons", body | {"choice": "a", "settled": True})
    assert rows(admin, "reward") == [pair]
    label(annotator, better, 5, label="bad")
    assert report(admin, "dpo")["left_out"]["comparisons whose better side has a bad step"] == 1


def test_reused_call_ids_are_made_unique_and_decisions_find_their_turn(agent, reviewer, admin):
    turns = [calls("refund", order_id="A-1", amount=amount) for amount in (1, 2)]
    run = recorded(agent, [user("Twice."), turns[0], result("one"), turns[1], result("two"), says("Done.")])
    rule_on(request_for(run, 3), reviewer, "deny")
    label(reviewer, run, 5, label="good")
    denied, reply = rows(admin, "kto")
    assert arguments_in(denied["completion"])["amount"] == 2
    ids = [each["tool_calls"][0]["id"] for each in reply["prompt"] if "tool_calls" in each]
    assert len(set(ids)) == 2
    assert [each["tool_call_id"] for each in reply["prompt"] if each["role"] == "tool"] == ids


def test_filters(agent, reviewer, annotator, admin):
    old = refund_run(agent, "old", model="small")
    Invocation.objects.filter(id=old.id).update(created_at="2020-05-20T12:00Z")
    label(annotator, old, 1, label="good")
    rule_on(request_for(refund_run(agent, "new", agent="support", model="large"), 3), reviewer, "approve")
    for name, finds_old, finds_new in (
        ("agent", "billing", "support"),
        ("tool", "look_up", "refund"),
        ("model", "small", "large"),
        ("reviewer", "annotator", "reviewer"),
    ):
        for value, order in ((finds_old, "old"), (finds_new, "new")):
            assert [
                arguments_in(row["completion"])["order_id"] for row in rows(admin, "sft", **{name: value})
            ] == [order]
            assert len(rows(admin, "trajectories", **{name: value})) == 1 or value in ("look_up", "refund")
    assert len(rows(admin, "sft", until="2020-05-20")) == len(rows(admin, "sft", since="2020-05-21")) == 1
    assert len(rows(admin, "sft", since="2020-05-20T13:00:00+02:00")) == 2
    for name, value in (("since", "yesterday"), ("since", "2020-13-45"), ("include", "all"), ("redact", "(")):
        response = admin.api.get("/exports/sft", {name: value})
        assert response.status_code == 422
        assert name in response.json()["error"]["message"]
    assert (
        admin.api.get("/exports/csv").status_code
        == admin.api.get("/exports/sft?project=x").status_code
        == 404
    )


def test_the_report_explains_duplicates_unusable_rows_and_emptiness(agent, reviewer, admin, outsider):
    rule_on(ask(external_run(agent, agent="mute")), reviewer, "approve")
    empty = report(admin, "sft")
    assert "Approve or edit a tool call" in empty["advice"]
    assert empty["left_out"] == {"decisions in runs that record no messages": 1}
    assert "<strong>mute</strong>" in admin.pages.get("/datasets/").text

    for call_id in ("x", "y"):
        label(
            reviewer,
            recorded(agent, [user("Hi \ud83d"), calls("look_up", call_id, order_id="A")]),
            1,
            label="good",
        )
    broken = calls("look_up")
    broken["tool_calls"][0]["function"]["arguments"] = '{"order'
    label(reviewer, recorded(agent, [user("Hi"), broken]), 1, label="good")
    [row] = rows(admin, "sft")
    assert row["prompt"] == [user("Hi \ufffd")]
    counted = report(admin, "sft")
    assert counted["left_out"]["duplicate rows"] == 1
    assert counted["left_out"]["rows with a call whose arguments are not a JSON object"] == 1
    del row["origin"]  # No model reads it.
    assert counted["characters"]["max"] == len(json.dumps(row, ensure_ascii=False, separators=(",", ":")))
    assert (
        admin.project.audit_entries.filter(action="dataset.exported", actor="owner", subject="sft").count()
        == 1
    )
    assert rows(outsider, "sft") == rows(outsider, "trajectories") == []
