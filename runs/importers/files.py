"""Imports a file record by record, for both the command and uploads."""

import math
import re
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import PurePath
from typing import IO, Any, Literal
from uuid import UUID

from runs.actions.audit import audit
from runs.importers.format import Format
from runs.importers.records import Record, is_message, read_records
from runs.importers.registry import detect_format, known_formats
from runs.models import Caller
from runs.protocol.errors import Invalid, Refused
from runs.protocol.limits import JSON_DEPTH
from runs.protocol.parts import ARGUMENT_KEYS
from runs.protocol.strict_json import Json, check_json, storable
from runs.protocol.values import wrong
from runs.search.index import index_now

SUFFIXES = (".json", ".jsonl", ".ndjson", ".traj")


@dataclass(frozen=True)
class Outcome:
    status: Literal["imported", "skipped", "failed"]
    run_id: UUID | None = None
    problem: str = ""  # Why it failed or, for an imported run, which optional fields could not be read.


def import_file(
    raw: IO[bytes], name: str, format: Format | None = None, *, by: Caller, start: int = 0
) -> Generator[Outcome, None, None]:
    """Yield the outcome of each record from number `start` on. With no `format`, each is detected."""
    counts: Counter[str] = Counter()
    try:
        for outcome in _import_records(islice(read_records(raw), start, None), name, format, by):
            counts[outcome.status] += 1
            yield outcome
    finally:
        if counts["imported"]:
            audit("runs.imported", name, by=by, counts=dict(counts))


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
            is_unknown |= not (record.problem or isinstance(record.value, dict | list))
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
    value, warnings = _as_record(record.value)
    format = format or detect_format(value)
    origin: Json = {"format": format.name, "file": PurePath(name).name, "line": record.line}
    run = format.store(value, origin | ({"warnings": warnings} if warnings else {}), by)
    if run is None:
        return Outcome("skipped")
    for each in (run, *run.descendants.all()):
        index_now(each)
    return Outcome("imported", run.pk, _warning(run.metadata, origin, name))


def _warning(metadata: Json | None, origin: Json, name: str) -> str:
    stored = (metadata or {}).get("import")
    # A run from a `trajectories` file keeps the origin of its first import.
    if not isinstance(stored, dict) or stored.get("format") != origin["format"] or not stored.get("warnings"):
        return ""
    first, *more = stored["warnings"]
    others = f" (and {len(more):,} more)" if more else ""
    return storable(f"{name}:{origin['line']}: imported without {first}{others}")


def _as_record(value: Any) -> tuple[Json, list[str]]:
    if is_message(value):
        raise Invalid('this is one message, not a conversation; put messages in {"messages": [...]}')
    conversation = {"messages": value} if isinstance(value, list) else value
    if not isinstance(conversation, dict):
        raise wrong(value, "an object", "")
    warnings: list[str] = []
    try:
        check_json(conversation, "")
    except Invalid:
        _clear_nan(conversation, "", warnings)
        check_json(conversation, "")
    return conversation, warnings


def _clear_nan(value: Any, where: str, warnings: list[str], depth: int = 0) -> None:
    """Python and pandas write NaN for a missing value. A call's arguments are never changed."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        at = f"{where}[{key}]" if isinstance(key, int) else f"{where}.{key}".removeprefix(".")
        if isinstance(item, float) and not math.isfinite(item):
            value[key] = None
            warnings.append(f"{at[:120]}: NaN and infinity are not JSON")
        elif isinstance(item, dict | list) and depth < JSON_DEPTH and not (depth and key in ARGUMENT_KEYS):
            _clear_nan(item, at, warnings, depth + 1)
