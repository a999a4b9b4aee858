"""A run's events, and the blocks that they are merged into for its page."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from operator import itemgetter, or_
from uuid import UUID
from weakref import WeakKeyDictionary

from django.db import models
from django.utils import timezone

from runs.models.fields import ExactJSON, Name
from runs.models.invocations import Invocation
from runs.models.masking import Column, Masked, masks, unmasked
from runs.models.messages import stored_bodies
from runs.protocol import kinds
from runs.protocol.masker import Masker
from runs.protocol.merge import fold
from runs.protocol.strict_json import Json, clone
from runs.protocol.transcript import lacks_shared, with_shared

_BLOCK_DATA = Column(lambda masker, block, data: masker.block(block.kind, data))
_EVENTS_AT_A_TIME = 250
_masked_events: WeakKeyDictionary[Masker, dict[tuple[UUID, int], Json]] = WeakKeyDictionary()


def _mask_event(masker: Masker, event: "Event", data: Json) -> Json:
    """A secret may be split among a block's events, so all of those are masked together, and cached."""
    known = _masked_events.setdefault(masker, {})
    if (event.invocation_id, event.seq) not in known:
        near = Block.objects.filter(
            invocation=event.invocation_id,
            first_seq__lt=event.seq + _EVENTS_AT_A_TIME,
            last_seq__gte=event.seq,
        )
        blocks = with_data(near)
        data_of = defaultdict(dict, {block.block_id: block.data for block in blocks})
        by_block: dict[str, dict[tuple[UUID, int], Json]] = defaultdict(dict)
        events = Event.objects.filter(invocation=event.invocation_id, block_id__in=near.values("block_id"))
        first = min((block.first_seq for block in blocks), default=0)
        last = max((block.last_seq for block in blocks), default=0)
        rows = events.filter(seq__range=(first, last)).values_list("seq", "block_id", "data")
        for seq, block_id, each in sorted(rows, key=itemgetter(0)):
            by_block[block_id][event.invocation_id, seq] = data_of[block_id] if each is None else each
        for block in blocks:
            own, tool = by_block[block.block_id], block.data.get("name") if block.kind == "tool_use" else None
            known.update(zip(own, masker.events(tool, list(own.values())), strict=True))
    return known.get((event.invocation_id, event.seq), {})


@masks(snapshot=_BLOCK_DATA, data=_BLOCK_DATA)
class Block(Masked):
    """One thing on a run's page. Its data is `snapshot` plus later events: read it through `with_data`.

    A block with a `message_index` was made from that message, and does not store its text again. Its snapshot
    has None in place of a long value, and its only event has no data. A second event ends this: `emit` first
    gives both their own copies.
    """

    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="blocks", db_index=False)
    block_id = Name()
    parent_id = Name()
    kind = Name()
    branch = Name()
    actor = ExactJSON()
    snapshot = ExactJSON(default=dict)
    snapshot_seq = models.PositiveBigIntegerField(default=0)
    snapshot_size = models.PositiveBigIntegerField(default=0)
    tail_size = models.PositiveBigIntegerField(default=0, help_text="The size of the later events.")
    message_index = models.PositiveIntegerField(null=True, blank=True)
    first_seq = models.PositiveBigIntegerField()
    last_seq = models.PositiveBigIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)

    data: Json

    class Meta:
        constraints = [models.UniqueConstraint(fields=["invocation", "block_id"], name="one_block_per_id")]
        indexes = [models.Index(fields=["invocation", "first_seq"])]

    def __str__(self) -> str:
        return f"{self.kind} {self.block_id}"


@masks(data=Column(_mask_event))
class Event(Masked):
    """One change to a block. Its `data` may be left to the block: read it through `events_with_data`."""

    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="events", db_index=False)
    seq = models.PositiveBigIntegerField()
    block_id = Name()
    op = models.CharField(max_length=5)
    data = ExactJSON(default=dict)
    at = models.DateTimeField(default=timezone.now)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["invocation", "seq"], name="one_event_per_seq")]

    def __str__(self) -> str:
        return f"{self.seq}: {self.op} {self.block_id}"


def with_data(blocks: Iterable[Block], *, is_locked: bool = False) -> list[Block]:
    """Set each block's `data` as of its `last_seq`, with one query per 100 runs that have unmerged events.

    With `is_locked`, no user's code runs: a kind with its own merge shows only its snapshot, with any
    newer `status`.
    """
    return _add_shared_values(_merge_later_events(list(blocks), is_locked))


def events_with_data(events: Iterable[Event]) -> list[Event]:
    """Set the `data` of those events, all of one run, that store none."""
    return _add_blocks_data(list(events))


@unmasked()
def _add_blocks_data(events: list[Event]) -> list[Event]:
    if empty := [event for event in events if event.data is None]:
        seqs = [event.seq for event in empty]
        blocks = Block.objects.filter(
            invocation=empty[0].invocation_id, first_seq__range=(min(seqs), max(seqs))
        ).exclude(message_index=None)
        data = {block.block_id: block.data for block in with_data(blocks)}
        for event in empty:
            if event.block_id in data:
                event.data = data[event.block_id]
            else:  # The block has had a second event meanwhile.
                event.refresh_from_db(fields=["data"])
    return events


@unmasked()
def _add_shared_values(blocks: list[Block]) -> list[Block]:
    lacking = [
        (block, (block.invocation_id, block.message_index))
        for block in blocks
        if block.message_index is not None and lacks_shared(block.kind, block.snapshot)
    ]
    bodies = stored_bodies(key for _, key in lacking)
    for block, key in lacking:
        if key in bodies:  # Or the run was deleted meanwhile.
            block.data = with_shared(block.kind, block.block_id, block.snapshot, bodies[key])
    return blocks


@unmasked()
def _merge_later_events(blocks: list[Block], is_locked: bool) -> list[Block]:
    unmerged = {(b.invocation_id, b.block_id): b for b in blocks if b.last_seq > b.snapshot_seq}
    by_run: dict[UUID, list[Block]] = defaultdict(list)
    for block in unmerged.values():
        by_run[block.invocation_id].append(block)
    wanted = [_later_events(own) for own in by_run.values()]
    tails = defaultdict(list)
    for start in range(0, len(wanted), 100):
        events = Event.objects.filter(reduce(or_, wanted[start : start + 100]))
        rows = events.values_list("invocation_id", "block_id", "seq", "op", "data")
        # Sorted here: with an ORDER BY, a planner may walk the whole index instead of the ranges.
        for run_id, block_id, seq, op, data in sorted(rows, key=itemgetter(2)):
            if (owner := unmerged.get((run_id, block_id))) and owner.snapshot_seq < seq <= owner.last_seq:
                tails[run_id, block_id].append((op, data))
    for block in blocks:
        tail = tails.get((block.invocation_id, block.block_id))
        if tail and is_locked and block.kind in kinds.merges:
            statuses = [{"status": data["status"]} for _, data in tail if "status" in data]
            block.data = reduce(or_, statuses, block.snapshot)
        else:
            block.data = fold(block.kind, clone(block.snapshot), tail) if tail else block.snapshot
    return blocks


def _later_events(blocks: list[Block]) -> models.Q:
    span = models.Q(
        invocation_id=blocks[0].invocation_id,
        seq__gt=min(block.snapshot_seq for block in blocks),
        seq__lte=max(block.last_seq for block in blocks),
    )
    return span & models.Q(block_id__in=[block.block_id for block in blocks]) if len(blocks) <= 200 else span
