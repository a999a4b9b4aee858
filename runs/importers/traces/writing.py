"""Writes the difference between a traced run as it is stored and as its spans describe it."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from typing import Any
from uuid import UUID

from runs.actions.events import Origin, emit
from runs.actions.locks import save_run
from runs.actions.messages import store_prompt
from runs.importers.traces.blocks import TimedBlock, blocks_of
from runs.importers.traces.dialogue import Dialogue, ModelStep, Turn, appended
from runs.models import Block, Invocation, Message, ModelCall, fast_sql
from runs.models.blocks import with_data
from runs.protocol import limits, strict_json
from runs.protocol.strict_json import Json
from runs.search.index import forget_index, index_later

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


def as_datetime(microseconds: int) -> datetime:
    return EPOCH + microseconds * MICROSECOND


class RunUpdate:
    """The difference for one run. Finding it reads the whole run, so do that before taking a lock.

    `frozen` is set if the stored turns must stay. For each span that they hold, it has the index of the
    span's turn, or None.
    """

    def __init__(
        self,
        run_id: UUID,
        dialogue: Dialogue,
        nested: list[TimedBlock],
        frozen: Mapping[str, int | None] | None,
    ) -> None:
        self.run_id, self.may_move = run_id, frozen is None
        self.seq = Invocation.objects.filter(pk=run_id).values_list("seq", flat=True).first() or 0
        self.stored = list(Message.objects.filter(invocation=run_id).order_by("index"))
        if frozen is not None:
            turns = [
                Turn(each.body, (each.created_at - EPOCH) // MICROSECOND, each.is_context)
                for each in self.stored
            ]
            dialogue = appended(turns, {key: at for key, at in frozen.items() if at is not None}, dialogue)
        self.dialogue = dialogue
        blocks, first_ids = blocks_of(dialogue, nested)
        self.wanted = [
            Message(
                invocation_id=run_id,
                index=index,
                role=turn.body["role"],
                body=turn.body,
                block_id=first_ids[index],
                is_context=turn.is_context,
                created_at=as_datetime(turn.at),
            )
            for index, turn in enumerate(dialogue.turns)
        ]
        self.differences = _differences(self.stored, self.wanted)
        same_messages = min(self.differences, default=len(self.stored))
        kept_blocks, self.first_stale_seq = _compare_blocks(run_id, blocks, same_messages)
        self.new_blocks = blocks[kept_blocks:]
        self.calls = list(ModelCall.objects.filter(invocation=run_id).order_by("step"))
        self.steps = [step for step in dialogue.steps if frozen is None or step.span.id not in frozen]
        self.same_calls = _leading(
            (step.reply is None or step.reply < same_messages)
            and all(getattr(call, name) == value for name, value in self._columns(step, self.stored).items())
            for call, step in zip(self.calls if self.may_move else [], self.steps, strict=False)
        )

    def write(self, run: Invocation, columns: Json, parts: Mapping[int, Any]) -> None:
        """Create or update the run. Its tree must be locked, and unchanged since this was made."""
        changed = [name for name, value in columns.items() if getattr(run, name) != value]
        for name in changed:
            setattr(run, name, columns[name])
        if run._state.adding:
            run.save(force_insert=True)
        has_stale_blocks = self.first_stale_seq is not None
        if has_stale_blocks or self.differences:
            forget_index(run)
        if has_stale_blocks:
            run.events.filter(seq__gte=self.first_stale_seq).delete()
            run.blocks.filter(first_seq__gte=self.first_stale_seq).delete()
        if self.may_move and any(self.stored[index].role == "assistant" for index in self.differences):
            run.attempt += 1  # A labelling page that shows the earlier steps can no longer save.
        has_new_calls = self._write_model_calls(run, self._write_messages(run), parts)
        _add_blocks(run, self.new_blocks, self.dialogue)
        if changed or has_stale_blocks or has_new_calls or self.new_blocks:
            save_run(run, "attempt", *(name.removesuffix("_id") for name in changed))
            if run.has_ended:
                index_later(run)

    def _write_messages(self, run: Invocation) -> list[Message]:
        stored, wanted, differences = self.stored, self.wanted, self.differences
        if differences and self.may_move:
            run.messages.filter(index__gte=differences[0]).delete()
            stored = stored[: differences[0]]
        elif differences:
            for index in differences:
                wanted[index].pk = stored[index].pk
            fast_sql.update(
                [wanted[at] for at in differences], ("body", "is_context", "block_id", "created_at")
            )
        return stored + Message.objects.bulk_create(wanted[len(stored) :])

    def _write_model_calls(self, run: Invocation, messages: list[Message], parts: Mapping[int, Any]) -> bool:
        """Returns whether any was added."""
        prompts = {
            number: store_prompt(run.project_id, "", [] if number is None else parts[number])
            for number in {step.span.tools for step in self.steps}
        }
        pairs = zip(self.calls[: self.same_calls], self.steps, strict=False)
        same = _leading(call.prompt_id == prompts[step.span.tools].pk for call, step in pairs)
        if self.may_move and same < len(self.calls):
            run.model_calls.filter(step__gte=self.calls[same].step).delete()
        new = [
            ModelCall(
                invocation=run,
                step=number,
                prompt=prompts[step.span.tools],
                finish_reason=step.span.finish_reason,
                **self._columns(step, messages),
                **step.span.usage,
            )
            for number, step in enumerate(self.steps[same:], 1 + (same if self.may_move else len(self.calls)))
        ]
        fast_sql.insert(new)
        return bool(new)

    def _columns(self, step: ModelStep, messages: list[Message]) -> Json:
        """Those by which a stored model call is recognised."""
        return {
            "model": step.span.name,
            "context": [
                {"invocation": str(self.run_id), "start": start, "stop": stop} for start, stop in step.given
            ],
            "reply_id": None if step.reply is None else messages[step.reply].pk,
            "error": strict_json.storable(step.span.error),
            "started_at": as_datetime(step.span.start),
            "ended_at": as_datetime(step.span.end),
        }


def _differences(stored: list[Message], wanted: list[Message]) -> list[int]:
    """The indexes of the stored messages that are no longer wanted as they are."""

    def content(message: Message) -> tuple[Any, ...]:
        return strict_json.dumps(message.body), message.is_context, message.block_id, message.created_at

    return [
        each.index
        for each in stored
        if each.index >= len(wanted) or content(each) != content(wanted[each.index])
    ]


def _compare_blocks(run_id: UUID, wanted: list[TimedBlock], same_messages: int) -> tuple[int, int | None]:
    """Returns how many blocks stay, and the first event of those that go, if any do.

    A page shows blocks in the order of their creation, so all that follow a changed one are made again.
    """
    stored = with_data(Block.objects.filter(invocation=run_id).order_by("first_seq"))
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
    return same, stored[same].first_seq if same < len(stored) else None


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
