"""Which turns are cases, what the candidate is given, and how its turn is scored."""

import json

import pytest
from django.core.management import call_command
from hypothesis import given
from hypothesis import strategies as st

from reviews.datasets.options import Options
from reviews.datasets.report import Report
from reviews.datasets.selection import load_judged
from reviews.evals.cases import cases_of
from reviews.evals.scoring import Judgement
from reviews.labelling.chat import Call, assistant_message
from reviews.models.evals import EvalCase, EvalTrial
from runs.actions.retention import delete_run
from runs.agent import Agent, tool
from runs.models import Invocation, Via
from runs.protocol.secrets import MASK
from tests.support import agents, secrets
from tests.support.evals import counts, decided_refund, refund, refunding, run_eval, three_decisions
from tests.support.labels import calls, label, recorded, refund_run, request_for, rule_on, says, user
from tests.support.model import Turn
from tests.support.run_page import finish
from tests.support.wire import Events, call, delta
from tests.support.wire import finish as finish_reply

LOOK_UP = ("look_up", {"order_id": "A-1"})


def turn(*made, text=""):
    return assistant_message(text, [Call(f"c{at}", *each) for at, each in enumerate(made)])


def scorer(run, **options):
    (case,) = cases_of(load_judged([run]), Options.model_validate(options), Report("", ""))
    return lambda *made, text="": case.judgement.outcome_of(turn(*made, text=text))


def test_each_outcome(admin, agent, reviewer, model):
    three_decisions(agent, reviewer)
    model.script = refunding(480.0)
    assert counts(run_eval(admin)) == {"repeated": 2, "kept": 1}
    model.script = refunding(130)
    assert counts(run_eval(admin)) == {"fixed": 1, "changed": 2}
    assert counts(run_eval(admin, filters={"tool": "refund", "reviewer": "reviewer", "agent": "billing"}))
    model.play(Turn("", [("refund", '{ "amount":480,\n"order_id":"A-3" }')]))
    assert counts(run_eval(admin)) == {"kept": 1, "changed": 2}


def test_unusable_replies_fail_unless_they_hold_a_stopped_call(admin, agent, reviewer, model):
    decided_refund(agent, reviewer, "deny")
    whole = call("refund", json.dumps(refund(480)[1]), id="c9")
    for reply, outcome in [
        (Turn(""), "failed"),
        (Turn("", [("refund", "{oops")]), "failed"),
        (Events(delta(content="I will"), finish_reply("length")), "failed"),
        (Events(whole, finish_reply("length")), "repeated"),
    ]:
        model.play(reply)
        assert counts(run_eval(admin)) == {outcome: 1}


def test_only_peoples_decisions_are_cases(admin, agent, reviewer, model):
    decided_refund(agent, reviewer, "approve", "A-1", via=Via.BULK)
    decided_refund(agent, reviewer, "deny", "A-2", reason="Not allowed here")
    request_for(refund_run(agent, "A-3"), 3)
    label(admin, refund_run(agent, "A-4"), 3, label="neutral")
    rule = {
        "name": "All",
        "tool": "refund",
        "effect": "allow",
        "when": [{"path": "amount", "op": "lt", "value": 9}],
    }
    secrets.ok(admin.api.post("/rules", rule))
    assert request_for(refund_run(agent, "A-5", 5), 3).via == Via.RULE

    refused = admin.api.post("/evals", {"model": "m"})
    assert refused.status_code == 422 and "a rule decided (include: rules): 1" in refused.text
    assert admin.api.get("/evals").json()["items"] == model.requests == []
    assert admin.api.post("/evals/estimate", {"filters": {"include": ["rules", "bulk"]}}).json()["cases"] == 2


def test_calls_of_one_turn_are_judged_one_by_one(admin, agent, reviewer):
    good, denied, edited, edit = refund(1), refund(2), refund(3), refund(4)
    run = recorded(agent, [user("Go."), turn(LOOK_UP, good, denied)])
    rule_on(request_for(run, 1, 1), reviewer, "approve")
    rule_on(request_for(run, 1, 2), reviewer, "deny")
    score = scorer(run)
    assert score(good, denied) == score(denied, refund(7)) == "repeated"
    assert score(good) == score(good, LOOK_UP) == "kept"
    assert score(LOOK_UP) == score(good, good) == score(good, refund(7)) == score(text="No.") == "changed"

    run = recorded(agent, [user("Go."), turn(good, edited, denied)])
    rule_on(request_for(run, 1, 0), reviewer, "approve")
    rule_on(request_for(run, 1, 1), reviewer, "approve", arguments=edit[1])
    rule_on(request_for(run, 1, 2), reviewer, "deny")
    score = scorer(run)
    assert score(edit, good) == "fixed"
    assert score(good, edited) == score(good, edit, denied) == "repeated"
    label(admin, run, 1, label="good")
    assert (scorer(run)(good, edited, denied), scorer(run)(good, edit)) == ("kept", "changed")

    twice = recorded(agent, [user("Go."), turn(good, good)])
    rule_on(request_for(twice, 1, 0), reviewer, "approve")
    rule_on(request_for(twice, 1, 1), reviewer, "deny")
    assert (scorer(twice)(good), scorer(twice)(good, good)) == ("kept", "repeated")


def test_labels_and_corrections(admin, agent, reviewer):
    run = decided_refund(agent, reviewer, "approve")
    label(admin, run, 3, correction=calls("refund", order_id="A-1", amount=130))
    score = scorer(run)
    assert (score(refund(480)), score(refund(130)), score(refund("130"))) == ("repeated", "fixed", "changed")

    run = recorded(agent, [user("Go."), turn(refund(1), text="Whatever.")])
    label(admin, run, 1, correction=turn(refund(1), text="Sorry about that."))
    outcomes = [scorer(run)(refund(1), text=text) for text in ("Whatever.", "Sorry  about that.\n", "Hm.")]
    assert outcomes == ["repeated", "fixed", "changed"]

    run = recorded(agent, [user("Hello."), says("Go away.")])
    label(admin, run, 1, label="bad")
    assert (scorer(run)(text="Go away."), scorer(run)(text="Hello.")) == ("repeated", "changed")


def test_calls_that_an_agent_reads_from_text(admin, agent, reviewer):
    def action(amount, thought):
        return json.dumps({"thought": thought, "action": "refund", "args": refund(amount)[1]})

    run = recorded(agent, [user("Go."), says(action(480, "Hm"))], tools=None)
    label(admin, run, 1, label="bad")
    assert scorer(run)(text=action(480, "Other words")) == "repeated"
    assert scorer(decided_refund(agent, reviewer, "approve"))(text=action(480, "Never runs")) == "changed"


CALLS = st.lists(st.builds(refund, st.integers(1, 4)), min_size=1, max_size=3)


@given(CALLS, CALLS, st.booleans())
def test_a_different_call_is_never_good(original, made, is_bad):
    outcome = Judgement.of_turn(turn(*original), is_bad, [], lambda _, each: each).outcome_of(turn(*made))
    if is_bad:
        assert outcome == ("repeated" if any(each in original for each in made) else "changed")
    else:
        assert outcome == ("kept" if sorted(map(str, made)) == sorted(map(str, original)) else "changed")


def test_secrets_are_not_sent_and_masked_arguments_compare(admin, agent, reviewer, model):
    password = secrets.secret("eval")
    real = {"user": "ann@example.com", "password": password}
    messages = [user(f"Sign in ann@example.com with {password} or {secrets.KEY}"), turn(("log_in", real))]
    approved, denied = (recorded(agent, messages, secrets.TOOLS, vars={"pw": password}) for _ in range(2))
    rule_on(request_for(approved, 1), reviewer, "approve")
    rule_on(request_for(denied, 1), reviewer, "deny")
    for arguments, if_approved, if_denied in [
        (real, "kept", "repeated"),
        ({"user": MASK, "password": MASK}, "kept", "repeated"),
        ({"user": MASK, "password": "a guess"}, "changed", "repeated"),
        ({"user": "bob@example.com", "password": MASK}, "changed", "repeated"),
        ({"user": "root", "password": MASK}, "changed", "changed"),
    ]:
        outcomes = [scorer(run, redact=["email"])(("log_in", arguments)) for run in (approved, denied)]
        assert outcomes == [if_approved, if_denied], arguments

    model.play(Turn(f"Using {password}", [("log_in", real)]))
    run_eval(admin, instructions=f"Use {{pw}} and {secrets.KEY}", filters={"redact": ["email"]})
    stored = [*EvalCase.objects.values_list("judged"), *EvalTrial.objects.values_list("reply")]
    everything = json.dumps([model.requests, stored])
    assert not secrets.leaks_in(everything) and "ann@" not in everything
    assert model.requests[0]["messages"][0] == {"role": "system", "content": f"Use {MASK} and {MASK}"}


def test_a_hosted_step_is_asked_as_it_was_and_no_tool_runs(transactional_db, admin, model, monkeypatch):
    ran = []

    @tool(requires_permission=True)
    def refund(order_id: str, amount: float) -> str:
        """Refund an order."""
        ran.append(amount)
        return "Refunded."

    agents.host(monkeypatch, Agent("shop", "Serve {name}.", [refund]))
    first, second = (Turn("", [("refund", {"order_id": "A-1", "amount": each})]) for each in (1, 2))
    model.play(first, second, Turn("Done."))
    run = agents.run_agent(admin, "shop", vars={"name": "Ann"})
    agents.decide(admin, agents.pending(run), "approve")
    agents.decide(admin, agents.pending(run), "deny")
    asked, model.requests = model.requests[:2], []

    assert counts(run_eval(admin, concurrency=1)) == {"kept": 1, "repeated": 1}
    assert model.requests == [each | {"model": "candidate"} for each in asked]
    model.play(Turn("", [("refund", {"order_id": "A-1", "amount": 9})]))
    changed = run_eval(admin, concurrency=1, instructions="Be kind to {name}.", temperature=0)
    system, *rest = model.requests[-1]["messages"]
    assert (system["content"], rest) == ("Be kind to Ann.", asked[1]["messages"][1:])
    assert model.requests[-1]["temperature"] == 0 and ran == [1]
    assert admin.api.post(f"/evals/{changed['id']}/comparisons").json()["size"] == 2


def test_an_imported_run_without_tools_gets_inferred_ones(admin, model, tmp_path):
    messages = [{"role": "system", "content": "Old."}, user("Refund A-1."), turn(refund(480))]
    (tmp_path / "run.json").write_text(json.dumps({"messages": messages}))
    call_command("import", tmp_path / "run.json")
    label(admin, Invocation.objects.get(), 2, label="bad")
    model.script = refunding(480)
    evaluation = run_eval(admin, instructions="New.")
    assert counts(evaluation) == {"repeated": 1} and evaluation["selection"]["inferred_tools"] == 1
    (request,) = model.requests
    assert [each["content"] for each in request["messages"]] == ["New.", "Refund A-1."]
    properties = {"order_id": {"type": "string"}, "amount": {"type": "number"}}
    assert request["tools"][0]["function"] == {
        "name": "refund",
        "parameters": {"type": "object", "properties": properties},
    }
    assert "No tool definitions were recorded" in admin.pages.get(f"/evals/{evaluation['id']}/").text


@pytest.mark.parametrize(
    ("format", "with_runs", "without_runs"),
    [
        ("kto", {"repeated": 2, "kept": 1}, {"repeated": 2, "kept": 1}),
        ("dpo", {"repeated": 1}, {"repeated": 1}),
        ("sft", {"repeated": 1, "kept": 1}, {"changed": 1, "kept": 1}),
        ("openai-dpo", {"repeated": 1}, {"repeated": 1}),
        ("openai-sft", {"changed": 1, "kept": 1}, {"changed": 1, "kept": 1}),
        ("steps", {"repeated": 2, "kept": 1}, None),
        ("trajectories", {"repeated": 2, "kept": 1}, None),
    ],
)
def test_a_snapshot_fixes_the_cases(admin, agent, reviewer, model, format, with_runs, without_runs):
    runs = three_decisions(agent, reviewer)
    secrets.ok(admin.api.post("/snapshots", {"name": "v1", "format": format, "test_share": 1}))
    decided_refund(agent, reviewer, "deny", "A-4")
    model.script = refunding(480)
    assert counts(run_eval(admin, snapshot="v1", split="test")) == with_runs
    assert admin.api.post("/evals/estimate", {"snapshot": "v1", "split": "train"}).json()["cases"] == 0
    for run in runs:
        finish(run)
        delete_run(run, by=admin.caller)
    if without_runs is None:
        estimate = admin.api.post("/evals/estimate", {"snapshot": "v1"}).json()
        assert (estimate["cases"], estimate["left_out"]) == (0, {"runs that were deleted": 3})
        return
    assert counts(run_eval(admin, snapshot="v1")) == without_runs
    assert "lamp 129.50" in admin.pages.get(EvalCase.objects.last().get_absolute_url()).text
    admin.project.snapshots.get().delete()
    assert not EvalCase.objects.exists()


def test_a_snapshots_labels_do_not_change(admin, agent, reviewer, model):
    run = decided_refund(agent, reviewer, "deny")
    secrets.ok(admin.api.post("/snapshots", {"name": "v1", "format": "kto"}))
    label(admin, run, 3, label="good")
    model.script = refunding(480)
    assert (counts(run_eval(admin, snapshot="v1")), counts(run_eval(admin))) == ({"repeated": 1}, {"kept": 1})
