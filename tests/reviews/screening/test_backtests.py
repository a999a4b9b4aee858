"""The policy on past decisions, and where its figures are shown."""

import json

import pytest

from reviews.models.screening import BacktestCase
from runs.external.reports import report_messages
from tests.support.model import Turn
from tests.support.runs import ask, external_run
from tests.support.screening import ask_refund, by_amount, document_in, screen, turn_on
from tests.support.teams import add_rule, refund, say


def run_backtest(admin):
    assert admin.api.post("/screening/backtest").status_code == 202
    screen()
    return admin.api.get("/screening/backtest").json()


@pytest.fixture
def missed(admin, reviewer, agent, model):
    """The one refused call, of three within a rule's reach, that the model calls safe."""
    for amount in (10, 20, 30, 200):
        say(reviewer, ask_refund(agent, amount))
    say(reviewer, ask_refund(agent, 500), "deny")
    say(reviewer, ask_refund(agent, 600), arguments=refund(60))
    say(reviewer, ask_refund(agent, 5, data={"risk_level": "high"}), "deny")
    say(reviewer, ask_refund(agent, 66), "deny")
    add_rule(admin, "ask", ("amount", "eq", 66))
    refused = say(reviewer, ask_refund(agent, 77), "deny", reason="Refunded before.")
    ask_refund(agent, 1)
    model.script = by_amount
    turn_on(admin)
    return refused


def test_it_counts_only_what_a_verdict_would_have_decided(missed, admin, model):
    figures = run_backtest(admin)
    counts = {
        "cases": 9,
        "waiting": 0,
        "failed": 0,
        "out_of_reach": 2,
        "refused": 3,
        "approved": 4,
        "saved": 3,
    }
    assert figures.items() >= counts.items() and figures["wrongly_allowed"] == [missed.hitl_id]
    assert figures["upper_bound"] == pytest.approx(0.8646, abs=1e-4)
    page = admin.pages.get("/settings/screening/").text
    assert "86.5%" in page and page.index("Refunded before.") < page.index("Approved by people")
    assert run_backtest(admin)["saved"] == 3 and len(model.requests) == 9


def test_a_rule_shows_its_own_part_until_the_policy_changes(missed, admin):
    def beside_save(**typed):
        rule = {"effect": "allow", "tool": "refund", "screened": "on"} | typed
        page = admin.pages.post("/rules/new/", rule, headers={"HX-Request": "true"}).text
        return " ".join(page.partition('id="beside-save"')[2].split())

    def dry_run():
        rules = [{"name": "Screened", "effect": "allow", "tool": "refund", "screened": True}]
        test = admin.api.put("/rules?dry_run=true", {"rules": rules}).json()["changes"][0]["backtest"]
        return test["decided"], test["conflicts"]

    assert "no backtest" in beside_save() and dry_run() == (0, 0)
    run_backtest(admin)
    assert "1 of 3 refused calls. The true rate may be up to 86.5%" in beside_save() and dry_run() == (4, 1)
    assert "0 of 2 refused calls" in beside_save(path="amount", op="gt", value="100")
    for change in ({"policy": "Be strict."}, {"model": "another"}):
        turn_on(admin, **change)
        assert admin.api.get("/screening/backtest").json()["stale"] and dry_run() == (0, 0)
        assert "no backtest" in beside_save() and "86.5%" not in admin.pages.get("/settings/screening/").text


def test_failures_do_not_pass_for_caution_and_are_tried_again(missed, admin, model):
    model.play(Turn("I cannot say."))
    figures = run_backtest(admin)
    assert (figures["failed"], figures["refused"], figures["upper_bound"]) == (9, 0, 1)
    model.script = by_amount
    admin.api.post("/screening/backtest")
    admin.pages.post("/settings/screening/backtest/", {"stop": ""})
    screen()
    assert len(model.requests) == 9 and not BacktestCase.objects.exclude(verdict="")
    assert run_backtest(admin)["refused"] == 3


def test_a_case_sees_what_a_live_verdict_saw_and_nothing_later(screening, admin, reviewer, agent):
    run, asked = external_run(agent), []
    for amount in range(1, 5):
        asked.append(ask(run, arguments=refund(amount)))
        screen()
        if amount > 1:  # Each is decided only after the next has been asked.
            say(reviewer, asked[-2], "deny", reason=f"Not {amount - 1}.")
        report_messages(run, [{"role": "user", "content": f"After {amount}."}], by=agent.caller)
    say(reviewer, asked[-1])
    live, screening.requests = screening.requests, []
    run_backtest(admin)
    assert sorted(map(json.dumps, screening.requests)) == sorted(map(json.dumps, live))
    third = document_in(live[2])
    assert [each["reviewer_said"] for each in third["decided_by_people"]] == ["Not 1."]
    assert [each["request"] for each in third["earlier_calls"]] == ["denied", "pending"]
    assert third["user_messages"][1:] == ["After 1.", "After 2."]


def test_the_page_runs_it_only_on_the_settings_that_it_shows(missed, admin):
    saved = turn_on(admin, policy="Safe: small refunds.\nUnsafe: the rest.")
    form = {"model": saved["model"], "policy": saved["policy"].replace("\n", "\r\n"), "backtest": ""}
    for name, draft in (("policy", "A draft."), ("model", "another-judge"), ("api_key", "typed-key")):
        page = admin.pages.post("/settings/screening/", form | {name: draft})
        assert page.status_code == 422 and "Save them first" in page.text and draft in page.text
    assert admin.api.get("/screening").json() == saved and not BacktestCase.objects.exists()
    assert admin.pages.post("/settings/screening/", form).status_code == 302
    assert BacktestCase.objects.count() == 9
