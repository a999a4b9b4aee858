"""No row teaches what nobody decided, and every decision is a row or a counted reason."""

import hashlib
import io
import json

from reviews.datasets.formats import FORMATS
from runs.importers.files import import_file
from runs.models import Invocation
from tests.support.labels import (
    arguments_in,
    calls,
    exported,
    label,
    recorded,
    refund_run,
    report,
    request_for,
    result,
    rows,
    rule_on,
    says,
    tools_of,
    user,
)
from tests.support.runs import ask

TRAINING_FORMATS = [name for name in FORMATS if name != "trajectories"]
LESS = {"order_id": "A-1", "amount": 48}


def remote_run(agent, messages):
    run = recorded(agent, messages, tools=None)
    Invocation.objects.filter(id=run.id).update(driver="agui")
    return run


def test_an_edit_leaves_the_models_words_out_of_both_sides(agent, reviewer, admin):
    words = {"content": "I will refund the full 480.", "reasoning_content": "The full amount is due."}
    run = recorded(agent, [user("Refund it."), calls("refund", order_id="A-1", amount=480) | words])
    rule_on(request_for(run, 1), reviewer, "approve", arguments=LESS)
    for format in set(TRAINING_FORMATS) - {"steps"}:
        assert rows(admin, format)
        assert b"full" not in exported(admin, format), format
    [pair] = rows(admin, "dpo")
    assert (arguments_in(pair["chosen"]), arguments_in(pair["rejected"])["amount"]) == (LESS, 480)

    label(admin, run, 1, correction=calls("refund", **LESS) | {"content": "I will refund 48."})
    [pair] = rows(admin, "dpo")
    assert (pair["chosen"][0]["content"], pair["rejected"][0]["content"]) == (
        "I will refund 48.",
        words["content"],
    )


def test_an_edit_to_only_a_secret_makes_nothing_bad(agent, reviewer, admin):
    schema = {"type": "object", "properties": {"password": {"type": "string", "writeOnly": True}}}
    turn = calls("sign_in", password="first-word") | {"content": "Signing in."}
    run = recorded(agent, [user("Sign in."), turn], tools=tools_of(sign_in=schema))
    rule_on(request_for(run, 1), reviewer, "approve", arguments={"password": "other-word"})
    for format in TRAINING_FORMATS:
        counted = report(admin, format)
        assert (counted["rows"], counted["left_out"]) == (0, {"pairs that differ only in what was masked": 1})


def test_remote_rows_need_their_prompt_and_never_hold_the_servers_own_call(agent, reviewer, admin):
    asked = {"order_id": "A-1", "amount": 480}
    confirmation = calls(
        "confirm_changes",
        "c9",
        function_name="refund",
        function_call_id="c1",
        function_arguments=asked,
        steps=[],
    )
    turn = calls("refund", **asked)
    together = turn | {"tool_calls": turn["tool_calls"] + confirmation["tool_calls"]}
    ending = [result("Confirmed.", "c9"), result("Refunded."), says("Done.")]
    for opening in ([user("One message."), together], [user("Two messages."), turn, confirmation]):
        run = remote_run(agent, opening + ending)
        rule_on(request_for(run, 1), reviewer, "approve", arguments=LESS)
        label(admin, run, len(opening) + 2, label="good")
        assert admin.pages.get(f"/annotate/runs/{run.id}/").status_code == 200

    def check():
        [(reason, count)] = report(admin, "kto")["left_out"].items()
        assert ("include: incomplete" in reason, count) == (True, 4)
        for format in TRAINING_FORMATS:
            assert rows(admin, format) == []
            content = exported(admin, format, include="incomplete")
            assert b"refund" in content
            assert b"onfirm" not in content
        chosen = [json.dumps(pair["chosen"]) for pair in rows(admin, "dpo", include="incomplete")]
        assert ["480" in each for each in chosen] == [False, False]

    check()
    content = exported(admin, "trajectories")
    Invocation.objects.all().delete()
    list(import_file(io.BytesIO(content), "runs.jsonl", by=admin.caller))
    check()


def test_answers_that_judge_no_turn_are_counted(agent, reviewer, admin):
    run = recorded(agent, [user("Go on."), says("Shall I?")])
    for hitl_type in ("confirm", "workflow_human"):
        rule_on(ask(run, hitl_type, data={"message": "Go on?"}), reviewer, "deny")
    twice = refund_run(agent)
    rule_on(request_for(twice, 3), reviewer, "deny")
    rule_on(request_for(twice, 3), reviewer, "approve")
    label(admin, twice, 3, label="neutral")
    for format in TRAINING_FORMATS:
        left_out = report(admin, format)["left_out"]
        assert left_out["answers to confirmations, questions and plans, which judge no turn"] == 2
        assert left_out["decisions on a call that was asked about again"] == 1
        assert left_out["decisions that a label outranks"] == 1


def test_one_answer_about_several_calls_judges_their_turn(agent, reviewer, admin):
    for order, decision in (("A", "approve"), ("B", "deny")):
        covered = [{"id": each, "name": "refund", "arguments": {"order_id": order + each}} for each in "12"]
        turn = says("") | {
            "tool_calls": [
                calls("refund", each["id"], **each["arguments"])["tool_calls"][0] for each in covered
            ]
        }
        run = recorded(agent, [user("Refund both."), turn])
        fields = {"data": {"calls": covered}, "metadata": {"covers_calls": True}}
        rule_on(ask(run, "confirm", message=run.messages.get(index=1), **fields), reviewer, decision)
    assert [row["label"] for row in rows(admin, "kto")] == [True, False]
    assert report(admin, "kto")["left_out"] == {}
    assert admin.api.post("/batches", {"name": "Denied", "kind": "corrections"}).json()["size"] == 1


def test_decisions_find_calls_that_the_model_wrote_as_text(agent, reviewer, admin):
    def refund(order):
        return {"tool": "refund", "args": {"order_id": order}}

    alone = says(json.dumps({"thought": "One.", "action": "refund", "args": {"order_id": "A"}}))
    both = says(json.dumps({"thought": "Two.", "actions": [refund("B"), refund("C")]}))
    run = recorded(agent, [user("Refund."), alone, user("Observation: done"), both], tools=None)
    for order, decision in (("A", "approve"), ("B", "deny"), ("C", "approve")):
        rule_on(ask(run, tool_name="refund", arguments={"order_id": order}), reviewer, decision)
    assert [(row["completion"], row["label"]) for row in rows(admin, "kto", tool="refund")] == [
        ([alone], True),
        ([both], False),
    ]
    assert report(admin, "kto")["left_out"] == {}
    assert "Denied" in admin.pages.get(f"/annotate/runs/{run.id}/").text


def test_every_row_leads_back_to_its_run_and_the_reason(agent, reviewer, annotator, admin):
    run = refund_run(agent)
    rule_on(request_for(run, 3), reviewer, "approve", arguments=LESS, reason="Only the lamp, a@example.com.")
    for format in TRAINING_FORMATS:
        lines = exported(admin, format, redact="email").splitlines()
        origins = rows(admin, f"{format}/origins", redact="email")
        assert [each.pop("sha256") for each in origins] == [
            hashlib.sha256(line).hexdigest() for line in lines
        ]
        assert origins[0] == {
            "invocation_id": str(run.id),
            "message_indexes": [3],
            "source": "edits",
            "reasons": ["Only the lamp, ********."],
            "rejected_invocation_id": None,
        }
        in_rows = [json.loads(json.loads(line).get("origin", "null")) for line in lines]
        assert in_rows == ([None] if "openai" in format else origins)
    assert annotator.api.get("/exports/sft/origins").status_code == 403

    better = refund_run(agent, amount=1)
    annotator.api.post("/comparisons", {"a": str(better.id), "b": str(run.id), "choice": "a"})
    origin = json.loads(rows(admin, "dpo")[-1]["origin"])
    assert (origin["invocation_id"], origin["rejected_invocation_id"]) == (str(better.id), str(run.id))
