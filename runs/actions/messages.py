"""Storing a run's chat messages and prompts."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import Max
from django.utils import timezone

from runs.actions.events import Origin, emit_blocks
from runs.models import Block, Invocation, Message, Prompt, fast_sql
from runs.models.blocks import with_data
from runs.protocol import limits, strict_json
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.transcript import blocks_of_turn, delegation_block_id, input_position, notice_of_log_gap


def append_messages(
    run: Invocation, bodies: Sequence[Json], *, block_ids: Sequence[str] = (), is_context: bool = False
) -> list[Message]:
    """Add chat messages to a locked run."""
    start = _next_index(run)
    return Message.objects.bulk_create(
        Message(
            invocation=run,
            index=start + offset,
            role=body["role"],
            body=body,
            block_id=block_ids[offset] if block_ids else "",
            is_context=is_context,
        )
        for offset, body in enumerate(bodies)
    )


def _next_index(run: Invocation) -> int:
    return run.messages.aggregate(last=Max("index", default=-1))["last"] + 1


def store_prompt(project_id: int, system: str, tools: list[Json]) -> Prompt:
    digest = hashlib.sha256(strict_json.dumps([system, tools]).encode()).hexdigest()
    defaults = {"system": system, "tools": tools}
    return Prompt.objects.get_or_create(project_id=project_id, digest=digest, defaults=defaults)[0]


def add_transcript(run: Invocation, turns: Sequence[ImportedMessage]) -> list[Message]:
    """Append messages, with their blocks, to a locked run. The message that is its input gets no block.

    A result may answer a call that was appended earlier. The returned messages have no `pk`.
    """
    return store_transcript(run, turns)[0]


def store_transcript(run: Invocation, turns: Sequence[ImportedMessage]) -> tuple[list[Message], list[Block]]:
    """As `add_transcript`, and also returns the blocks, as `emit_blocks` does."""
    start = _next_index(run) if fast_sql.exists(Message, invocation=run.id) else 0
    shown_as_input = input_position(turns, run.input)
    if start and run.messages.filter(role="user", block_id="").exists():
        shown_as_input = None
    earlier = _unanswered_calls(run) if start and any(turn.body["role"] == "tool" for turn in turns) else {}
    calls = dict(earlier)
    events: list[BlockEvent] = []
    origins: dict[str, Origin] = {}
    messages = []
    for position, (turn, at) in enumerate(zip(turns, _times_of(turns), strict=True)):
        index = start + position
        blocks = [] if position == shown_as_input else blocks_of_turn(turn, f"m{index}", calls)
        for event in blocks if turn.is_context else ():
            event.data["is_context"] = True
        if blocks and turn.source:
            blocks[0].data["source"] = turn.source
        for event in blocks:
            origins[event.block_id] = Origin(index, turn.body, at, at)
            if event.parent_id:  # A call lasts until its result.
                call = origins.setdefault(event.parent_id, Origin(index, None, at, at))
                call.ended_at = max(at, call.started_at)
        if notice := notice_of_log_gap(turn, f"m{index}"):
            blocks.append(notice)
            origins[notice.block_id] = Origin(index, None, at, at)
        for number, child in enumerate(turn.delegated):
            data = {"agent": child.agent, "name": child.agent, "status": "completed"}
            blocks.append(BlockEvent(delegation_block_id(index, number), data=data, kind="sub_agent"))
            origins[blocks[-1].block_id] = Origin(index, None, at, at)
        events += blocks
        messages.append(
            Message(
                invocation_id=run.id,
                index=index,
                role=turn.body["role"],
                body=turn.body,
                block_id=blocks[0].block_id if blocks else "",
                is_context=turn.is_context,
                created_at=at,
            )
        )
    events += [patch for patch in earlier.values() if patch.data]
    fast_sql.insert(messages)
    stored = []
    for first in range(0, len(events), limits.EVENTS_PER_BATCH):
        stored += emit_blocks(run, events[first : first + limits.EVENTS_PER_BATCH], origins)
    return messages, stored


def _times_of(turns: Sequence[ImportedMessage]) -> Iterator[datetime]:
    """A message without a time gets that of the one before it, or else the first that there is."""
    at = next((turn.at for turn in turns if turn.at), timezone.now())
    for turn in turns:
        yield (at := turn.at or at)


def _unanswered_calls(run: Invocation) -> dict[str, BlockEvent]:
    """An empty patch for each stored call that has no result, by the call's id."""
    blocks = with_data(run.blocks.filter(kind="tool_use", snapshot__contains='"unknown"'), is_locked=True)
    return {
        block.data["call_id"]: BlockEvent(block.block_id, "patch", {})
        for block in blocks
        if block.data.get("status") == "unknown" and "call_id" in block.data
    }
