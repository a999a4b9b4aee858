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


def open_request(
    invocation: Invocation, question: Question, *, repeats: HitlRequest | None = None
) -> HitlRequest:
    """Ask on a locked run. The request comes back already answered if a rule decided it.

    If approving would run a permitted call again, `repeats` is that permission, whose demands hold again.
    """
    request = _new_request(invocation, question)
    if repeats and repeats.asked_by_rule:
        _demand(request, repeats.demands, None)
        for name in _RULE_NOTES:
            setattr(request, name, getattr(repeats, name))
    if request.hitl_type == "permission":
        return _put_to_rules(request, gated=True) or request
    return _ask_people(request)


def open_judged_request(
    invocation: Invocation, question: Question, verdict: Verdict, rule: Rule | None
) -> HitlRequest:
    """`open_request` for a question about several calls, which the caller has put to the rules together."""
    request = _new_request(invocation, question)
    return _apply_verdict(request, verdict, rule, gated=True) or request


def gate_call(invocation: Invocation, question: Question, *, gated: bool) -> HitlRequest | None:
    """Put a tool call on a locked run before the rules and people. None means that it may simply run."""
    return _put_to_rules(_new_request(invocation, question), gated=gated)


def _put_to_rules(request: HitlRequest, *, gated: bool) -> HitlRequest | None:
    verdict, rule = judge(request.invocation, request.tool_name, request.arguments)
    return _apply_verdict(request, verdict, rule, gated=gated)


def _apply_verdict(
    request: HitlRequest, verdict: Verdict, rule: Rule | None, *, gated: bool
) -> HitlRequest | None:
    if rule is None:
        return _ask_people(request) if gated else None
    _note_rule(request, verdict, rule)
    if verdict.effect == ASK:
        _demand(request, verdict.demands, verdict.expires_in)
        notes = {name: getattr(request, name) for name in _RULE_NOTES}
        request.first_ruling = asdict(verdict.demands) | notes
    elif verdict.effect == DENY:
        reason = rule.reason or f"The rule “{rule}” forbids this call."
        return _settle_by_rule(request, Answer(decision="deny", reason=reason))
    elif random.random() < verdict.spot_check:
        request.is_spot_check, request.rule_note = (
            True,
            "A spot check: the rule would have allowed this call.",
        )
    elif not gated:
        return None
    elif "approve" in request.decisions and not is_restored(request.invocation):
        return _settle_by_rule(request, Answer(decision="approve"))
    return _ask_people(request)


def match_edit(request: HitlRequest, arguments: Json) -> None:
    """Give a locked request edited arguments, and with them what the rules demand of those. Saves nothing."""
    request.arguments = arguments
    if request.hitl_type != "permission":
        return
    verdict, rule = judge(request.invocation, request.tool_name, arguments)
    if rule and verdict.effect == DENY:
        cause = f"the rule “{rule}” forbids this edit" + (f": {rule.reason}" if rule.reason else "")
        raise Invalid(cause, field="arguments", code="denied_by_rule")
    _demand(request, request.first_demands | verdict.demands, verdict.expires_in)
    if rule and verdict.effect == ASK:
        _note_rule(request, verdict, rule)
    elif request.asked_by_rule:  # An earlier edit may have met a rule that this one does not.
        for name, blank in _RULE_NOTES.items():
            setattr(request, name, (request.first_ruling or {}).get(name, blank))


def _note_rule(request: HitlRequest, verdict: Verdict, rule: Rule) -> None:
    request.rule_id, request.rule_name, request.asked_by_rule = rule.pk, str(rule), verdict.effect == ASK
    unjudged = " and ".join(verdict.unjudged)
    request.rule_note = unjudged and f"This {rule.effect} rule may apply: it could not judge {unjudged}."


def _demand(request: HitlRequest, demands: Demands, expires_in: float | None) -> None:
    request.approvals_needed, request.bars_starter = demands.approvals, demands.bar_starter
    request.approver_groups = list(demands.groups)
    request.shorten_deadline(expires_in, since=timezone.now())


def is_restored(invocation: Invocation) -> bool:
    """If so, any step of it or of its sub-agents may repeat one that it took after the backup."""
    return RESTORED in invocation.driver_state or bool(invocation.parent and is_restored(invocation.parent))


def mark_outcome_unknown(request: HitlRequest) -> None:
    """What the request asks may already have been done, before a restore. Saves nothing."""
    request.type_as_asked = request.first_type
    if request.hitl_type == "permission":
        # A refusal now says that the call has run, and must not be learnt as a judgement of the call.
        request.hitl_type, request.editable = UNKNOWN_OUTCOME, False
    if "approve" in request.decisions:
        request.risk = max(request.risk, Risk.HIGH)


def _ask_people(request: HitlRequest) -> HitlRequest:
    if is_restored(request.invocation):
        mark_outcome_unknown(request)
    save_request(request)
    invocation = request.invocation
    if invocation.driver == Driver.EXTERNAL and invocation.state == State.RUNNING:
        invocation.state = State.SUSPENDED
        save_run(invocation, "state")
    hooks.request_opened(request)
    return request


def _settle_by_rule(request: HitlRequest, answer: Answer) -> HitlRequest:
    settle(request, answer, by=Caller(request.project, f"rule “{request.rule_name}”", "rule"), via=Via.RULE)
    return request


def _new_request(invocation: Invocation, question: Question) -> HitlRequest:
    now = timezone.now()
    asked = {name: value for name, value in vars(question).items() if name != "expires_in"}
    asked["decisions"] = question.decisions or decisions_for(question.hitl_type)
    asked["editable"] = question.editable and question.arguments is not None
    return HitlRequest(
        **asked,
        project_id=invocation.project_id,
        invocation=invocation,
        agent=invocation.agent,
        risk=Risk.__members__.get(str(question.data.get("risk_level")).upper(), Risk.UNSTATED),
        original_arguments=question.arguments,
        after_seq=invocation.seq,
        created_at=now,
        expires_at=None if question.expires_in is None else now + timedelta(seconds=question.expires_in),
    )


def settle(request: HitlRequest, answer: Answer, *, by: Caller, via: Via = Via.PERSON, **detail: Any) -> None:
    """Make a checked answer final on a locked, pending request. `detail` is for the audit entry."""
    if answer.arguments is not None:
        request.arguments = answer.arguments
    request.edited = not strict_json.same(request.arguments, request.original_arguments)
    request.decision, request.value, request.via = answer.decision, answer.value, via
    if request.edited:
        detail |= {"before": request.original_arguments, "after": request.arguments}
    elif len(strict_json.dumps(request.arguments)) <= AUDITED_CHARACTERS:
        detail["arguments"] = request.arguments
    if via != Via.CALLBACK:  # A callback brings credentials.
        detail["value"] = answer.value
    detail = {"decision": answer.decision, "via": via, "rule": request.rule_name} | detail
    _resolve(request, Status.ANSWERED, answer.reason or "", by, **detail)


def audit_request(action: str, request: HitlRequest, by: Caller, /, **detail: Any) -> None:
    """An entry can never be changed, so secrets are masked before it is written."""
    described = ("value",) if request.arguments is None else ("arguments", "before", "after")
    holders = [request.original_arguments, request.arguments, *map(detail.get, described)]
    known = secrets.secrets_among(holders, request.schema)
    detail = {"tool": request.tool_name, "token": request.invocation.token_name} | {
        name: secrets.mask(value, request.schema) if name in described else value
        for name, value in detail.items()
    }
    stated = {name: value for name, value in detail.items() if value not in (None, "")}
    audit(action, request.hitl_id, by=by, run=request.invocation_id, **secrets.redact(stated, known))


def expire(request: HitlRequest) -> None:
    """Expire a locked request if its deadline has passed."""
    if request.is_overdue:
        _resolve(request, Status.EXPIRED, "", Caller.system(request.project))


@transaction.atomic
def cancel(request: HitlRequest, *, by: Caller, reason: str = "") -> HitlRequest:
    """Cancel a pending request, or withdraw an approval whose tool has not started."""
    by.require(OPERATORS, "cancel a request")
    request = lock_request(request)
    if request.is_pending or can_withdraw(request):
        reason = guidance.relabel(reason, by.token_name)  # A model reads it.
        _resolve(request, Status.CANCELLED, reason, by, withdrawn=request.is_approved)
    elif request.status != Status.CANCELLED:
        started = " Its tool has started." if request.started_at else ""
        raise Conflict(f"It is too late to cancel. {describe_resolution(request)}{started}", code="resolved")
    return request


def can_withdraw(request: HitlRequest) -> bool:
    """A permission is acted on when it is spent; any other approval, as soon as the agent has read it."""
    acted_on = request.started_at or (request.first_type != "permission" and request.delivered_at)
    return request.is_approved and not acted_on


def close_open_requests(invocation: Invocation) -> None:
    """Cancel what a locked run that has ended can no longer act on."""
    unspent = Q(status=Status.ANSWERED, decision="approve", started_at=None)
    for request in invocation.requests.filter(Q(status=Status.PENDING) | unspent):
        if request.is_pending or (can_withdraw(request) and invocation.state != State.COMPLETED):
            by = Caller.system(invocation.project)
            _resolve(request, Status.CANCELLED, f"The run ended ({invocation.state}).", by)


def describe_resolution(request: HitlRequest) -> str:
    """What a latecomer is told."""
    if request.status == Status.EXPIRED:
        return "The request expired before anyone answered."
    verb = {"edited": "edited and approved", "replied": "replied to"}.get(request.outcome, request.outcome)
    reason = f": “{request.reason}”" if request.reason else "."
    if request.outcome == "edited" and request.revision:  # An earlier approver made the edit.
        return f"{request.resolved_by_name} already approved an edited version of this request{reason}"
    return f"{request.resolved_by_name} already {verb} this request{reason}"


def _resolve(request: HitlRequest, status: Status, reason: str, by: Caller, **detail: object) -> None:
    request.status, request.reason, request.resolved_at = status, reason, timezone.now()
    request.resolved_by, request.resolved_by_name = by.user, by.label
    save_request(request)
    audit_request(f"request.{status}", request, by, reason=reason, **detail)
    hooks.request_resolved(request)
    # A rule answers while the driver is still asking, so there is nobody to wake.
    is_news = not (request.via == Via.RULE and status == Status.ANSWERED)
    if is_news and (request.wakes_alone or not is_waiting_for_people(request.invocation)):
        wake_run(request.invocation)


def mark_delivered(request: HitlRequest) -> None:
    if request.delivered_at is None and not request.is_pending:
        request.delivered_at = timezone.now()
        save_request(request)


def spend_approval(request: HitlRequest) -> None:
    """Record that the approved call starts now. It succeeds once, and shuts out a withdrawal."""
    invocation = request.invocation
    if request.started_at:
        raise Conflict("This approval has already been spent.", code="already_started")
    if not request.is_approved:
        raise Conflict(f"The request is {request.outcome}, not approved.", code="not_approved")
    if invocation.has_ended:
        raise Conflict(f"The run has ended ({invocation.state}).", code="ended")
    if invocation.pause_requested:
        raise Conflict("The run is paused.", code="paused")
    request.started_at = timezone.now()
    request.delivered_at = request.delivered_at or request.started_at
    save_request(request)


def record_result(request: HitlRequest, output: Any, *, is_error: bool) -> None:
    request.result, request.result_is_error, request.finished_at = output, is_error, timezone.now()
    save_request(request)
