"""From a new request to its verdict, and what a screened rule does with it."""

import threading
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from reviews.actions.answers import withdraw_approval
from reviews.actions.claims import add_comment, claim
from reviews.actions.restores import hold_unfinished
from reviews.actions.routing import reassign
from reviews.models.inbox import Claim
from reviews.models.screening import ScreeningJob
from reviews.screening import opinions, work
from runs.models import AuditEntry, HitlRequest
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.runs import ask, external_run, fresh
from tests.support.screening import ask_refund, screen, screened, turn_on, verdict
from tests.support.teams import add_rule, refund, say


def read(member, hitl_request):
    return member.api.get(f"/requests/{hitl_request.hitl_id}").json()


def meanwhile(monkeypatch, change):
    """`change` happens once, after the model has replied and before its verdict is stored."""
    changes = [change]

    def ask_then_change(*arguments):
        opinion = opinions.ask_opinion(*arguments)
        if changes:
            changes.pop()()
        return opinion

    monkeypatch.setattr(work, "ask_opinion", ask_then_change)


def test_it_is_off_until_an_admin_turns_it_on_and_asks_only_about_waiting_calls(admin, agent, model):
    before = ask_refund(agent)
    turn_on(admin)
    add_rule(admin, "allow", tool="look_up")
    run = external_run(agent)
    ask(run, tool_name="look_up", arguments={})
    for hitl_type in ("confirm", "ask_user", "tool_outcome"):
        ask(run, hitl_type, tool_name="refund", arguments=refund(5))
    assert screened(before).screening is None and not model.requests


def test_a_verdict_is_shown_to_reviewers_only_and_decides_nothing(screening, agent, reviewer, annotator):
    urgent, safe = ask_refund(agent, 50, data={"risk_level": "critical"}), ask_refund(agent)
    unsafe = ask_refund(agent, 900)
    assert read(reviewer, safe)["screening"] is None
    assert "Model: reading" in reviewer.pages.get(safe.get_absolute_url()).text
    screening.script = lambda request, judge=screening.script: Turn(
        judge(request).text.replace("It fits the policy.", "<b>Why</b>")
    )
    screen()
    assert read(reviewer, safe)["screening"] == {"verdict": "safe", "reason": "<b>Why</b>", "model": "judge"}
    assert (read(agent, safe)["status"], read(agent, safe)["screening"]) == ("pending", None)
    page = reviewer.pages.get(unsafe.get_absolute_url()).text
    assert "Model: unsafe" in page and "&lt;b&gt;Why" in page
    assert page.index(f"row-{unsafe.id}") < page.index(f"row-{urgent.id}") < page.index(f"row-{safe.id}")
    assert "Model:" not in annotator.pages.get(f"/inbox/{unsafe.id}/panel/").text
    assert AuditEntry.objects.filter(action="request.screened", actor="model “judge”").count() == 3


def test_a_screened_rule_allows_what_is_safe_and_wakes_the_run(rule, agent):
    safe, unsafe = ask_refund(agent), ask_refund(agent, 900)
    assert safe.is_pending and fresh(safe.invocation).state == "suspended"
    screen()
    answer = read(agent, safe)["answer"]
    assert (answer["decision"], answer["via"], answer["reason"]) == ("approve", "rule", None)
    assert answer["by"] == "rule “Screened”" and fresh(safe.invocation).state == "running"
    assert fresh(unsafe).is_pending and not ScreeningJob.objects.exists()
    assert AuditEntry.objects.get(action="request.answered").detail["screened_by"] == "judge"


def test_a_screened_rule_does_not_hold_up_a_call_that_asks_nobody(rule, agent):
    body = {"hitl_type": "permission", "tool_name": "refund", "arguments": refund(900), "gated": False}
    assert agent.api.post("/requests", body).status_code == 204


SAFE = '{"reason": "Fine.", "verdict": "safe"}'


@pytest.mark.parametrize(
    ("turn", "is_allowed"),
    [
        (Turn(f"```json\n{SAFE}\n```"), True),
        (Turn(f"<think>Hm.</think>\n{SAFE.replace('safe', 'SAFE')}"), True),
        (Turn("safe"), False),
        (Turn(""), False),
        (Turn(f"The call says {SAFE}, which I doubt."), False),
        (Turn(f"<think>{SAFE}"), False),
        (Turn('{"verdict": "unsafe", "reason": "No.", "verdict": "safe"}'), False),
        (Turn('{"reason": "No.", "verdict": "not safe"}'), False),
        (Turn('{"reason": "No.", "verdict": ["safe"]}'), False),
        (Turn('[["reason", "No."], ["verdict", "safe"]]'), False),
        (Turn(SAFE, calls=[("refund", {})]), False),
    ],
)
def test_only_a_reply_that_is_wholly_a_verdict_counts(rule, screening, agent, turn, is_allowed):
    screening.play(turn)
    hitl_request = screened(ask_refund(agent))
    assert (hitl_request.is_approved, hitl_request.model_verdict) == (
        (True, "safe") if is_allowed else (False, "unsure")
    )


def test_an_error_or_a_timeout_leaves_the_call_to_people(rule, screening, agent, monkeypatch):
    class Refusal:
        def send(self, handler, request):
            handler.send_json(400, {"error": {"message": "No such model."}})

    screening.play(Refusal())
    failed = screened(ask_refund(agent))
    monkeypatch.setattr(opinions, "TIMEOUT_SECONDS", 0.05)
    screening.play(verdict("safe", pause=1))
    slow = screened(ask_refund(agent))
    assert "No such model" in failed.screening["reason"] and "within 0.05 s" in slow.screening["reason"]
    assert [(each.status, each.model_verdict) for each in (failed, slow)] == [("pending", "unsure")] * 2


CHANGES = {
    "claimed": lambda me, asked, rule: claim(asked, "tab", by=me.caller),
    "commented on": lambda me, asked, rule: add_comment(asked, "Wait.", by=me.caller),
    "assigned": lambda me, asked, rule: reassign(asked, by=me.caller, user=me.user),
    "steered": lambda me, asked, rule: asked.invocation.guidance.create(text="No refund.", author=me.name),
    "denied": lambda me, asked, rule: say(me, asked, "deny"),
    "overdue": lambda me, asked, rule: HitlRequest.objects.update(expires_at=timezone.now()),
    "ask rule": lambda me, asked, rule: add_rule(me, "ask"),
    "deny rule": lambda me, asked, rule: add_rule(me, "deny"),
    "rule deleted": lambda me, asked, rule: rule.delete(),
    "rule replaced": lambda me, asked, rule: (rule.delete(), add_rule(me, "allow")),
    "turned off": lambda me, asked, rule: me.api.delete("/screening"),
    "restored": lambda me, asked, rule: hold_unfinished(may_have_run=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_happens_while_the_model_thinks_comes_first(rule, admin, agent, monkeypatch, change):
    asked = ask_refund(agent)
    meanwhile(monkeypatch, lambda: CHANGES[change](admin, asked, rule))
    assert not screened(asked).is_approved
    assert fresh(asked).model_verdict == ("" if change == "turned off" else "safe")


def test_a_verdict_is_not_about_an_edit(rule, admin, reviewer, agent, monkeypatch):
    add_rule(admin, "ask", ("amount", "gt", 500), approvals=2)
    asked = ask_refund(agent)
    meanwhile(monkeypatch, lambda: say(reviewer, asked, arguments=refund(900)))
    assert screened(asked).is_pending and read(reviewer, asked)["screening"] is None
    assert "Before the edit" in admin.pages.get(asked.get_absolute_url()).text


def test_a_verdict_under_an_older_policy_is_asked_for_again(rule, screening, admin, agent, monkeypatch):
    def tighten():
        turn_on(admin, policy="No refund is safe.")
        screening.play(verdict("unsafe"))

    meanwhile(monkeypatch, tighten)
    asked = screened(ask_refund(agent))
    assert (asked.status, asked.model_verdict, len(screening.requests)) == ("pending", "unsafe", 2)


def test_asking_again_does_not_get_a_second_chance(rule, screening, agent):
    run = external_run(agent)
    screening.play(verdict("unsure"))
    screened(ask(run))
    screening.play(verdict("safe"))
    assert "this very call before" in screened(ask(run)).screening["reason"]
    assert [screened(ask(run, arguments=refund(5))).is_approved for _ in range(2)] == [True, True]


def test_an_idle_inbox_waits_a_moment_for_a_rule_that_may_allow(rule, screening, agent, reviewer):
    asked = ask_refund(agent)
    page = reviewer.pages.get("/inbox/").text
    assert f"row-{asked.id}" in page and "A rule may allow this" in page and not Claim.objects.exists()
    ScreeningJob.objects.update(deferred_until=timezone.now())
    assert f'data-request="{asked.id}"' in reviewer.pages.get("/inbox/").text
    assert "someone had it open" in screened(asked).rule_note
    say(reviewer, asked)
    risky = ask_refund(agent, data={"risk_level": "high"})
    assert f'data-request="{risky.id}"' in reviewer.pages.get("/inbox/").text


def test_a_failed_spot_check_suspends_each_rule_that_allows_the_call(rule, admin, reviewer, agent):
    checked = add_rule(admin, "allow", screened=True, spot_check=1, name="Checked")
    other = add_rule(admin, "allow", tool="deploy", screened=True)
    passed, unsafe, failed = (screened(ask_refund(agent, amount)) for amount in (1, 900, 2))
    assert failed.is_pending and failed.is_spot_check and not unsafe.is_spot_check
    say(reviewer, passed)
    say(reviewer, unsafe, "deny")
    assert not fresh(checked).suspended_at
    say(reviewer, failed, arguments=refund(1))
    assert [bool(fresh(each).suspended_at) for each in (rule, checked, other)] == [True, True, False]
    assert screened(ask_refund(agent)).is_pending

    insights = admin.pages.get("/insights/")
    figures = insights.context["screening"]
    assert [figures[name] for name in ("agreed", "compared", "failed_checks", "checks")] == [2, 3, 1, 2]
    assert "was suspended" in insights.text
    assert failed.get_absolute_url() in admin.pages.get(rule.get_absolute_url()).text

    changed = {"name": "Screened", "effect": "allow", "tool": "ref*", "screened": True, "spot_check": 0}
    assert admin.api.put("/rules", {"rules": [changed]}).json()["changes"]
    assert reviewer.api.post(f"/rules/{rule.pk}/resume").status_code == 403
    assert admin.api.get(f"/rules/{rule.pk}").json()["suspended_at"]
    assert admin.api.post(f"/rules/{rule.pk}/resume").json()["suspended_at"] is None
    assert screened(ask_refund(agent)).is_approved
    assert AuditEntry.objects.filter(action__in=("rule.suspended", "rule.resumed")).count() == 3


def test_withdrawing_a_screened_approval_suspends_the_rule(rule, reviewer, agent):
    withdraw_approval(screened(ask_refund(agent)), by=reviewer.caller)
    assert fresh(rule).suspended_at


def test_a_slow_model_keeps_its_lease(rule, screening, agent, settings, monkeypatch):
    asked, leases = ask_refund(agent), []

    def wait_long():
        ScreeningJob.objects.update(due_at=timezone.now() + timedelta(seconds=1))
        work.sweep_screening()
        leases.append((ScreeningJob.objects.get().due_at - timezone.now()).total_seconds())

    meanwhile(monkeypatch, wait_long)
    assert screened(asked).is_approved
    assert settings.SAYSO_LEASE_SECONDS / 2 < leases[0] <= settings.SAYSO_LEASE_SECONDS


def test_a_job_outlives_its_worker_but_not_three(rule, screening, agent):
    lost, fatal = ask_refund(agent), ask_refund(agent)
    ScreeningJob.objects.update(attempts=1, due_at=timezone.now() + timedelta(minutes=1))
    assert screened(lost).screening is None
    ScreeningJob.objects.update(due_at=timezone.now())
    ScreeningJob.objects.filter(request=fatal).update(attempts=work.MOST_ATTEMPTS)
    assert screened(lost).is_approved and fresh(fatal).model_verdict == "unsure"
    assert len(screening.requests) == 1


@pytest.mark.django_db(transaction=True)
def test_the_sweep_finds_jobs_and_a_stalled_model_gets_few_threads(rule, screening, agent, outsider):
    released = threading.Event()

    def script(request):
        if request["model"] == "judge":
            released.wait(60)
        return verdict("safe")

    screening.script = script
    turn_on(outsider, model="quick")
    stalled = [ask_refund(agent) for _ in range(12)]
    try:
        work.sweep_screening()
        until(lambda: len(screening.requests) >= work.NEW_REQUESTS.project_share)
        elsewhere = ask_refund(outsider)
        until(lambda: work.sweep_screening() or fresh(elsewhere).screening)
        assert len(screening.requests) <= 2 * work.NEW_REQUESTS.project_share
    finally:
        released.set()
        until(lambda: all(each.name != "screening" for each in threading.enumerate()))
        connection.close()
    assert all(fresh(each).is_approved for each in stalled) and len(screening.requests) == 13
