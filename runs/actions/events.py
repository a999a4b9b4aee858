"""Storing a run's events, and merging them into its blocks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import cache
from itertools import groupby

from django.db import DEFAULT_DB_ALIAS, connections, transaction
from django.utils import timezone

from runs.actions.locks import announce_run, lock
from runs.models import Block, Event, Invocation, fast_sql
from runs.models.blocks import with_data
from runs.models.masking import unmasked
from runs.protocol import kinds, limits, strict_json
from runs.protocol.errors import Invalid, TooLarge
from runs.protocol.events import BlockEvent
from runs.protocol.merge import fold, merge_custom
from runs.protocol.paths import limited_padding
from runs.protocol.strict_json import Json
from runs.protocol.transcript import without_shared

# Each event with its position in the batch and its seq.
Numbered = list[tuple[int, int, BlockEvent]]

_PROGRESS = ("last_seq", "tail_size", "updated_at")
_SNAPSHOT = ("snapshot", "snapshot_seq", "snapshot_size")


@dataclass
class Origin:
    """The message that a block was made from, and when the block began and ended."""

    index: int
    body: Json | None  # None if the block shows none of it.
    started_at: datetime
    ended_at: datetime


def emit(run: Invocation, events: Sequence[BlockEvent], origins: Mapping[str, Origin] | None = None) -> int:
    """Store events on a locked run, all or none, and return its `seq`.

    `origins` is by block id, for the blocks of a transcript. Store its messages in the same transaction.
    """
    emit_blocks(run, events, origins or {})
    return run.seq


def emit_blocks(run: Invocation, events: Sequence[BlockEvent], origins: Mapping[str, Origin]) -> list[Block]:
    """As `emit`, but returns the blocks that the events changed. Those that share a message have `data`."""
    now = timezone.now()
    persistent = [(position, event) for position, event in enumerate(events) if not event.transient]
    numbered = [(position, seq, event) for seq, (position, event) in enumerate(persistent, run.seq + 1)]
    by_block: dict[str, Numbered] = defaultdict(list)
    for each in numbered:
        by_block[each[2].block_id].append(each)

    stored = fast_sql.rows(Block, invocation=run.id, block_id=list(by_block), defer="snapshot")
    _stop_sharing([block.pk for block in stored if block.message_index is not None])
    blocks = {block.block_id: block for block in stored}
    for block_id, own in by_block.items():
        block = blocks[block_id] = blocks.get(block_id) or _new_block(run, *own[0][1:], now)
        if block.kind in kinds.merges or _are_deltas(own):  # Other events go into the snapshot at once.
            block.tail_size += len(strict_json.dumps([event.data for _, _, event in own]))
        block.last_seq, block.updated_at = own[-1][1], now
        if origin := origins.get(block_id):
            _apply_origin(block, origin, own)
    rewritten = {key: block for key, block in blocks.items() if _needs_snapshot(block, by_block[key])}
    if rewritten:
        _rewrite(rewritten, by_block)
    for block_id, block in blocks.items():
        if block.snapshot_size + block.tail_size > limits.BLOCK_BYTES:
            cause = f"the block '{block_id}' would pass {limits.BLOCK_BYTES // 2**20} MiB"
            raise TooLarge(cause, field=f"events[{by_block[block_id][-1][0]}].data")

    _insert(run, numbered, blocks)
    fast_sql.update([block for block in rewritten.values() if block.pk], _SNAPSHOT + _PROGRESS)
    fast_sql.update([block for key, block in blocks.items() if block.pk and key not in rewritten], _PROGRESS)
    fast_sql.insert([block for block in blocks.values() if not block.pk])
    run.seq += len(numbered)
    run.active_at = now
    fast_sql.save(run, "seq", "active_at")
    if custom := [key for key, block in blocks.items() if block.kind in kinds.merges]:
        transaction.on_commit(lambda: _snapshot_custom_blocks(run, custom), robust=True)
    if events:
        announce_run(run, [asdict(event) for event in events if event.transient])
    return list(blocks.values())


def check_custom_merges(run: Invocation, events: Sequence[BlockEvent]) -> None:
    """Refuse a batch that a kind's own merge cannot take. Call it before locking the run."""
    if not kinds.merges or not events:
        return
    stored = fast_sql.rows(Block, invocation=run.id, block_id=list({each.block_id for each in events}))
    kind_of = {block.block_id: block.kind for block in stored}
    data = {each.block_id: each.data for each in with_data(b for b in stored if b.kind in kinds.merges)}
    for position, event in enumerate(events):
        if event.transient or (kind := kind_of.setdefault(event.block_id, event.kind)) not in kinds.merges:
            continue
        try:
            data[event.block_id] = merge_custom(kind, data.get(event.block_id, {}), event.op, event.data)
        except Invalid as error:
            raise Invalid(str(error), field=f"events[{position}].data") from None


@unmasked()
def _snapshot_custom_blocks(run: Invocation, block_ids: list[str]) -> None:
    """A kind's own merge is the user's code, so it runs after the commit, with no lock held."""
    blocks = with_data(fast_sql.rows(Block, invocation=run.id, block_id=block_ids))
    sizes = [len(strict_json.dumps(block.data)) for block in blocks]
    with transaction.atomic():
        lock(run)
        for block, size in zip(blocks, sizes, strict=True):
            # If it has later events by now, their writer takes the snapshot.
            Block.objects.filter(pk=block.pk, last_seq=block.last_seq).update(
                snapshot=block.data, snapshot_seq=block.last_seq, snapshot_size=size, tail_size=0
            )


def _apply_origin(block: Block, origin: Origin, own: Numbered) -> None:
    block.updated_at = origin.ended_at
    if block.pk:
        return
    block.created_at, event = origin.started_at, own[0][2]
    if origin.body and len(own) == 1 and event.op == "apply" and block.kind not in kinds.merges:
        snapshot, shared_size = without_shared(event, origin.body)
        block.data, block.snapshot, block.message_index = event.data, snapshot, origin.index
        block.snapshot_seq, block.snapshot_size = (
            block.last_seq,
            len(strict_json.dumps(snapshot)) + shared_size,
        )


@unmasked()
def _stop_sharing(pks: list[int]) -> None:
    """Give blocks that are about to change, and their first events, their own copies of their data."""
    for block in with_data(fast_sql.rows(Block, id=pks)):
        Event.objects.filter(invocation=block.invocation_id, seq=block.first_seq).update(data=block.data)
        block.snapshot, block.message_index = block.data, None
        fast_sql.save(block, "snapshot", "message_index")


def _new_block(run: Invocation, seq: int, event: BlockEvent, now: datetime) -> Block:
    return Block(
        invocation_id=run.id,
        block_id=event.block_id,
        parent_id=event.parent_id or "",
        kind=event.kind,
        branch=event.branch or "",
        actor=event.actor,
        first_seq=seq,
        created_at=now,
        updated_at=now,
    )


def _needs_snapshot(block: Block, own: Numbered) -> bool:
    """Plain deltas cannot fail, so they need not be merged now.

    Rewriting the snapshot only when they outgrow it keeps the cost of a stream linear in its text.
    """
    if block.kind in kinds.merges or block.snapshot_seq == block.last_seq:
        return False
    return not _are_deltas(own) or block.tail_size > block.snapshot_size


def _are_deltas(own: Numbered) -> bool:
    return all(event.op == "delta" for _, _, event in own)


def _rewrite(blocks: dict[str, Block], by_block: dict[str, Numbered]) -> None:
    stored = fast_sql.rows(Block, id=[block.pk for block in blocks.values() if block.pk])
    before = {block.block_id: block.data for block in with_data(stored)}
    with limited_padding():
        for block_id, block in blocks.items():
            block.snapshot = _merged(block.kind, before.get(block_id, {}), by_block[block_id])
            block.snapshot_seq, block.tail_size = block.last_seq, 0
            block.snapshot_size = len(strict_json.dumps(block.snapshot))


def _merged(kind: str, data: Json, own: Numbered) -> Json:
    # Consecutive deltas are merged at once. Other events can fail, so each is merged alone to name it.
    for _, together in groupby(own, lambda each: -1 if each[2].op == "delta" else each[0]):
        group = list(together)
        try:
            data = fold(kind, data, [(event.op, event.data) for _, _, event in group])
        except Invalid as error:
            raise Invalid(str(error), field=f"events[{group[0][0]}].data") from None
    return data


def _insert(run: Invocation, numbered: Numbered, blocks: dict[str, Block]) -> None:
    # In plain SQL: building a model for each row would cost more than all the rest.
    connection = connections[DEFAULT_DB_ALIAS]
    run_id = Invocation._meta.pk.get_db_prep_value(run.id, connection)
    stored_time = cache(connection.ops.adapt_datetimefield_value)
    rows = []
    for _, seq, event in numbered:
        block_id = strict_json.storable(event.block_id)[: limits.NAME_LENGTH]
        block = blocks[event.block_id]
        is_first = seq == block.first_seq
        data = None if is_first and block.message_index is not None else strict_json.dumps(event.data)
        at = stored_time(block.created_at if is_first else block.updated_at)
        rows.append((run_id, seq, block_id, event.op, data, at))
    columns = '("invocation_id", "seq", "block_id", "op", "data", "at") VALUES (%s, %s, %s, %s, %s, %s)'
    if rows:
        with connection.cursor() as cursor:
            cursor.executemany(f"INSERT INTO {Event._meta.db_table} {columns}", rows)


def show(run: Invocation, *events: BlockEvent) -> None:
    """`emit` with the run's agent as the default actor. A sub-agent's blocks get their own branch."""
    actor = {"id": run.agent, "role": "assistant", "name": run.agent}
    branch = f"{run.agent[:100]}-{run.id.hex[:8]}" if run.parent_id else None
    emit(run, [replace(e, actor=e.actor or actor, branch=e.branch or branch) for e in events])
