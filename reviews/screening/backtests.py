"""Trying the policy on past decisions, and what a screened rule would then have done."""

from dataclasses import dataclass, field, replace

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from reviews.models.screening import BacktestCase, Screening
from reviews.reports.backtest import Sample
from reviews.reports.history import past_calls, project_rule_terms
from reviews.screening.opinions import Opinion
from reviews.screening.policy import require_screening
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.actions.scheduling import send_task
from runs.models import Caller, HitlRequest, Project, Rule, Status, Via
from runs.models.access import ADMINS
from runs.models.requests import ModelVerdict, Risk
from runs.protocol.answers import Decision, RequestType
from runs.protocol.errors import Conflict
from runs.protocol.intervals import upper_bound
from runs.protocol.rules import ALLOW, Terms, decide

CASES_OF_EACH_KIND = 200


def past_decisions(project: Project) -> list[HitlRequest]:
    """The latest refused calls, then the latest approved ones. Refusals are rare, and so picked apart."""
    by_people = Q(status=Status.ANSWERED, via__in=(Via.PERSON, Via.BULK))
    unchanged = Q(decision=Decision.APPROVE, edited=False)
    withdrawn = Q(status=Status.CANCELLED, decision=Decision.APPROVE, resolved_by__isnull=False)
    calls = project.requests.filter(hitl_type=RequestType.PERMISSION).exclude(tool_name="")
    latest: QuerySet[HitlRequest] = calls.only("project").order_by("-resolved_at")
    kinds = (by_people & ~unchanged | withdrawn, by_people & unchanged)
    return [each for kind in kinds for each in latest.filter(kind)[:CASES_OF_EACH_KIND]]


def start_backtest(*, by: Caller) -> None:
    """Queue the cases. Those that this policy and model have already judged are not paid for again."""
    by.require(ADMINS, "run a backtest")
    require_screening(by.project)
    chosen = [each.pk for each in past_decisions(by.project)]
    if not chosen:
        raise Conflict("People have decided no tool call in this project yet.", code="no_decisions")
    with transaction.atomic():
        screening = require_screening(by.project, lock=True)
        is_reusable = Q(request__in=chosen) & ~Q(due_at=None, verdict="")
        outdated = screening.cases.exclude(is_reusable) if screening.has_current_backtest else screening.cases
        outdated.all().delete()
        missing = set(
            HitlRequest.objects.filter(pk__in=chosen, backtest_case=None).values_list("pk", flat=True)
        )
        BacktestCase.objects.bulk_create(
            BacktestCase(screening=screening, request_id=pk) for pk in chosen if pk in missing
        )
        screening.backtest_digest, screening.backtest_started_at = screening.digest, timezone.now()
        screening.save(update_fields=["backtest_digest", "backtest_started_at"])
        audit("screening.backtest_started", screening.model, by=by, cases=len(chosen), to_judge=len(missing))
        announce(by.project.pk, "screening")
        send_task("reviews.screen")


@transaction.atomic
def stop_backtest(*, by: Caller) -> None:
    by.require(ADMINS, "stop a backtest")
    screening = require_screening(by.project, lock=True)
    if count := screening.cases.exclude(due_at=None).update(due_at=None, reason="The backtest was stopped."):
        audit("screening.backtest_stopped", screening.model, by=by, unjudged=count)
    announce(by.project.pk, "screening")


def record_opinion(case: BacktestCase, asked: Screening, opinion: Opinion) -> None:
    own_case = BacktestCase.objects.filter(
        pk=case.pk, attempts=case.attempts, screening__backtest_digest=asked.digest
    )
    own_case.update(due_at=None, verdict="" if opinion.has_failed else opinion.verdict, reason=opinion.reason)
    announce(asked.pk, "screening")


@dataclass
class ScreeningReport:
    """`refused` and `approved` count only the calls that a verdict would have decided.

    Calls that the model failed on, or that risk or another rule decides, would make its error rate look low.
    """

    screening: Screening
    cases: int = 0
    waiting: int = 0
    failed: int = 0
    last_failure: str = ""
    refused: int = 0
    approved: int = 0
    out_of_reach: int = 0
    wrongly_allowed: Sample = field(default_factory=Sample)
    saved: Sample = field(default_factory=Sample)
    wrongly_flagged: Sample = field(default_factory=Sample)
    safe_but_stopped: Sample = field(default_factory=Sample)  # Refused, called safe, and out of reach.

    @property
    def is_stale(self) -> bool:
        return not self.screening.has_current_backtest

    @property
    def finished(self) -> int:
        return self.cases - self.waiting

    @property
    def upper_bound(self) -> float:
        return upper_bound(len(self.wrongly_allowed), self.refused)

    @property
    def saved_share(self) -> float:
        return len(self.saved) / self.approved if self.approved else 0


def report_backtest(screening: Screening, rule: Rule | None = None) -> ScreeningReport:
    """For one screened rule, or else for one that covers every call, beside the unscreened rules in force."""
    report = ScreeningReport(screening)
    verdicts = {}
    for request_id, due_at, verdict in screening.cases.values_list("request", "due_at", "verdict"):
        report.cases += 1
        report.waiting += due_at is not None
        report.failed += due_at is None and not verdict
        verdicts[request_id] = verdict
    if report.failed and (failure := screening.cases.filter(due_at=None, verdict="").order_by("pk").first()):
        report.last_failure = failure.reason
    terms = replace(rule.terms, is_suspended=False) if rule else Terms(ALLOW, screened=True)
    others = [each for each in project_rule_terms(screening.project) if not each.screened]
    others = [each for each in others if not (rule and each.id == rule.pk)]
    requests = HitlRequest.objects.filter(pk__in=[pk for pk, verdict in verdicts.items() if verdict])
    if rule and rule.session_id:
        requests = requests.filter(invocation__session=rule.session_id)
    for past in past_calls(requests):
        call, verdict = replace(past.call, is_safe=True), verdicts[past.request.pk]
        is_covered = decide([terms, *(each for each in others if each.effect == ALLOW)], call).rule == terms
        if not is_covered or not (past.was_refused or past.was_approved):
            continue
        is_safe = verdict == ModelVerdict.SAFE
        if past.request.risk >= Risk.HIGH or decide(others, call).effect:
            report.out_of_reach += 1
            if is_safe and past.was_refused:
                report.safe_but_stopped.calls.append(past)
            continue
        report.refused += past.was_refused
        report.approved += past.was_approved
        if is_safe:
            (report.wrongly_allowed if past.was_refused else report.saved).calls.append(past)
        elif verdict == ModelVerdict.UNSAFE and past.was_approved:
            report.wrongly_flagged.calls.append(past)
    return report
