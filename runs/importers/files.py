"""Imports a file record by record, for both the command and uploads."""

import io
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path, PurePath
from typing import IO, Any, Literal
from uuid import UUID

from runs.actions.audit import audit
from runs.importers.format import Format
from runs.importers.formats.inspect_ai import ZIP_START, read_archive
from runs.importers.gathering import Detected, ReadRun, gather
from runs.importers.growing import import_growing
from runs.importers.records import Record, as_record, read_records
from runs.importers.registry import detect_format, known_formats
from runs.importers.storing import import_run
from runs.importers.traces import files as traces
from runs.models import Caller, Invocation, fast_sql
from runs.protocol.errors import Invalid, Refused
from runs.protocol.strict_json import Json, storable
from runs.search.index import index_now

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj", ".eval", ".pb", ".binpb")
COMPANIONS = ("agent-*.meta.json", "sessions-index.json", "tool-results/*", "eval-set.json")


@dataclass(frozen=True)
class Outcome:
    status: Literal["imported", "skipped", "failed"]
    run_id: UUID | None = None
    problem: str = ""  # Why it failed or, for an imported run, which optional fields could not be read.
    note: str = ""  # What is worth knowing and is no fault, such as that a stored run was extended.


def import_file(
    raw: IO[bytes], name: str, format: Format | None = None, *, by: Caller, start: int = 0
) -> Generator[Outcome, None, None]:
    """Yield the outcome of each record from number `start` on. With no `format`, each is detected."""
    counts: Counter[str] = Counter()
    records = _records_in(raw)
    if format in (None, traces.FORMAT):
        records = traces.store_spans(records, name, by=by)
    records = gather(records, format)
    try:
        for outcome in _import_records(islice(records, start, None), name, format, by):
            counts[outcome.status] += 1
            yield outcome
    finally:
        if counts["imported"]:
            audit("runs.imported", name, by=by, counts=dict(counts))


def _records_in(raw: Any) -> Iterator[Record]:
    stream: Any = io.BufferedReader(raw)
    head = stream.peek(traces.HEAD_BYTES)
    if head.startswith(ZIP_START):
        yield from read_archive(stream)
    else:
        yield from traces.read_protobuf(stream) if traces.is_protobuf(head) else read_records(stream)


def is_companion(file: Path) -> bool:
    """True for a file that a program keeps beside its logs, and that holds no conversation."""
    if file.name == "logs.json":
        return (file.parent / "chats").is_dir() or any(file.parent.glob("*.eval"))
    return any(map(file.match, COMPANIONS))


def reading_order(name: str) -> list[Any]:
    """Numbers by value, and `run.json` before its continuation `run.cont-1.json`."""
    stem = re.sub(r"\.\w+(\.gz)?$", "", name)
    return [piece.zfill(20) if piece.isdigit() else piece for piece in re.split(r"(\d+)", stem)]


@dataclass
class _Failures:
    """Consecutive records that failed the same way. They share one message, so a bad file gets one error."""

    kind: str
    first: str
    last_line: int
    count: int = 1

    def outcome(self) -> Outcome:
        suffix = f" ({self.count:,} records failed like this, to line {self.last_line})"
        return Outcome("failed", problem=storable(self.first + suffix if self.count > 1 else self.first))


def _import_records(
    records: Iterable[Record], name: str, format: Format | None, by: Caller
) -> Iterator[Outcome]:
    failures = None
    for record in records:
        try:
            outcome = _import_record(record, name, format, by)
        except Refused as error:
            is_unknown = error.code == "unknown_format" or record.problem.startswith("not valid JSON")
            is_unknown |= not (
                record.problem or isinstance(record.value, dict | list | ReadRun | traces.StoredTrace)
            )
            kind = "unknown" if is_unknown else re.sub(r"\d+", "", str(error))
            if failures and failures.kind == kind:
                failures.count, failures.last_line = failures.count + 1, record.line
                yield Outcome("failed")
                continue
            if failures:
                yield failures.outcome()
            failures = _Failures(kind, f"{name}:{record.line}: {error}", record.line)
        else:
            if failures:
                yield failures.outcome()
            failures = None
            yield outcome
    if failures:
        yield failures.outcome()


def _import_record(record: Record, name: str, format: Format | None, by: Caller) -> Outcome:
    if record.line == 1 and record.problem.startswith("not valid JSON"):
        raise Invalid(f"{record.problem}. {known_formats()}")
    if record.problem:
        raise Invalid(record.problem)
    origin: Json = {"file": PurePath(name).name, "line": record.line}
    if isinstance(read := record.value, ReadRun):
        origin = {"format": read.format} | origin | read.origin
        run, notes = _store_read_run(read, origin, by)
    elif isinstance(read, traces.StoredTrace):
        origin["format"] = traces.FORMAT.name
        run, notes = read.finish()
    else:
        value, warnings = as_record(record.value)
        format = (record.format if isinstance(record, Detected) else format) or detect_format(value)
        if format.store is None:
            raise Invalid(f"this is not in the format {format.name}")
        origin = {"format": format.name} | origin | ({"warnings": warnings} if warnings else {})
        run, notes = format.store(value, origin, by), []
    note = storable(f"{name}: {'; '.join(notes)}") if notes else ""
    if run is None:
        return Outcome("skipped", note=note)
    for each in (run, *fast_sql.rows(Invocation, root=run.pk)):
        index_now(each)
    return Outcome("imported", run.pk, _warning(run.metadata, origin, name), note)


def _store_read_run(read: ReadRun, origin: Json, by: Caller) -> tuple[Invocation | None, list[str]]:
    run, note = None, ""
    if read.trajectory and not read.trajectory.source_key:
        run = import_run(read.trajectory, origin, by=by)
    elif read.trajectory and (change := import_growing(read.trajectory, origin, by=by)):
        run, note = change.run, change.note
    return run, [each for each in (note, read.note) if each]


def _warning(metadata: Json | None, origin: Json, name: str) -> str:
    stored = (metadata or {}).get("import")
    # A run from a `trajectories` file keeps the origin of its first import.
    if not isinstance(stored, dict) or stored.get("format") != origin["format"] or not stored.get("warnings"):
        return ""
    first, *more = stored["warnings"]
    others = f" (and {len(more):,} more)" if more else ""
    return storable(f"{name}:{origin['line']}: imported without {first}{others}")
