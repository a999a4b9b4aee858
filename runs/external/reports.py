"""The external driver: the agent runs in the user's own process, and reports here."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

from django.db import transaction
from django.db.models import Q

from runs.actions.control import deliver_guidance
from runs.actions.events import check_custom_merges, emit
from runs.actions.locks import lock, save_run
from runs.actions.messages import append_messages
from runs.actions.replies import BeforeWrite, nothing
from runs.actions.runs import end_run, lock_session, start_run
from runs.external.silence import set_silent
from runs.models import Caller, Driver, Guidance, HitlRequest, Invocation, Message, State, Status
from runs.models.access import REPORTERS
from runs.models.invocations import UNFINISHED
from runs.protocol import chat, guidance, state_keys
from runs.protocol.answers import Decision
from runs.protocol.dialects import as_chat_messages
from runs.protocol.errors import Conflict, Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json

UNREPORTED_APPROVAL = Q(status=Status.ANSWERED, decision=Decision.APPROVE, finished_at=None) & ~Q(
    tool_name=""
)


def start_external(agent: str, *, by: Caller, **fields: Any) -> Invocation:
    by.require(REPORTERS, "start an external run")
    return start_run(agent, Driver.EXTERNAL, by=by, **fields)


@transaction.atomic
def take_over_or_start(agent: str, *, by: Caller, session_id: str, **fields: Any) -> Invocation:
    """A process that restarts goes on with the run that it left, unless it now has another input."""
    by.require(REPORTERS, "start an external run")
    run = lock_open_run(session_id, agent, by)
    if run is None or fields.get("input") not in (None, run.input):
        return start_external(agent, by=by, session_id=session_id, **fields)
    run.driver_state.pop(state_keys.ENDING, None)  # How the earlier process ended no longer counts.
    save_run(run, "driver_state")
    set_silent(run, False)
    return run


def lock_open_run(session_id: str, agent: str, by: Caller) -> Invocation | None:
    """The agent's unfinished run in the session. A session has at most one."""
    runs = lock_session(session_id, by).invocations.filter(state__in=UNFINISHED, parent=None)
    found = runs.filter(driver=Driver.EXTERNAL, agent=agent, **by.reach()).first()
    run = found and lock(found)
    return None if run is None or run.has_ended else run


def check_reporter(run: Invocation, by: Caller) -> None:
    by.require(REPORTERS, "report on a run")
    if run.driver != Driver.EXTERNAL:
        cause = f"Only an external run takes reports, and this one is {run.driver}."
        raise Conflict(cause, code="not_external")


def lock_for_report(run: Invocation, by: Caller) -> Invocation:
    check_reporter(run, by)
    run = lock(run)
    if run.has_ended:
        raise Conflict(f"The run has ended ({run.state}).", code="ended")
    set_silent(run, False)
    return run


def report_events(
    run: Invocation, events: Sequence[BlockEvent], *, by: Caller, before_write: BeforeWrite = nothing
) -> int:
    check_reporter(run, by)
    for position, event in enumerate(events):
        if guidance.BLOCK_ID.fullmatch(event.block_id):
            raise Invalid("is kept for the guidance that Sayso stores", field=f"events[{position}].block_id")
    if not events and run.state == State.SUSPENDED:
        return run.seq  # A suspended run is never marked silent, so its heartbeat writes nothing.
    if not run.has_ended:
        check_custom_merges(run, events)
    before_write()
    with transaction.atomic():
        return emit(lock_for_report(run, by), events)


@transaction.atomic
def report_messages(
    run: Invocation,
    bodies: list[Json],
    *,
    by: Caller,
    block_ids: list[str | None] | None = None,
    is_context: bool = False,
    model: str | None = None,
    tools: list[Json] | None = None,
) -> int:
    """Append chat messages, and return how many the run has."""
    run = lock_for_report(run, by)
    converted = [as_chat_messages(body, f"messages[{position}]") for position, body in enumerate(bodies)]
    chat.check_tools(tools or [])
    if block_ids is not None and len(block_ids) != len(bodies):
        raise Invalid("must have one item for each message", field="block_ids")
    shown_at = [
        "" if position else block_id or ""
        for block_id, split in zip(block_ids or [None] * len(converted), converted, strict=True)
        for position in range(len(split))
    ]
    messages = append_messages(run, list(chain(*converted)), block_ids=shown_at, is_context=is_context)
    if not is_context:
        _link_requests(run, messages)
    run.model = model or run.model
    run.tools = run.tools if tools is None else tools
    save_run(run, "model", "tools")
    return run.messages.count()


def _link_requests(run: Invocation, messages: list[Message]) -> None:
    """Some frameworks hand over a turn only after its calls were asked about, or give calls no id."""
    turns = [message for message in messages if message.role == "assistant"]
    by_call = {call_id: turn for turn in turns for call_id in chat.call_ids(turn.body) if call_id}
    by_block = {turn.block_id: turn for turn in turns if turn.block_id}
    unlinked = run.requests.filter(message=None).values_list("id", "tool_call_id", "block_id")
    for request_id, call_id, block_id in unlinked if turns else ():
        if turn := by_call.get(call_id) or by_block.get(block_id):
            HitlRequest.objects.filter(id=request_id).update(message=turn)


@transaction.atomic
def take_guidance(run: Invocation, *, by: Caller) -> tuple[Invocation, list[Guidance]]:
    run = lock_for_report(run, by)
    emit(run, [])  # Counts as a heartbeat.
    return run, deliver_guidance(run)


@transaction.atomic
def finish(
    run: Invocation, ending: Json, *, by: Caller, usage: Json | None = None, when_settled: bool = False
) -> Invocation:
    """`ending` holds the `state`, `output` and `error`."""
    run = lock_for_report(run, by)
    run.usage = usage or run.usage
    if when_settled:
        run.driver_state[state_keys.ENDING] = ending
        save_run(run, "usage", "driver_state")
        end_if_settled(run)
    else:
        save_run(run, "usage")
        end_run(run, State(ending["state"]), output=ending["output"], error=ending["error"])
    return run


def end_if_settled(run: Invocation) -> None:
    """End a locked run that stays open only for its requests, once all of them are finished."""
    if run.driver != Driver.EXTERNAL or run.has_ended or state_keys.ENDING not in run.driver_state:
        return
    if run.requests.filter(Q(status=Status.PENDING) | UNREPORTED_APPROVAL).exists():
        return
    if ending := run.driver_state[state_keys.ENDING]:
        end_run(run, State(ending["state"]), output=ending["output"], error=ending["error"])
    elif failed := run.requests.filter(result_is_error=True).first():
        end_run(run, State.FAILED, error=failed.result)
    else:
        end_run(run, State.COMPLETED)


def end_with_last_request(hitl_request: HitlRequest) -> None:
    end_if_settled(hitl_request.invocation)
