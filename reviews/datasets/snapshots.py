"""Starting audited exports, and storing them as snapshots with a train and a test split."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from datetime import timedelta
from functools import lru_cache
from tempfile import TemporaryFile
from typing import IO
from uuid import UUID

from django.db import IntegrityError, transaction
from django.utils import timezone
from pydantic import Field

from reviews.datasets.card import write_card
from reviews.datasets.export import CHUNK_BYTES, Export, Row
from reviews.datasets.options import Options
from reviews.datasets.report import Unusable
from reviews.datasets.selection import fork_chain
from reviews.models.snapshots import Snapshot, SnapshotPart
from runs.actions.audit import audit
from runs.actions.due_rows import for_each_due
from runs.actions.replies import BeforeWrite, nothing
from runs.models import Caller, Invocation
from runs.models.access import ADMINS
from runs.protocol.errors import Conflict, Invalid, NotFound

ABANDONED_AFTER = timedelta(hours=1)  # By then, whatever was storing an incomplete snapshot has died.
PARTS_DELETED_AT_ONCE = 50
JSON_LINES = "application/x-ndjson"
SNAPSHOT_FILES = {
    "train.jsonl": JSON_LINES,
    "test.jsonl": JSON_LINES,
    "README.md": "text/markdown; charset=utf-8",
}
SPLITS = ("train", "test")


class Recipe(Options):
    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]*$", max_length=96)
    format: str
    seed: int = Field(0, ge=0, le=2**32, description="Decides which sessions go to the test split.")
    test_share: float = Field(0.1, ge=0, le=1, description="The share of sessions in the test split.")


def start_export(format: str, options: Options, *, by: Caller) -> Export:
    by.require(ADMINS, "export data")
    export = Export(by.project, format, options)
    audit("dataset.exported", format, by=by, **options.as_json())
    return export


def create_snapshot(recipe: Recipe, *, by: Caller, before_write: BeforeWrite = nothing) -> Snapshot:
    by.require(ADMINS, "make a snapshot")
    taken = Conflict(f"there is a snapshot '{recipe.name}' already, and it never changes", field="name")
    if by.project.snapshots.filter(name=recipe.name).exists():
        raise taken
    splitter = Splitter(recipe.seed, recipe.test_share)
    export = Export(by.project, recipe.format, recipe, admit=splitter.side)
    with ExitStack() as stack:
        spools: dict[str, IO[bytes]] = {split: stack.enter_context(TemporaryFile()) for split in SPLITS}
        rows = dict.fromkeys(SPLITS, 0)
        for row in export:
            side = splitter.side(row)
            spools[side].write(row.line)
            rows[side] += 1
        if not export.report.rows:
            raise Invalid(f"The snapshot would be empty. {export.report.advice}")
        snapshot = Snapshot(
            project=by.project,
            name=recipe.name,
            format=recipe.format,
            recipe={"filters": recipe.as_json(), "seed": recipe.seed, "test_share": recipe.test_share},
            files={split: {"rows": rows[split], **_measure(spools[split])} for split in SPLITS},
            report=export.report.as_json(),
            created_by=by.name,
            is_complete=False,
        )
        snapshot.card = write_card(snapshot)
        _store_parts(snapshot, spools)
    before_write()
    try:
        _publish(snapshot, by)
    except IntegrityError:
        _abandon(snapshot)
        raise taken from None
    return snapshot


def _measure(spool: IO[bytes]) -> dict[str, int | str]:
    size = spool.tell()
    spool.seek(0)
    return {"bytes": size, "sha256": hashlib.file_digest(spool, "sha256").hexdigest()}  # type: ignore[call-overload]


def _store_parts(snapshot: Snapshot, spools: dict[str, IO[bytes]]) -> None:
    """Each part is a write of its own, since a long transaction would stop every answer on SQLite."""
    snapshot.save()
    for split, spool in spools.items():
        spool.seek(0)
        while part := spool.read(CHUNK_BYTES):
            snapshot.parts.create(split=split, compressed=zlib.compress(part, 1))


@transaction.atomic
def _publish(snapshot: Snapshot, by: Caller) -> None:
    snapshot.is_complete = True
    snapshot.save(update_fields=["is_complete"])
    audit("snapshot.created", snapshot.name, by=by, format=snapshot.format, **snapshot.recipe)


def _abandon(snapshot: Snapshot) -> None:
    """Hide it, and have the sweep delete it."""
    abandoned_at = timezone.now() - ABANDONED_AFTER
    Snapshot.with_incomplete.filter(pk=snapshot.pk).update(is_complete=False, created_at=abandoned_at)


def delete_abandoned_snapshots() -> None:
    def delete_some(snapshot: Snapshot) -> None:
        parts = list(snapshot.parts.values_list("pk", flat=True)[:PARTS_DELETED_AT_ONCE])
        for part in parts:
            SnapshotPart.objects.filter(pk=part).delete()
        if len(parts) < PARTS_DELETED_AT_ONCE:
            snapshot.delete()

    old = Snapshot.with_incomplete.filter(is_complete=False, created_at__lte=timezone.now() - ABANDONED_AFTER)
    for_each_due("delete snapshot", old.only("pk"), delete_some, limit=1)


def find_snapshot(name: str, *, by: Caller) -> Snapshot:
    by.require(ADMINS, "read snapshots")
    if snapshot := by.project.snapshots.filter(name=name).first():
        return snapshot
    raise NotFound("There is no such snapshot in this project.")


def read_snapshot(snapshot: Snapshot, file: str, *, by: Caller) -> Iterator[bytes]:
    by.require(ADMINS, "export data")
    if file not in SNAPSHOT_FILES:
        raise NotFound(f"A snapshot has these files: {', '.join(SNAPSHOT_FILES)}.")
    if file == "README.md":
        return iter([snapshot.card.encode()])
    audit("dataset.exported", snapshot.format, by=by, snapshot=snapshot.name, file=file)
    parts = snapshot.parts.filter(split=file.removesuffix(".jsonl")).order_by("pk")
    ids = list(parts.values_list("pk", flat=True))
    return (zlib.decompress(SnapshotPart.objects.get(pk=each).compressed) for each in ids)


@transaction.atomic
def delete_snapshot(snapshot: Snapshot, *, by: Caller) -> None:
    by.require(ADMINS, "delete a snapshot")
    audit("snapshot.deleted", snapshot.name, by=by)
    _abandon(snapshot)


class Splitter:
    """A seeded split that keeps each conversation on one side."""

    def __init__(self, seed: int, test_share: float) -> None:
        self.seed, self.test_share = seed, test_share
        self._side_of = lru_cache(1024)(self._side_of_session)

    def side(self, row: Row) -> str:
        sides = {self._side_of(run.session_id) for run in (row.origin.run, row.origin.other_run) if run}
        if len(sides) > 1:
            raise Unusable("comparisons whose runs fall on both sides of the split")
        return sides.pop()

    def _side_of_session(self, session_id: UUID) -> str:
        digest = hashlib.sha256(f"{self.seed}:{_split_key(session_id)}".encode()).digest()
        return "test" if int.from_bytes(digest[:6]) < self.test_share * 2**48 else "train"


def _split_key(session_id: UUID) -> str:
    """A fork goes with the session it came from, and trials of one task go together."""
    visited = []
    while session_id not in visited:
        visited.append(session_id)
        first = Invocation.objects.filter(session_id=session_id).order_by("created_at", "id").first()
        if first is None:
            break
        origin = fork_chain(first)[-1]
        if origin is first and first.task_key:
            return first.task_key
        session_id = origin.session_id
    return str(session_id)
