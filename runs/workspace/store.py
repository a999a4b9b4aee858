"""Storing sets of changes with their files' contents, and freeing them. Every transaction here is short."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import islice

from django.db import transaction

from runs.models import Invocation
from runs.models.workspaces import ChangeSet, Chunk, WorkspaceSnapshot
from runs.workspace.changes import CHUNK_BYTES, Changes, decode, encode, listed

BATCH_CHUNKS, BATCH_BYTES = 500, 4 * 2**20
READ_CHUNKS = FREE_CHUNKS = 100

_Link = ChangeSet.chunks.through
Loaders = dict[str, Callable[[], bytes]]  # By digest.


def _already_stored(path: str, number: int) -> bytes:
    raise LookupError(f"The stored content of {path!r} is missing.")


def save_draft(
    run: Invocation, folder: str, changes: Changes, read_chunk: Callable[[str, int], bytes] = _already_stored
) -> WorkspaceSnapshot:
    """Store changes as a draft of the run. Call it with no lock held.

    `read_chunk(path, number)` is asked only for contents that the database lacks.
    """
    listing, size = encode(changes), len(listed(changes))
    digest = hashlib.sha256(listing).hexdigest()
    with transaction.atomic():
        change_set, _ = ChangeSet.objects.select_for_update(no_key=True).get_or_create(digest=digest)
        draft = WorkspaceSnapshot.objects.create(
            invocation_id=run.id, folder=folder, change_set=change_set, size=size
        )
    if change_set.listing is None:
        pieces = [listing[at : at + CHUNK_BYTES] for at in range(0, len(listing), CHUNK_BYTES)]
        digests = [hashlib.sha256(piece).hexdigest() for piece in pieces]
        wanted = [
            (each, len(piece), partial(bytes, piece)) for each, piece in zip(digests, pieces, strict=True)
        ]
        for path, (_, after) in changes.items():
            for number, each in enumerate(after.digests if after else ()):
                assert after
                wanted.append((each, min(after.size, CHUNK_BYTES), partial(read_chunk, path, number)))
        for batch in _in_batches(wanted):
            _keep_chunks(change_set, batch)
        change_set.listing = digests
        change_set.save(update_fields=["listing"])
    return draft


def _in_batches(wanted: Iterable[tuple[str, int, Callable[[], bytes]]]) -> Iterator[Loaders]:
    batch: Loaders = {}
    total = 0
    for digest, size, load in wanted:
        if len(batch) == BATCH_CHUNKS or total + size > BATCH_BYTES:
            yield batch
            batch, total = {}, 0
        batch[digest] = load
        total += size
    yield batch


def _keep_chunks(change_set: ChangeSet, batch: Loaders) -> None:
    while batch:  # It repeats only if a chunk was freed between the two queries.
        stored = Chunk.objects.filter(digest__in=list(batch)).order_by("digest")
        missing = sorted(batch.keys() - set(stored.values_list("digest", flat=True)))
        new = [Chunk(digest=digest, data=zlib.compress(batch[digest](), 1)) for digest in missing]
        with transaction.atomic():
            Chunk.objects.bulk_create(new, ignore_conflicts=True)
            ids = dict(stored.select_for_update(no_key=True).values_list("digest", "pk"))
            links = [_Link(changeset_id=change_set.pk, chunk_id=each) for each in ids.values()]
            _Link.objects.bulk_create(links, ignore_conflicts=True)
        batch = {digest: load for digest, load in batch.items() if digest not in ids}


def read_chunks(digests: Iterable[str]) -> Iterator[bytes]:
    """The contents of chunks, in the given order."""
    remaining = iter(digests)
    while batch := list(islice(remaining, READ_CHUNKS)):
        found = dict(Chunk.objects.filter(digest__in=batch).values_list("digest", "data"))
        for digest in batch:
            yield zlib.decompress(found[digest])


def changes_in(snapshots: Sequence[WorkspaceSnapshot]) -> Iterator[Changes]:
    listings = [snapshot.change_set.listing for snapshot in snapshots]
    chunks = read_chunks(digest for listing in listings for digest in listing)
    for listing in listings:
        yield decode(b"".join(islice(chunks, len(listing))))


def changes_of(snapshot: WorkspaceSnapshot) -> Changes:
    return next(changes_in([snapshot]))


def free_unused(most_batches: int | None = None) -> None:
    """Delete the snapshots of deleted runs, and the contents that only those used."""
    for _ in islice(iter(_free_batch, False), most_batches):
        pass


def _free_batch() -> bool:
    orphans = WorkspaceSnapshot.objects.filter(invocation=None)
    if (change_set_id := orphans.values_list("change_set", flat=True).first()) is None:
        return False
    with transaction.atomic():
        # `save_draft` takes this lock too, so a set cannot gain a snapshot while it is being freed.
        change_set = ChangeSet.objects.select_for_update().filter(pk=change_set_id).first()
        if change_set is None:
            return True
        if change_set.snapshots.exclude(invocation=None).exists():
            orphans.filter(change_set=change_set).delete()
            return True
        ChangeSet.objects.filter(pk=change_set_id).update(digest=None)
        links = _Link.objects.filter(changeset=change_set)
        if ids := list(links.values_list("chunk", flat=True)[:FREE_CHUNKS]):
            chunks = Chunk.objects.filter(pk__in=ids).only("pk")
            list(chunks.order_by("digest").select_for_update())
            links.filter(chunk__in=ids).delete()
            chunks.filter(change_sets=None).delete()
        else:
            change_set.snapshots.all().delete()
            change_set.delete()
    return True
