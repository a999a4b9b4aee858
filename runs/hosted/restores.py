"""After a restore, nobody knows what unfinished runs did once the backup was made. People are asked.

Each function takes a locked run.
"""

from django.db.models import Q

from runs.actions.locks import save_request, save_run
from runs.actions.requests import (
    RESTORED,
    UNKNOWN_OUTCOME,
    audit_request,
    mark_delivered,
    mark_outcome_unknown,
)
from runs.hosted import tool_calls
from runs.models import Caller, Driver, HitlRequest, Invocation, Status
from runs.models.calls import Stage, ToolCall


def doubt_run(run: Invocation, *, by: Caller) -> list[HitlRequest]:
    """Put in doubt whatever the run may have done since the backup. Returns the requests that now ask."""
    if run.runs_in_worker:  # An outside agent did not go back in time, so its later calls are new ones.
        run.driver_state = run.driver_state | {RESTORED: True}
        save_run(run, "driver_state")
    if run.has_ended:
        return []
    turn = tool_calls.open_calls(run) if run.driver == Driver.HOSTED else []
    unspent = Q(status=Status.ANSWERED, decision="approve", started_at=None)
    if run.driver == Driver.HOSTED:
        unspent &= Q(pk__in=[call.waiting_on_id for call in turn if _waits_for_approval(call)])
    else:
        unspent &= Q(hitl_type__in=("permission", UNKNOWN_OUTCOME)) | Q(delivered_at=None)
    doubted = list(run.requests.filter(Q(status=Status.PENDING) | unspent))
    for hitl_request in doubted:
        _ask_again(hitl_request, by)
    for call in turn:
        _doubt_call(call)
    return doubted


def _ask_again(hitl_request: HitlRequest, by: Caller) -> None:
    """The request keeps its id, by which its agent waits. An earlier answer stays in the votes and audit."""
    was = hitl_request.outcome
    if hitl_request.is_approved:
        hitl_request.status, hitl_request.decision, hitl_request.via, hitl_request.reason = (
            Status.PENDING,
            "",
            "",
            "",
        )
        hitl_request.resolved_at = hitl_request.resolved_by = hitl_request.delivered_at = None
        hitl_request.resolved_by_name, hitl_request.approvals_given, hitl_request.edited = "", 0, False
    if "approve" in hitl_request.decisions:
        hitl_request.revision += 1  # An approval written before the restore did not know of it.
    hitl_request.expires_at = None  # An expiry would tell the agent that nothing ran.
    mark_outcome_unknown(hitl_request)
    save_request(hitl_request)
    audit_request("request.outcome_unknown", hitl_request, by, was=was)


def _waits_for_approval(call: ToolCall) -> bool:
    hitl_request = call.waiting_on
    is_open = hitl_request is not None and (hitl_request.is_pending or hitl_request.is_approved)
    return is_open and call.stage in (Stage.READY, Stage.UNKNOWN)


def _doubt_call(call: ToolCall) -> None:
    hitl_request = call.waiting_on
    is_continued = (
        call.stage == Stage.SUSPENDED
        and hitl_request
        and hitl_request.outcome in ("approved", "edited", "replied")
    )
    if _waits_for_approval(call):
        call.starts = max(call.starts, 1)
        tool_calls.move(call, Stage.UNKNOWN, status="unknown")
    elif is_continued or (call.stage == Stage.READY and hitl_request is None):
        # Nothing stood in its way. A worker finds it as after a crash, and asks unless it is idempotent.
        if hitl_request:
            mark_delivered(hitl_request)
        call.starts, call.waiting_on = max(call.starts, 1), None
        tool_calls.move(call, Stage.RUNNING, status="unknown")
