"""After a restore, what unfinished runs did since the backup is unknown, so reviewers are asked.

Hold the run's lock throughout.
"""

from django.db.models import Q

from runs.actions.locks import save_request, save_run
from runs.actions.requests import (
    audit_request,
    mark_delivered,
    mark_outcome_unknown,
)
from runs.hosted import tool_calls
from runs.models import Caller, Driver, HitlRequest, Invocation, Status
from runs.models.calls import Stage, ToolCall
from runs.protocol import state_keys
from runs.protocol.answers import Decision, RequestType

# Edits made after the backup took the next few revisions, and an open tab may still hold one of them.
REVISION_JUMP = 1000


def mark_run_unknown(run: Invocation, *, by: Caller) -> list[HitlRequest]:
    """Mark as unknown whatever the run may have done since the backup. Return the pending requests."""
    if run.runs_in_worker:  # An external agent was not restored, so its later calls are new.
        run.driver_state = run.driver_state | {state_keys.RESTORED: True}
        save_run(run, "driver_state")
    if run.has_ended:
        return []
    turn = tool_calls.open_calls(run) if run.driver == Driver.HOSTED else []
    unspent = Q(status=Status.ANSWERED, decision=Decision.APPROVE, started_at=None)
    if run.driver == Driver.HOSTED:
        unspent &= Q(pk__in=[call.waiting_on_id for call in turn if _waits_for_approval(call)])
    else:
        unspent &= Q(hitl_type__in=(RequestType.PERMISSION, RequestType.TOOL_OUTCOME)) | Q(delivered_at=None)
    reopened = list(run.requests.filter(Q(status=Status.PENDING) | unspent))
    for hitl_request in reopened:
        _reopen(hitl_request, by)
    for call in turn:
        _mark_call_unknown(call)
    return reopened


def _reopen(hitl_request: HitlRequest, by: Caller) -> None:
    """Reopen the request under the id that its agent waits on. The audit log keeps the old answer."""
    was = hitl_request.outcome
    if hitl_request.is_approved:
        hitl_request.status = Status.PENDING
        hitl_request.decision = hitl_request.via = hitl_request.reason = ""
        hitl_request.resolved_at = hitl_request.resolved_by = hitl_request.delivered_at = None
        hitl_request.resolved_by_name, hitl_request.approvals_given, hitl_request.edited = "", 0, False
    if Decision.APPROVE in hitl_request.decisions:
        hitl_request.revision += REVISION_JUMP  # Invalidates approvals drafted before the restore.
    hitl_request.expires_at = None  # An expiry would tell the agent that nothing ran.
    mark_outcome_unknown(hitl_request)
    save_request(hitl_request)
    audit_request("request.outcome_unknown", hitl_request, by, was=was)


def _waits_for_approval(call: ToolCall) -> bool:
    hitl_request = call.waiting_on
    is_open = hitl_request is not None and (hitl_request.is_pending or hitl_request.is_approved)
    return is_open and call.stage in (Stage.READY, Stage.UNKNOWN)


def _mark_call_unknown(call: ToolCall) -> None:
    hitl_request = call.waiting_on
    is_answered = hitl_request and hitl_request.outcome in ("approved", "edited", "replied")
    is_continued = call.stage == Stage.SUSPENDED and is_answered
    if _waits_for_approval(call):
        call.starts = max(call.starts, 1)
        tool_calls.move(call, Stage.UNKNOWN, status="unknown")
    elif is_continued or (call.stage == Stage.READY and hitl_request is None):
        # The call was free to start. A worker treats it as crashed, and asks unless the tool is idempotent.
        if hitl_request:
            mark_delivered(hitl_request)
        call.starts, call.waiting_on = max(call.starts, 1), None
        tool_calls.move(call, Stage.RUNNING, status="unknown")
