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
from runs.protocol import kinds
from runs.protocol.masker import Masker
from runs.protocol.merge import fold
from runs.protocol.strict_json import Json, clone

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
        by_block: dict[str, dict[tuple[UUID, int], Json]] = defaultdict(dict)
        events = Event.objects.filter(invocation=event.invocation_id, block_id__in=near.values("block_id"))
        first = min((block.first_seq for block in blocks), default=0)
        last = max((block.last_seq for block in blocks), default=0)
        rows = events.filter(seq__range=(first, last)).values_list("seq", "block_id", "data")
        for seq, block_id, each in sorted(rows, key=itemgetter(0)):
            by_block[block_id][event.invocation_id, seq] = each
        for block in blocks:
            own, tool = by_block[block.block_id], block.data.get("name") if block.kind == "tool_use" else None
            known.update(zip(own, masker.events(tool, list(own.values())), strict=True))
    return known.get((event.invocation_id, event.seq), {})


@masks(snapshot=_BLOCK_DATA, data=_BLOCK_DATA)
class Block(Masked):
    """One thing on a run's page. Its data is `snapshot` plus later events: read it through `with_data`."""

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
    return _merge_later_events(list(blocks), is_locked)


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
