"""A new run that starts from part of another's conversation."""

from collections.abc import Collection, Sequence

from django.db import transaction

from runs.actions.audit import audit
from runs.actions.events import emit
from runs.actions.locks import save_run
from runs.actions.messages import add_transcript
from runs.actions.runs import start_run, title_of
from runs.models import Block, Caller, Driver, Invocation
from runs.models.access import ANSWERERS
from runs.models.blocks import with_data
from runs.protocol import state_keys
from runs.protocol.chat import content_text
from runs.protocol.errors import Conflict, Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage


def check_forkable(run: Invocation) -> None:
    if run.driver != Driver.HOSTED:
        raise Conflict(f"Only a hosted run can be forked, and this one is {run.get_driver_display()}.")


def overrides_of(run: Invocation) -> Json:
    """The instructions and model that a fork overrides. Its follow-ups and its own forks inherit them."""
    state = run.driver_state if run.driver == Driver.HOSTED else {}
    return {name: state[name] for name in (state_keys.INSTRUCTIONS, state_keys.MODEL) if state.get(name)}


@transaction.atomic
def fork(
    source: Invocation,
    bodies: Sequence[Json],
    *,
    by: Caller,
    edited: Collection[int] = (),
    driver_state: Json | None = None,
    **overrides: str,
) -> Invocation:
    """Start from `bodies`, of which those at the positions `edited` differ from the source's.

    They are only context, so none of their calls runs. The session is new, so no approval, and no rule made
    for the old session, carries over.
    """
    by.require(ANSWERERS, "fork a run")
    check_forkable(source)
    if not bodies or bodies[-1]["role"] == "assistant":
        raise Invalid("the model needs something to answer here, so add a message", field="message")
    state = {name: value for name, value in (overrides_of(source) | overrides).items() if value}
    run = start_run(
        source.agent,
        Driver.HOSTED,
        by=by,
        forked_from=source,
        vars=source.vars,
        metadata=source.metadata,
        task_key=source.task_key,
        driver_state=state | (driver_state or {}),
    )
    if bodies[0]["role"] == "user":
        run.input = content_text(bodies[0].get("content"))
        run.title = title_of(run.input)
        save_run(run, "input", "title")
    statuses = _call_statuses(source)
    for position in edited:
        statuses.pop(bodies[position].get("tool_call_id", ""), None)
    messages = add_transcript(run, [ImportedMessage(body, is_context=True) for body in bodies])
    patches = [BlockEvent(id, "patch", {"is_edited": True}) for at in edited if (id := messages[at].block_id)]
    for copied in with_data(run.blocks.filter(kind="tool_use")):
        if (status := statuses.get(copied.data["call_id"], "success")) != "success":
            patches.append(BlockEvent(copied.block_id, "patch", {"status": status}))
    emit(run, patches)
    detail = {"source": str(source.id), "messages": len(bodies), "edited": sorted(edited), **overrides}
    audit("run.forked", run.agent, by=by, run=run.id, **detail)
    return run


def _call_statuses(source: Invocation) -> dict[str, str]:
    """The status of each call in the session, so that the copy of a denied or unfinished call shows that."""
    final = ("success", "failed", "denied", "skipped", "unknown")
    calls = with_data(Block.objects.filter(invocation__session_id=source.session_id, kind="tool_use"))
    return {
        str(call.data.get("call_id")): call.data["status"] if call.data.get("status") in final else "skipped"
        for call in calls
    }
