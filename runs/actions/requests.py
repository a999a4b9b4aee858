"""Opening a request, resolving it (answered, expired or cancelled), and recording what followed."""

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
from runs.models.requests import UNSPENT_APPROVAL, Risk
from runs.protocol import guidance, secrets, state_keys, strict_json
from runs.protocol.answers import Answer, Decision, RequestType, decisions_for
from runs.protocol.errors import Conflict, Invalid
from runs.protocol.rules import ASK, DENY, Demands, Verdict, working_folder
from runs.protocol.shell.effects import effects_of_call, riskiest
from runs.protocol.strict_json import Json

AUDITED_CHARACTERS = 4_000  # Longer arguments that nobody edited are left out of the audit entry.
_RULE_NOTES = {"rule_id": None, "rule_name": "", "rule_note": "", "asked_by_rule": False}


@dataclass(frozen=True, kw_only=True)
class Question:
    """The content of a new request. `decisions` and `editable` narrow what its type would offer."""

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
    """Open a request on a locked run. It is returned already answered if a rule decided it.

    If approval would repeat a permitted call, pass that permission as `repeats`, so that its demands apply
    again.
    """
    hitl_request = _new_request(run, question)
    if repeats and repeats.asked_by_rule:
        _demand(hitl_request, repeats.demands, None)
        for name in _RULE_NOTES:
            setattr(hitl_request, name, getattr(repeats, name))
    if hitl_request.hitl_type == RequestType.PERMISSION:
        return _apply_rules(hitl_request, gated=True) or hitl_request
    return _ask_people(hitl_request)


def open_judged_request(
    run: Invocation, question: Question, verdict: Verdict, rule: Rule | None
) -> HitlRequest:
    """`open_request` for a question about several calls, which the caller has already judged together."""
    hitl_request = _new_request(run, question)
    return _apply_verdict(hitl_request, verdict, rule, gated=True) or hitl_request


def gate_call(run: Invocation, question: Question, *, gated: bool) -> HitlRequest | None:
    """Apply the rules to a tool call on a locked run, and ask if needed. None means that the call may run."""
    return _apply_rules(_new_request(run, question), gated=gated)


def _apply_rules(hitl_request: HitlRequest, *, gated: bool) -> HitlRequest | None:
    verdict, rule = _judge(hitl_request)
    return _apply_verdict(hitl_request, verdict, rule, gated=gated)


def _judge(hitl_request: HitlRequest) -> tuple[Verdict, Rule | None]:
    return judge(hitl_request.invocation, hitl_request.tool_name, hitl_request.arguments, hitl_request.data)


def _raise_risk_to_command(hitl_request: HitlRequest) -> None:
    """A shell command is at least as risky as its riskiest part, whatever the agent says."""
    cwd = working_folder(hitl_request.data)
    if effects := effects_of_call(hitl_request.tool_name, hitl_request.arguments, cwd):
        hitl_request.risk = max(hitl_request.risk, Risk[riskiest(effects).risk.upper()])


def _apply_verdict(
    hitl_request: HitlRequest, verdict: Verdict, rule: Rule | None, *, gated: bool
) -> HitlRequest | None:
    _raise_risk_to_command(hitl_request)
    if rule is None:
        return _ask_people(hitl_request) if gated else None
    _note_rule(hitl_request, verdict, rule)
    if verdict.effect == ASK:
        _demand(hitl_request, verdict.demands, verdict.expires_in)
        notes = {name: getattr(hitl_request, name) for name in _RULE_NOTES}
        hitl_request.first_ruling = asdict(verdict.demands) | notes
    elif verdict.effect == DENY:
        reason = rule.reason or f"The rule “{rule}” forbids this call."
        return _settle_by_rule(hitl_request, Answer(decision=Decision.DENY, reason=reason))
    elif hitl_request.shows_changes:
        hitl_request.rule_note = "A rule allows this tool, but no rule can judge a diff."
    elif random.random() < verdict.spot_check:
        hitl_request.is_spot_check = True
        hitl_request.rule_note = "A spot check: the rule would have allowed this call."
    elif not gated:
        return None
    elif Decision.APPROVE in hitl_request.decisions and not is_restored(hitl_request.invocation):
        return _settle_by_rule(hitl_request, Answer(decision=Decision.APPROVE))
    return _ask_people(hitl_request)


def match_edit(hitl_request: HitlRequest, arguments: Json) -> None:
    """Set a locked request's edited arguments, and what the rules demand for them. The caller saves it."""
    hitl_request.arguments = arguments
    if hitl_request.hitl_type != RequestType.PERMISSION:
        return
    verdict, rule = _judge(hitl_request)
    if rule and verdict.effect == DENY:
        cause = f"the rule “{rule}” forbids this edit" + (f": {rule.reason}" if rule.reason else "")
        raise Invalid(cause, field="arguments", code="denied_by_rule")
    _raise_risk_to_command(hitl_request)
    _demand(hitl_request, hitl_request.first_demands | verdict.demands, verdict.expires_in)
    if rule and verdict.effect == ASK:
        _note_rule(hitl_request, verdict, rule)
    elif hitl_request.asked_by_rule:  # An earlier edit may have matched a rule that this one does not.
        for name, blank in _RULE_NOTES.items():
            setattr(hitl_request, name, (hitl_request.first_ruling or {}).get(name, blank))


def _note_rule(hitl_request: HitlRequest, verdict: Verdict, rule: Rule) -> None:
    hitl_request.rule_id, hitl_request.rule_name = rule.pk, str(rule)
    hitl_request.asked_by_rule = verdict.effect == ASK
    unjudged = " and ".join(verdict.unjudged)
    hitl_request.rule_note = unjudged and f"This {rule.effect} rule may apply: it could not judge {unjudged}."


def _demand(hitl_request: HitlRequest, demands: Demands, expires_in: float | None) -> None:
    hitl_request.approvals_needed, hitl_request.bars_starter = demands.approvals, demands.bar_starter
    hitl_request.approver_groups = list(demands.groups)
    hitl_request.shorten_deadline(expires_in, since=timezone.now())


def is_restored(run: Invocation) -> bool:
    """Whether the run or an ancestor came from a backup, so that a step may repeat one taken after it."""
    return state_keys.RESTORED in run.driver_state or bool(run.parent and is_restored(run.parent))


def mark_outcome_unknown(hitl_request: HitlRequest) -> None:
    """Mark a locked request whose action may have happened before a restore. The caller saves it."""
    hitl_request.type_as_asked = hitl_request.first_type
    if hitl_request.hitl_type == RequestType.PERMISSION:
        # A denial now means that the call already ran, so it must not become a training label.
        hitl_request.hitl_type, hitl_request.editable = RequestType.TOOL_OUTCOME, False
    if Decision.APPROVE in hitl_request.decisions:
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
    by = Caller(hitl_request.project, f"rule “{hitl_request.rule_name}”", "rule")
    settle(hitl_request, answer, by=by, via=Via.RULE)
    return hitl_request


def _new_request(run: Invocation, question: Question) -> HitlRequest:
    now = timezone.now()
    fields = {name: value for name, value in vars(question).items() if name != "expires_in"}
    fields["decisions"] = question.decisions or decisions_for(question.hitl_type)
    fields["editable"] = question.editable and question.arguments is not None
    return HitlRequest(
        **fields,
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
    """Write an audit entry about a request. Entries are immutable, so secrets are masked first."""
    described = ("value",) if hitl_request.arguments is None else ("arguments", "before", "after")
    holders = [hitl_request.original_arguments, hitl_request.arguments, *map(detail.get, described)]
    known = secrets.secrets_among(holders, hitl_request.schema)
    detail = {"tool": hitl_request.tool_name, "token": hitl_request.invocation.token_name} | {
        name: secrets.mask(value, hitl_request.schema) if name in described else value
        for name, value in detail.items()
    }
    present = {name: value for name, value in detail.items() if value not in (None, "")}
    audit(
        action, hitl_request.hitl_id, by=by, run=hitl_request.invocation_id, **secrets.redact(present, known)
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
    """Whether an approval is unused. A permission is used once spent, and any other once delivered."""
    acted_on = hitl_request.started_at or (
        hitl_request.first_type != RequestType.PERMISSION and hitl_request.delivered_at
    )
    return hitl_request.is_approved and not acted_on


def close_open_requests(run: Invocation) -> None:
    """Cancel the pending requests and unused approvals of a locked run that has ended."""
    for hitl_request in run.requests.filter(Q(status=Status.PENDING) | UNSPENT_APPROVAL):
        if hitl_request.is_pending or (can_withdraw(hitl_request) and run.state != State.COMPLETED):
            by = Caller.system(run.project)
            _resolve(hitl_request, Status.CANCELLED, f"The run ended ({run.state}).", by)


def describe_resolution(hitl_request: HitlRequest) -> str:
    """The message for someone who acts on a request that is already resolved."""
    if hitl_request.status == Status.EXPIRED:
        return "The request expired before anyone answered."
    outcome = hitl_request.outcome
    verb = {"edited": "edited and approved", "replied": "replied to"}.get(outcome, outcome)
    reason = f": “{hitl_request.reason}”" if hitl_request.reason else "."
    if editor := hitl_request.earlier_editor:
        return f"{hitl_request.resolved_by_name} already approved this request as {editor} edited it{reason}"
    return f"{hitl_request.resolved_by_name} already {verb} this request{reason}"


def _resolve(hitl_request: HitlRequest, status: Status, reason: str, by: Caller, **detail: object) -> None:
    hitl_request.status, hitl_request.reason, hitl_request.resolved_at = status, reason, timezone.now()
    hitl_request.resolved_by, hitl_request.resolved_by_name = by.user, by.label
    save_request(hitl_request)
    audit_request(
        f"request.{status}", hitl_request, by, reason=reason, edited_by=hitl_request.earlier_editor, **detail
    )
    hooks.request_resolved(hitl_request)
    # Unless it is screened, a rule answers while the driver is still running, so no wake-up is needed.
    is_by_rule = hitl_request.via == Via.RULE and status == Status.ANSWERED
    needs_wake_up = not is_by_rule or hitl_request.is_allowed_by_model
    if needs_wake_up and (hitl_request.wakes_alone or not is_waiting_for_people(hitl_request.invocation)):
        wake_run(hitl_request.invocation)


def mark_delivered(hitl_request: HitlRequest) -> None:
    """Record that the agent has read the resolution of a locked request."""
    if hitl_request.delivered_at is None and not hitl_request.is_pending:
        hitl_request.delivered_at = timezone.now()
        save_request(hitl_request)


def spend_approval(hitl_request: HitlRequest) -> None:
    """Record that a locked request's call starts now. It succeeds once, and prevents a withdrawal."""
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
    """Store the result of a locked request's call."""
    hitl_request.result, hitl_request.result_is_error = output, is_error
    hitl_request.finished_at = timezone.now()
    save_request(hitl_request)
