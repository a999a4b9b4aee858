"""The stored state of hosted tool calls and their checkpoints. Hold the run's lock throughout."""

from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from runs.actions import requests
from runs.actions.events import show
from runs.actions.leases import note_progress
from runs.actions.locks import save_request
from runs.actions.messages import append_messages
from runs.actions.requests import Question, open_request
from runs.models import Driver, HitlRequest, Invocation, State, Status, Via, fast_sql
from runs.models.calls import Callback, Checkpoint, Stage, ToolCall
from runs.protocol import strict_json
from runs.protocol.answers import Decision, RequestType
from runs.protocol.events import BlockEvent
from runs.protocol.secrets import mask
from runs.protocol.strict_json import Json


@dataclass(frozen=True)
class Outcome:
    """`output` is for people. The model reads `report`, if there is one, in its place."""

    output: str
    status: str = "success"
    report: str | None = None
    traceback: str = ""

    @property
    def is_error(self) -> bool:
        return self.status in ("failed", "aborted")


def open_calls(run: Invocation, **filters: Any) -> list[ToolCall]:
    """The calls of the current turn. Their requests point at the locked `run`, as request actions require."""
    calls = fast_sql.rows(ToolCall, invocation=run.id, **(filters or {"is_reported": False}))
    for call in calls:
        call.invocation = run
        request_ids = {call.permission_id, call.waiting_on_id} - {None}
        by_id = {each: fast_sql.rows(HitlRequest, id=each)[0] for each in request_ids}
        for hitl_request in by_id.values():
            hitl_request.invocation = run
        call.permission, call.waiting_on = map(by_id.get, (call.permission_id, call.waiting_on_id))
    return sorted(calls, key=lambda call: call.position)


def move(call: ToolCall, stage: Stage, **block: Any) -> None:
    """Store a call at a new stage, and patch its block."""
    call.stage = stage
    fast_sql.save(call)
    show(call.invocation, BlockEvent(call.block_id, "patch", block))


def question_about(call: ToolCall, hitl_type: str, data: Json, **fields: Any) -> Question:
    return Question(
        hitl_type=hitl_type,
        data={key: value for key, value in data.items() if value is not None},
        tool_name=call.name,
        tool_call_id=call.call_id,
        message=call.message,
        block_id=call.block_id,
        **fields,
    )


def start(call: ToolCall, stage: Stage, status: str = "running") -> None:
    """Record the start and spend the approval. Commit this before the tool is called."""
    edit = {}
    if hitl_request := call.waiting_on:
        if hitl_request.is_approved and call.stage != Stage.SUSPENDED:
            requests.spend_approval(hitl_request)
        else:
            requests.mark_delivered(hitl_request)
        if hitl_request.edited:
            edit = masked_edit(hitl_request)
    call.starts += 1
    call.started_at, call.waiting_on, call.retry_at = timezone.now(), None, None
    move(call, stage, status=status, error=None, **edit)


def finish(call: ToolCall, outcome: Outcome) -> None:
    call.report = _note_on_permission(call) + (outcome.output if outcome.report is None else outcome.report)
    call.finished_at, call.traceback = timezone.now(), outcome.traceback
    if call.waiting_on:
        requests.mark_delivered(call.waiting_on)
    is_unknown = call.stage == Stage.UNKNOWN or (call.stage == Stage.RUNNING and call.invocation.has_ended)
    if not is_unknown and (approval := _spent_on(call, call)):
        requests.record_result(approval, outcome.output, is_error=outcome.is_error)
    if call.starts > 1 or call.stage == Stage.SUSPENDED:
        call.checkpoints.update(state=None)
        Callback.objects.filter(request__checkpoint__call=call).update(payload=None, auth_url="")
    block: Json = {"status": outcome.status, "error": outcome.output[:300] if outcome.is_error else None}
    if call.started_at:
        block["duration_ms"] = round((call.finished_at - call.started_at).total_seconds() * 1000)
    call.stage = Stage.DONE
    fast_sql.save(call)
    patch = BlockEvent(call.block_id, "patch", block)
    show(call.invocation, patch, _result_block(call, call.result_block_id, outcome))
    note_progress(call.invocation)


def retry_later(call: ToolCall, cause: str, seconds: float) -> None:
    call.failures += 1
    call.retry_at = timezone.now() + timedelta(seconds=seconds)
    move(call, Stage.READY, status="running", error=cause[:300], retries=call.failures)


def ask_what_happened(call: ToolCall, cause: str, schema: Json | None) -> None:
    """Ask a reviewer whether to run the call again, because the tool may already have acted."""
    message = (
        f"{cause} It may or may not have taken effect. Check, then approve to run it again, "
        "or reply to tell the agent what happened."
    )
    arguments = call.arguments
    if call.permission:  # Its schema masks the secrets even if the tool has been removed.
        arguments, schema = call.permission.arguments, call.permission.schema
    data = {"message": message, "risk_level": "high"}
    question = question_about(
        call, RequestType.TOOL_OUTCOME, data, arguments=arguments, schema=schema, editable=False
    )
    call.waiting_on = open_request(call.invocation, question, repeats=call.permission)
    move(call, Stage.UNKNOWN, status="unknown", error=cause)


def record_late_result(call: ToolCall, as_started: ToolCall, outcome: Outcome) -> None:
    """Store a result that arrived after a timeout or an abort. It only informs the reviewer's decision."""
    start_number, approval = as_started.starts, _spent_on(call, as_started)
    # An idempotent tool's retries share one approval, whose receipt holds the latest result.
    if approval and (start_number == call.starts or approval != _spent_on(call, call)):
        requests.record_result(approval, outcome.output, is_error=outcome.is_error)
    if start_number == call.starts:
        call.late_result = outcome.output if outcome.report is None else outcome.report
        call.traceback = outcome.traceback or call.traceback
        fast_sql.save(call, "late_result", "traceback")
        if (hitl_request := call.waiting_on) and hitl_request.is_pending and call.stage == Stage.UNKNOWN:
            hitl_request.data["message"] = (
                f"{call.name} has now {'failed' if outcome.is_error else 'finished'}, after it was given up "
                "on. Approve to run it once more, or reply or deny to hand the agent its late result."
            )
            hitl_request.data["late_result"] = call.late_result
            save_request(hitl_request)
    show(call.invocation, _result_block(call, f"{call.block_id}-late-{start_number}", outcome, late=True))


def report_turn(run: Invocation, calls: list[ToolCall]) -> None:
    """Store a turn's results together, in order: providers reject a message between a call and its result."""
    done = [call for call in calls if call.stage == Stage.DONE]
    bodies = [{"role": "tool", "tool_call_id": call.call_id, "content": call.report} for call in done]
    append_messages(run, bodies, block_ids=[call.result_block_id for call in done])
    run.tool_calls.filter(is_reported=False).update(is_reported=True)


def close_turn(run: Invocation) -> None:
    """Give results to the calls that the run's end interrupted, so that the session can continue."""
    if run.driver != Driver.HOSTED or run.state == State.COMPLETED:
        return
    ending = "was aborted" if run.state == State.ABORTED else "failed"
    run.model_calls.filter(ended_at=None).update(ended_at=timezone.now(), error=f"The run {ending}.")
    calls = open_calls(run)
    for call in calls:
        if call.stage != Stage.DONE:
            acted = call.starts and call.stage != Stage.HANDED_OVER
            text = "while this call was under way. It may have taken effect" if acted else "before this ran"
            call.waiting_on = None
            finish(call, Outcome(f"The run {ending} {text}.", run.state))
    if calls:
        report_turn(run, calls)


def fail_checkpoint(call: ToolCall) -> None:
    """Mark the call's latest checkpoint as failed."""
    if latest := call.checkpoints.order_by("pk").last():
        latest.status = Checkpoint.Status.FAILED
        latest.save(update_fields=["status"])


def _spent_on(call: ToolCall, as_started: ToolCall) -> HitlRequest | None:
    """The approval that one start of a call spent: an approval to run it again, or else its permission."""
    if as_started.starts > 1:
        again = call.invocation.requests.filter(hitl_type=RequestType.TOOL_OUTCOME, block_id=call.block_id)
        if hitl_request := again.filter(started_at__lte=as_started.started_at).order_by("started_at").last():
            return hitl_request
    return call.permission if call.permission and call.permission.started_at else None


def masked_edit(hitl_request: HitlRequest) -> Json:
    names = ("arguments", "original_arguments")
    return {name: mask(getattr(hitl_request, name), hitl_request.schema or {}) for name in names}


def _note_on_permission(call: ToolCall) -> str:
    """A prefix for the result that reports an edit or a note. The model's own message is never rewritten."""
    hitl_request = call.permission
    if hitl_request is None or not hitl_request.started_at:
        return ""
    if hitl_request.edited:
        why = f" Their reason: {hitl_request.reason}" if hitl_request.reason else ""
        edit = masked_edit(hitl_request)
        before, after = strict_json.dumps(edit["original_arguments"]), strict_json.dumps(edit["arguments"])
        return f"[The reviewer changed the arguments from {before} to {after}, and those ran.{why}]\n"
    has_note = hitl_request.reason and hitl_request.resolved_by_id
    return f"[The reviewer approved this call, and said: {hitl_request.reason}]\n" if has_note else ""


def _result_block(call: ToolCall, block_id: str, outcome: Outcome, **extra: Any) -> BlockEvent:
    data = {"tool_use_id": call.call_id, "content": outcome.output, "is_error": outcome.is_error, **extra}
    if outcome.report is not None:
        data["truncated"] = True
    if outcome.traceback:
        data["traceback_url"] = reverse("call_traceback", args=[call.id])
    return BlockEvent(block_id, data=data, kind="tool_result", parent_id=call.block_id)


def suspend_call(call: ToolCall, question: Question, state: Any, callback_id: str) -> None:
    """Suspend a call at a checkpoint."""
    auth_url = question.data.get("auth_url", "") if question.hitl_type == RequestType.EXTERNAL_AUTH else ""
    if question.hitl_type == RequestType.EXTERNAL_AUTH:
        # The real URL contains the callback's id, so the request shows a link that requires sign-in.
        link = settings.SAYSO_URL + reverse("call_authorize", args=[call.id])
        public = {"auth_url": link, "auth_host": urlsplit(auth_url).hostname} if auth_url else {}
        question = replace(question, data=question.data | public)
    hitl_request = open_request(call.invocation, question)
    Checkpoint.objects.create(call=call, request=hitl_request, state=state, status=_status_for(hitl_request))
    if question.hitl_type == RequestType.EXTERNAL_AUTH:
        Callback.objects.create(request=hitl_request, callback_id=callback_id, auth_url=auth_url)
    call.waiting_on, call.failures = hitl_request, 0
    move(call, Stage.SUSPENDED, status="waiting")


def settle_checkpoint(hitl_request: HitlRequest) -> None:
    """Copy a resolved request's status to its checkpoint."""
    if hitl_request.wakes_alone:
        Checkpoint.objects.filter(request=hitl_request).update(status=_status_for(hitl_request))


def _status_for(hitl_request: HitlRequest) -> str:
    if hitl_request.status != Status.ANSWERED:
        return hitl_request.status
    if hitl_request.decision != Decision.DENY:
        return Checkpoint.Status.COMPLETED
    return Checkpoint.Status.FAILED if hitl_request.via == Via.CALLBACK else Checkpoint.Status.CANCELLED
