"""What follows from a verdict: it is shown, a screened rule may allow the call, or that rule is suspended."""

import random
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from reviews.actions.claims import holders
from reviews.actions.rules import suspend_rule
from reviews.hooks import request_screened
from reviews.models.groups import Assignment
from reviews.models.screening import Screening, ScreeningJob
from reviews.reports.history import was_refused
from reviews.screening.opinions import Opinion
from runs.actions.locks import announce, lock_request
from runs.actions.requests import audit_request, expire, is_restored, settle
from runs.actions.rules import judge
from runs.actions.scheduling import send_task
from runs.models import Caller, HitlRequest, Rule, Via, fast_sql
from runs.models.requests import ModelVerdict, Risk
from runs.protocol.answers import Answer, Decision, RequestType
from runs.protocol.rules import ALLOW, Demands

DEFERRAL = timedelta(seconds=10)


def queue_screening(hitl_request: HitlRequest) -> None:
    """Have a worker ask the model about a new request for one call. The caller holds the run's lock."""
    if hitl_request.hitl_type != RequestType.PERMISSION or not hitl_request.tool_name:
        return
    if not fast_sql.exists(Screening, project=hitl_request.project_id):
        return
    # An idle inbox would open and claim the request at once, and so leave it to a person after all.
    may_be_allowed = not why_only_people_decide(hitl_request) and _allowing_rule(hitl_request)[0]
    job = ScreeningJob(screening_id=hitl_request.project_id, request=hitl_request)
    job.deferred_until = timezone.now() + DEFERRAL if may_be_allowed else None
    fast_sql.insert([job])
    send_task("reviews.screen")


@transaction.atomic
def apply_opinion(job: ScreeningJob, asked: Screening, opinion: Opinion) -> None:
    """Store the verdict, and allow the call if the rules in force now say so. Takes the run's lock."""
    hitl_request = lock_request(job.request)
    own_job = ScreeningJob.objects.filter(pk=job.pk, attempts=job.attempts)
    current = fast_sql.row(Screening, project=asked.pk)
    if current is None or current.digest != asked.digest:
        own_job.update(due_at=timezone.now(), attempts=0)  # The new policy or model gets its own say.
        return
    if not own_job.delete()[0]:
        return  # The lease ran out, and another worker has taken over.
    expire(hitl_request)
    hitl_request.screening = {
        "verdict": opinion.verdict.value,
        "reason": opinion.reason,
        "model": asked.model,
    }
    hitl_request.is_flagged = opinion.verdict == ModelVerdict.UNSAFE
    by = Caller(hitl_request.project, f"model “{asked.model}”", "model")
    audit_request("request.screened", hitl_request, by, verdict=opinion.verdict.value, why=opinion.reason)
    if opinion.verdict == ModelVerdict.SAFE and hitl_request.is_pending:
        _apply_screened_rule(hitl_request)
    # Not `save_request`, which would count as a sign of life from the run.
    fast_sql.save(
        hitl_request, "screening", "is_flagged", "is_spot_check", "rule_id", "rule_name", "rule_note"
    )
    request_screened(hitl_request)
    announce(hitl_request.project_id, "requests", request=str(hitl_request.id))


def _apply_screened_rule(hitl_request: HitlRequest) -> None:
    rule, spot_check = _allowing_rule(hitl_request)
    if rule is None:
        return
    if cause := why_only_people_decide(hitl_request) or _why_people_have_it(hitl_request):
        hitl_request.rule_note = (
            hitl_request.rule_note or f"The rule “{rule}” leaves this to people: {cause}."
        )
        return
    hitl_request.rule_id, hitl_request.rule_name = rule.pk, str(rule)
    if random.random() < spot_check:
        hitl_request.is_spot_check = True
        hitl_request.rule_note = "A spot check: the rule would have allowed this call."
        return
    by = Caller(hitl_request.project, f"rule “{rule}”", "rule")
    # The model's reason is not the answer's, which the agent would read.
    approval = Answer(decision=Decision.APPROVE)
    settle(hitl_request, approval, by=by, via=Via.RULE, screened_by=hitl_request.screening["model"])


def _allowing_rule(hitl_request: HitlRequest) -> tuple[Rule | None, float]:
    """The screened rule that allows the agent's call if it is safe, and the share of spot checks."""
    run, arguments = hitl_request.invocation, hitl_request.original_arguments
    verdict, rule = judge(run, hitl_request.tool_name, arguments, hitl_request.data, is_safe=True)
    return (rule, verdict.spot_check) if rule and verdict.effect == ALLOW and rule.screened else (None, 0)


def why_only_people_decide(hitl_request: HitlRequest) -> str:
    """What the request itself demands, whatever the rules and the model say. Empty if nothing."""
    if hitl_request.risk >= Risk.HIGH:
        return f"its risk is {Risk(hitl_request.risk).name.lower()}"
    if hitl_request.asked_by_rule or hitl_request.demands != Demands():
        return "a rule asked for their approval"
    if hitl_request.is_spot_check:
        return "it is a spot check"
    if hitl_request.hitl_type != RequestType.PERMISSION or is_restored(hitl_request.invocation):
        return "it may already have run"
    return "" if Decision.APPROVE in hitl_request.decisions else "the agent takes no approval"


def _why_people_have_it(hitl_request: HitlRequest) -> str:
    """Someone who has the request open may be typing a denial."""
    if holders([hitl_request.id]):
        return "someone had it open when the verdict came"
    is_assigned = Assignment.objects.filter(request=hitl_request, user__isnull=False).exists()
    if hitl_request.revision or is_assigned or hitl_request.votes.exists() or hitl_request.comments.exists():
        return "someone had already worked on it"
    if hitl_request.invocation.guidance.filter(is_from_token=False, created_at__gt=hitl_request.created_at):
        return "someone has sent guidance that the model did not read"
    return ""


def suspend_overruled_rules(hitl_request: HitlRequest) -> None:
    """When a person refuses a spot check or withdraws a screened approval. The run's lock is held."""
    is_check = hitl_request.is_spot_check or hitl_request.via == Via.RULE
    if not (is_check and hitl_request.model_verdict == ModelVerdict.SAFE and was_refused(hitl_request)):
        return
    if named := Rule.objects.filter(pk=hitl_request.rule_id or 0, screened=True).first():
        suspend_rule(named, hitl_request)
    # Another screened rule would go on allowing the same call.
    while rule := _allowing_rule(hitl_request)[0]:
        suspend_rule(rule, hitl_request)
