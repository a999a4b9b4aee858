"""The life of a request: opened, then answered, expired or cancelled."""

import random
import uuid
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from runs import hooks
from runs.actions.audit import audit
from runs.actions.locks import lock_request, save_request, save_run
from runs.actions.rules import judge
from runs.actions.scheduling import is_waiting_for_people, wake_run
from runs.models import Caller, Driver, HitlRequest, Invocation, Message, Rule, State, Status, Via
from runs.models.access import OPERATORS
from runs.models.requests import Risk
from runs.protocol import guidance, secrets, strict_json
from runs.protocol.answers import Answer, decisions_for
from runs.protocol.errors import Conflict, Invalid
from runs.protocol.rules import ASK, DENY, Demands, Verdict
from runs.protocol.strict_json import Json

AUDITED_CHARACTERS = 4_000  # Longer arguments that nobody edited are left out of the audit entry.
UNKNOWN_OUTCOME = "tool_outcome"
RESTORED = "restored"  # In `driver_state`: the run may have gone on after the backup that it came from.
_RULE_NOTES = {"rule_id": None, "rule_name": "", "rule_note": "", "asked_by_rule": False}


@dataclass(frozen=True, kw_only=True)
class Question:
    """What an agent wants to know. `decisions` and `editable` narrow what its type would offer."""

    hitl_type: str
    hitl_id: str = field(default_factory=lambda: f"hitl_{uuid.uuid4().hex}")
    data: Json = field(default_factory=dict)
    tool_name: str = ""
    tool_call_id: str = ""
    arguments: Json | None = None
    schema: Json | None = None
    decisions: list[str] | None = None
    editable: bool = True
    metadata: Json = field(default_factory=dict)
    message: Message | None = None
    block_id: str = ""
    node_id: str = ""
    expires_in: float | None = None
    wakes_alone: bool = False


def open_request(run: Invocation, question: Question, *, repeats: HitlRequest | None = None) -> HitlRequest:
    """Ask on a locked run. The request comes back already answered if a rule decided it.

    If approving would run a permitted call again, `repeats` is that permission, whose demands hold again.
    """
    hitl_request = _new_request(run, question)
    if repeats and repeats.asked_by_rule:
        _demand(hitl_request, repeats.demands, None)
        for name in _RULE_NOTES:
            setattr(hitl_request, name, getattr(repeats, name))
    if hitl_request.hitl_type == "permission":
        return _put_to_rules(hitl_request, gated=True) or hitl_request
    return _ask_people(hitl_request)


def open_judged_request(
    run: Invocation, question: Question, verdict: Verdict, rule: Rule | None
) -> HitlRequest:
    """`open_request` for a question about several calls, which the caller has put to the rules together."""
    hitl_request = _new_request(run, question)
    return _apply_verdict(hitl_request, verdict, rule, gated=True) or hitl_request


def gate_call(run: Invocation, question: Question, *, gated: bool) -> HitlRequest | None:
    """Put a tool call on a locked run before the rules and people. None means that it may simply run."""
    return _put_to_rules(_new_request(run, question), gated=gated)


def _put_to_rules(hitl_request: HitlRequest, *, gated: bool) -> HitlRequest | None:
    verdict, rule = judge(hitl_request.invocation, hitl_request.tool_name, hitl_request.arguments)
    return _apply_verdict(hitl_request, verdict, rule, gated=gated)


def _apply_verdict(
    hitl_request: HitlRequest, verdict: Verdict, rule: Rule | None, *, gated: bool
) -> HitlRequest | None:
    if rule is None:
        return _ask_people(hitl_request) if gated else None
    _note_rule(hitl_request, verdict, rule)
    if verdict.effect == ASK:
        _demand(hitl_request, verdict.demands, verdict.expires_in)
        notes = {name: getattr(hitl_request, name) for name in _RULE_NOTES}
        hitl_request.first_ruling = asdict(verdict.demands) | notes
    elif verdict.effect == DENY:
        reason = rule.reason or f"The rule “{rule}” forbids this call."
        return _settle_by_rule(hitl_request, Answer(decision="deny", reason=reason))
    elif random.random() < verdict.spot_check:
        hitl_request.is_spot_check, hitl_request.rule_note = (
            True,
            "A spot check: the rule would have allowed this call.",
        )
    elif not gated:
        return None
    elif "approve" in hitl_request.decisions and not is_restored(hitl_request.invocation):
        return _settle_by_rule(hitl_request, Answer(decision="approve"))
    return _ask_people(hitl_request)


def match_edit(hitl_request: HitlRequest, arguments: Json) -> None:
    """Give a locked request edited arguments, and with them what the rules demand of those. Saves nothing."""
    hitl_request.arguments = arguments
    if hitl_request.hitl_type != "permission":
        return
    verdict, rule = judge(hitl_request.invocation, hitl_request.tool_name, arguments)
    if rule and verdict.effect == DENY:
        cause = f"the rule “{rule}” forbids this edit" + (f": {rule.reason}" if rule.reason else "")
        raise Invalid(cause, field="arguments", code="denied_by_rule")
    _demand(hitl_request, hitl_request.first_demands | verdict.demands, verdict.expires_in)
    if rule and verdict.effect == ASK:
        _note_rule(hitl_request, verdict, rule)
    elif hitl_request.asked_by_rule:  # An earlier edit may have met a rule that this one does not.
        for name, blank in _RULE_NOTES.items():
            setattr(hitl_request, name, (hitl_request.first_ruling or {}).get(name, blank))


def _note_rule(hitl_request: HitlRequest, verdict: Verdict, rule: Rule) -> None:
    hitl_request.rule_id, hitl_request.rule_name, hitl_request.asked_by_rule = (
        rule.pk,
        str(rule),
        verdict.effect == ASK,
    )
    unjudged = " and ".join(verdict.unjudged)
    hitl_request.rule_note = unjudged and f"This {rule.effect} rule may apply: it could not judge {unjudged}."


def _demand(hitl_request: HitlRequest, demands: Demands, expires_in: float | None) -> None:
    hitl_request.approvals_needed, hitl_request.bars_starter = demands.approvals, demands.bar_starter
    hitl_request.approver_groups = list(demands.groups)
    hitl_request.shorten_deadline(expires_in, since=timezone.now())


def is_restored(run: Invocation) -> bool:
    """If so, any step of it or of its sub-agents may repeat one that it took after the backup."""
    return RESTORED in run.driver_state or bool(run.parent and is_restored(run.parent))


def mark_outcome_unknown(hitl_request: HitlRequest) -> None:
    """What the request asks may already have been done, before a restore. Saves nothing."""
    hitl_request.type_as_asked = hitl_request.first_type
    if hitl_request.hitl_type == "permission":
        # A refusal now says that the call has run, and must not be learnt as a judgement of the call.
        hitl_request.hitl_type, hitl_request.editable = UNKNOWN_OUTCOME, False
    if "approve" in hitl_request.decisions:
        hitl_request.risk = max(hitl_request.risk, Risk.HIGH)


def _ask_people(hitl_request: HitlRequest) -> HitlRequest:
    if is_restored(hitl_request.invocation):
        mark_outcome_unknown(hitl_request)
    save_request(hitl_request)
    run = hitl_request.invocation
    if run.driver == Driver.EXTERNAL and run.state == State.RUNNING:
        run.state = State.SUSPENDED
        save_run(run, "state")
    hooks.request_opened(hitl_request)
    return hitl_request


def _settle_by_rule(hitl_request: HitlRequest, answer: Answer) -> HitlRequest:
    settle(
        hitl_request,
        answer,
        by=Caller(hitl_request.project, f"rule “{hitl_request.rule_name}”", "rule"),
        via=Via.RULE,
    )
    return hitl_request


def _new_request(run: Invocation, question: Question) -> HitlRequest:
    now = timezone.now()
    asked = {name: value for name, value in vars(question).items() if name != "expires_in"}
    asked["decisions"] = question.decisions or decisions_for(question.hitl_type)
    asked["editable"] = question.editable and question.arguments is not None
    return HitlRequest(
        **asked,
        project_id=run.project_id,
        invocation=run,
        agent=run.agent,
        risk=Risk.__members__.get(str(question.data.get("risk_level")).upper(), Risk.UNSTATED),
        original_arguments=question.arguments,
        after_seq=run.seq,
        created_at=now,
        expires_at=None if question.expires_in is None else now + timedelta(seconds=question.expires_in),
    )


def settle(
    hitl_request: HitlRequest, answer: Answer, *, by: Caller, via: Via = Via.PERSON, **detail: Any
) -> None:
    """Make a checked answer final on a locked, pending request. `detail` is for the audit entry."""
    if answer.arguments is not None:
        hitl_request.arguments = answer.arguments
    hitl_request.edited = not strict_json.same(hitl_request.arguments, hitl_request.original_arguments)
    hitl_request.decision, hitl_request.value, hitl_request.via = answer.decision, answer.value, via
    if hitl_request.edited:
        detail |= {"before": hitl_request.original_arguments, "after": hitl_request.arguments}
    elif len(strict_json.dumps(hitl_request.arguments)) <= AUDITED_CHARACTERS:
        detail["arguments"] = hitl_request.arguments
    if via != Via.CALLBACK:  # A callback brings credentials.
        detail["value"] = answer.value
    detail = {"decision": answer.decision, "via": via, "rule": hitl_request.rule_name} | detail
    _resolve(hitl_request, Status.ANSWERED, answer.reason or "", by, **detail)


def audit_request(action: str, hitl_request: HitlRequest, by: Caller, /, **detail: Any) -> None:
    """An entry can never be changed, so secrets are masked before it is written."""
    described = ("value",) if hitl_request.arguments is None else ("arguments", "before", "after")
    holders = [hitl_request.original_arguments, hitl_request.arguments, *map(detail.get, described)]
    known = secrets.secrets_among(holders, hitl_request.schema)
    detail = {"tool": hitl_request.tool_name, "token": hitl_request.invocation.token_name} | {
        name: secrets.mask(value, hitl_request.schema) if name in described else value
        for name, value in detail.items()
    }
    stated = {name: value for name, value in detail.items() if value not in (None, "")}
    audit(
        action, hitl_request.hitl_id, by=by, run=hitl_request.invocation_id, **secrets.redact(stated, known)
    )


def expire(hitl_request: HitlRequest) -> None:
    """Expire a locked request if its deadline has passed."""
    if hitl_request.is_overdue:
        _resolve(hitl_request, Status.EXPIRED, "", Caller.system(hitl_request.project))


@transaction.atomic
def cancel(hitl_request: HitlRequest, *, by: Caller, reason: str = "") -> HitlRequest:
    """Cancel a pending request, or withdraw an approval whose tool has not started."""
    by.require(OPERATORS, "cancel a request")
    hitl_request = lock_request(hitl_request)
    if hitl_request.is_pending or can_withdraw(hitl_request):
        reason = guidance.relabel(reason, by.token_name)  # A model reads it.
        _resolve(hitl_request, Status.CANCELLED, reason, by, withdrawn=hitl_request.is_approved)
    elif hitl_request.status != Status.CANCELLED:
        started = " Its tool has started." if hitl_request.started_at else ""
        raise Conflict(
            f"It is too late to cancel. {describe_resolution(hitl_request)}{started}", code="resolved"
        )
    return hitl_request


def can_withdraw(hitl_request: HitlRequest) -> bool:
    """A permission is acted on when it is spent; any other approval, as soon as the agent has read it."""
    acted_on = hitl_request.started_at or (
        hitl_request.first_type != "permission" and hitl_request.delivered_at
    )
    return hitl_request.is_approved and not acted_on


def close_open_requests(run: Invocation) -> None:
    """Cancel what a locked run that has ended can no longer act on."""
    unspent = Q(status=Status.ANSWERED, decision="approve", started_at=None)
    for hitl_request in run.requests.filter(Q(status=Status.PENDING) | unspent):
        if hitl_request.is_pending or (can_withdraw(hitl_request) and run.state != State.COMPLETED):
            by = Caller.system(run.project)
            _resolve(hitl_request, Status.CANCELLED, f"The run ended ({run.state}).", by)


def describe_resolution(hitl_request: HitlRequest) -> str:
    """What a latecomer is told."""
    if hitl_request.status == Status.EXPIRED:
        return "The request expired before anyone answered."
    verb = {"edited": "edited and approved", "replied": "replied to"}.get(
        hitl_request.outcome, hitl_request.outcome
    )
    reason = f": “{hitl_request.reason}”" if hitl_request.reason else "."
    if hitl_request.outcome == "edited" and hitl_request.revision:  # An earlier approver made the edit.
        return f"{hitl_request.resolved_by_name} already approved an edited version of this request{reason}"
    return f"{hitl_request.resolved_by_name} already {verb} this request{reason}"


def _resolve(hitl_request: HitlRequest, status: Status, reason: str, by: Caller, **detail: object) -> None:
    hitl_request.status, hitl_request.reason, hitl_request.resolved_at = status, reason, timezone.now()
    hitl_request.resolved_by, hitl_request.resolved_by_name = by.user, by.label
    save_request(hitl_request)
    audit_request(f"request.{status}", hitl_request, by, reason=reason, **detail)
    hooks.request_resolved(hitl_request)
    # A rule answers while the driver is still asking, so there is nobody to wake.
    is_news = not (hitl_request.via == Via.RULE and status == Status.ANSWERED)
    if is_news and (hitl_request.wakes_alone or not is_waiting_for_people(hitl_request.invocation)):
        wake_run(hitl_request.invocation)


def mark_delivered(hitl_request: HitlRequest) -> None:
    if hitl_request.delivered_at is None and not hitl_request.is_pending:
        hitl_request.delivered_at = timezone.now()
        save_request(hitl_request)


def spend_approval(hitl_request: HitlRequest) -> None:
    """Record that the approved call starts now. It succeeds once, and shuts out a withdrawal."""
    run = hitl_request.invocation
    if hitl_request.started_at:
        raise Conflict("This approval has already been spent.", code="already_started")
    if not hitl_request.is_approved:
        raise Conflict(f"The request is {hitl_request.outcome}, not approved.", code="not_approved")
    if run.has_ended:
        raise Conflict(f"The run has ended ({run.state}).", code="ended")
    if run.pause_requested:
        raise Conflict("The run is paused.", code="paused")
    hitl_request.started_at = timezone.now()
    hitl_request.delivered_at = hitl_request.delivered_at or hitl_request.started_at
    save_request(hitl_request)


def record_result(hitl_request: HitlRequest, output: Any, *, is_error: bool) -> None:
    hitl_request.result, hitl_request.result_is_error, hitl_request.finished_at = (
        output,
        is_error,
        timezone.now(),
    )
    save_request(hitl_request)
