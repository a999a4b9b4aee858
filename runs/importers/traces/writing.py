"""Writes the difference between a traced run as it is stored and as its spans describe it."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any

from runs.actions.events import Origin, emit
from runs.actions.locks import save_run
from runs.actions.messages import store_prompt
from runs.importers.traces.blocks import TimedBlock, blocks_of
from runs.importers.traces.dialogue import Dialogue, ModelStep, Turn, appended
from runs.models import Invocation, Message, ModelCall, fast_sql
from runs.models.blocks import with_data
from runs.protocol import limits, strict_json
from runs.protocol.strict_json import Json
from runs.search.index import forget_index, index_later

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)

_CALL_COLUMNS = ("context", "reply_id", "prompt_id", "model", "error", "started_at", "ended_at")


def as_datetime(microseconds: int) -> datetime:
    return EPOCH + microseconds * MICROSECOND


def write_run(
    run: Invocation,
    columns: Json,
    dialogue: Dialogue,
    nested: list[TimedBlock],
    parts: Mapping[int, Any],
    frozen: Mapping[str, int | None] | None,
) -> dict[str, int]:
    """Create or update a run whose tree is locked. Returns the index of each span's turn.

    `frozen` is set if the stored turns must stay. It has that index, or None, for each span that they hold.
    """
    changed = [name for name, value in columns.items() if getattr(run, name) != value]
    for name in changed:
        setattr(run, name, columns[name])
    if run._state.adding:
        run.save(force_insert=True)
    stored = list(run.messages.order_by("index"))
    if frozen is not None:
        turns = [
            Turn(each.body, (each.created_at - EPOCH) // MICROSECOND, each.is_context) for each in stored
        ]
        dialogue = appended(turns, {key: at for key, at in frozen.items() if at is not None}, dialogue)
    blocks, first_ids = blocks_of(dialogue, nested)
    wanted = [
        Message(
            invocation=run,
            index=index,
            role=turn.body["role"],
            body=turn.body,
            block_id=first_ids[index],
            is_context=turn.is_context,
            created_at=as_datetime(turn.at),
        )
        for index, turn in enumerate(dialogue.turns)
    ]
    differences = _differences(stored, wanted)
    kept_blocks, has_dropped = _drop_stale_blocks(run, blocks, min(differences, default=len(stored)))
    if frozen is None and any(stored[index].role == "assistant" for index in differences):
        run.attempt += 1  # A labelling page that shows the earlier steps can no longer save.
    messages = _write_messages(run, stored, wanted, differences, may_move=frozen is None)
    has_new_calls = _write_model_calls(run, dialogue.steps, messages, parts, frozen)
    _add_blocks(run, blocks[kept_blocks:], dialogue)
    if changed or has_dropped or has_new_calls or blocks[kept_blocks:]:
        save_run(run, "attempt", *(name.removesuffix("_id") for name in changed))
        if run.has_ended:
            index_later(run)
    return dialogue.written


def _differences(stored: list[Message], wanted: list[Message]) -> list[int]:
    """The indexes of the stored messages that are no longer wanted as they are."""

    def content(message: Message) -> tuple[Any, ...]:
        return strict_json.dumps(message.body), message.is_context, message.block_id, message.created_at

    return [
        each.index
        for each in stored
        if each.index >= len(wanted) or content(each) != content(wanted[each.index])
    ]


def _drop_stale_blocks(run: Invocation, wanted: list[TimedBlock], same_messages: int) -> tuple[int, bool]:
    """Returns how many blocks stay, and whether any went.

    A page shows blocks in the order of their creation, so all that follow a changed one are made again.
    """
    stored = with_data(run.blocks.order_by("first_seq"), is_locked=True)
    same = _leading(
        (block.message_index is None or block.message_index < same_messages)
        and (block.block_id, block.kind, block.parent_id, block.actor, block.data)
        == (
            each.event.block_id,
            each.event.kind,
            each.event.parent_id or "",
            each.event.actor,
            each.event.data,
        )
        and (block.created_at, block.updated_at) == (as_datetime(each.start), as_datetime(each.end))
        for block, each in zip(stored, wanted, strict=False)
    )
    if same < len(stored):
        forget_index(run)
        run.events.filter(seq__gte=stored[same].first_seq).delete()
        run.blocks.filter(first_seq__gte=stored[same].first_seq).delete()
    return same, same < len(stored)


def _write_messages(
    run: Invocation, stored: list[Message], wanted: list[Message], differences: list[int], *, may_move: bool
) -> list[Message]:
    if differences:
        forget_index(run)
    if differences and may_move:
        run.messages.filter(index__gte=differences[0]).delete()
        stored = stored[: differences[0]]
    elif differences:
        for index in differences:
            wanted[index].pk = stored[index].pk
        fast_sql.update([wanted[at] for at in differences], ("body", "is_context", "block_id", "created_at"))
    return stored + Message.objects.bulk_create(wanted[len(stored) :])


def _write_model_calls(
    run: Invocation,
    steps: list[ModelStep],
    messages: list[Message],
    parts: Mapping[int, Any],
    frozen: Mapping[str, int | None] | None,
) -> bool:
    """Returns whether any was added."""
    stored = list(run.model_calls.order_by("step"))
    steps = steps if frozen is None else [step for step in steps if step.span.id not in frozen]
    prompts = {
        number: store_prompt(run.project_id, "", [] if number is None else parts[number])
        for number in {step.span.tools for step in steps}
    }
    wanted = [
        ModelCall(
            invocation=run,
            step=number,
            model=step.span.name,
            prompt=prompts[step.span.tools],
            context=[{"invocation": str(run.id), "start": start, "stop": stop} for start, stop in step.given],
            reply=None if step.reply is None else messages[step.reply],
            finish_reason=step.span.finish_reason,
            error=strict_json.storable(step.span.error),
            started_at=as_datetime(step.span.start),
            ended_at=as_datetime(step.span.end),
            **step.span.usage,
        )
        for number, step in enumerate(steps, 1 if frozen is None else len(stored) + 1)
    ]
    if frozen is None:
        same = _leading(
            all(getattr(one, name) == getattr(other, name) for name in _CALL_COLUMNS)
            for one, other in zip(stored, wanted, strict=False)
        )
        if same < len(stored):
            run.model_calls.filter(step__gte=stored[same].step).delete()
        wanted = wanted[same:]
    fast_sql.insert(wanted)
    return bool(wanted)


def _add_blocks(run: Invocation, blocks: list[TimedBlock], dialogue: Dialogue) -> None:
    origins = {
        each.event.block_id: Origin(
            each.turn or 0,
            None if each.turn is None else dialogue.turns[each.turn].body,
            as_datetime(each.start),
            as_datetime(each.end),
        )
        for each in blocks
    }
    for first in range(0, len(blocks), limits.EVENTS_PER_BATCH):
        emit(run, [each.event for each in blocks[first : first + limits.EVENTS_PER_BATCH]], origins)


def _leading(matches: Iterable[bool]) -> int:
    """How many are true before the first that is false."""
    return sum(takewhile(bool, matches))
