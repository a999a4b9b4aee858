"""Reads the runs out of a log's lines, and out of a record that holds several."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from runs.importers.format import Format
from runs.importers.records import CUT_SHORT, Record
from runs.importers.registry import find_format, formats
from runs.protocol.errors import Invalid, Refused, TooLarge
from runs.protocol.strict_json import Json, check_json
from runs.protocol.trajectory import Trajectory

LINES_BEFORE_A_LOG = 50  # How many unknown lines may stand before the first that tells the format.
PROBLEMS_KEPT = 100


@dataclass(frozen=True)
class ReadRun:
    """A record's value once it has been read. With no `trajectory`, the log holds no conversation."""

    format: str
    trajectory: Trajectory | None
    origin: Json = field(default_factory=dict)
    note: str = ""


@dataclass(frozen=True)
class Detected(Record):
    """A record that is one run, so that its format is not looked for twice."""

    format: Format | None = None


def gather(records: Iterable[Record], format: Format | None) -> Iterator[Record]:
    """With no `format`, each record's is detected. Broken and unknown records pass through unchanged."""
    logs = [each for each in ([format] if format else formats().values()) if each.log]
    reading: _Reading | None = None
    unknown: list[Record] = []
    for record in records:
        line = record.value if isinstance(record.value, dict) else {}
        found = next((each for each in logs if each.log and each.log.recognises(line)), None)
        if format and format.log and not format.read_runs:
            found = format
        if found and (reading is None or reading.format is not found):
            yield from reading.finish() if reading else ()
            reading = _Reading(found, (unknown or [record])[0].line)
            for earlier in unknown:
                reading.take(earlier)
            unknown = []
        # A log's own lines have a `type`, and may hold anything else.
        is_line = found or (reading and "type" in line)
        whole = None if is_line or not line else format or find_format(line)
        if reading and not whole and not isinstance(record.value, list):
            reading.take(record)
        elif whole or isinstance(record.value, list) or len(unknown) == LINES_BEFORE_A_LOG:
            yield from unknown
            unknown = []
            yield from _read_runs(record, whole) if whole else [record]
        else:
            unknown.append(record)
    yield from unknown
    yield from reading.finish() if reading else ()


def _read_runs(record: Record, format: Format) -> Iterator[Record]:
    if format.read_runs is None:
        yield Detected(record.line, record.value, format=format)
        return
    try:
        for each in format.read_runs(record.value):
            if isinstance(each, Invalid):
                yield Record(record.line, problem=str(each))
            else:
                yield Record(record.line, ReadRun(format.name, each))
    except Refused as error:
        yield Record(record.line, problem=str(error))


class _Reading:
    """A log whose lines are being read."""

    def __init__(self, format: Format, line: int) -> None:
        assert format.log
        self.format, self.line, self.log = format, line, format.log()
        self.problems: list[Record] = []
        self.last_line, self.is_full = line, False

    def take(self, record: Record) -> None:
        self.last_line = record.line
        if self.problems and not self.log.has_gap:  # Only now is it known not to be a half-written last line.
            self.log.note_gap()
        if self.is_full:
            return
        try:
            if record.problem or not isinstance(record.value, dict):
                raise Invalid(record.problem or "this is not a line of the log")
            check_json(record.value, "")
            self.log.read(record.value)
        except (Invalid, TooLarge) as error:
            self.problems.append(Record(record.line, problem=str(error)))
            self.is_full = isinstance(error, TooLarge)
            if len(self.problems) == PROBLEMS_KEPT:
                cause = f"{PROBLEMS_KEPT} lines of the log are broken, so the rest is not read"
                self.problems.append(Record(record.line, problem=cause))
                self.is_full = True

    def finish(self) -> Iterator[Record]:
        note, last = "", self.problems[-1] if self.problems else None
        if last and last.line == self.last_line and last.problem == CUT_SHORT:
            note = f"line {self.problems.pop().line} is half written. Import the log again when it has grown"
        yield from self.problems
        origin: Json = {"skipped_lines": dict(self.log.skipped)} if self.log.skipped else {}
        if self.problems:
            self.log.note_gap()
            origin["unread_lines"] = [each.line for each in self.problems]
        if count := self.log.skipped.total():
            kinds = ", ".join(kind for kind, _ in self.log.skipped.most_common(3))
            skipped = f"skipped {count:,} bookkeeping line{'s' * (count != 1)} ({kinds})"
            note = f"{skipped}; {note}" if note else skipped
        is_empty = True
        try:
            for each in self.log.trajectories():
                if isinstance(each, Invalid):
                    yield Record(self.line, problem=str(each))
                else:
                    yield Record(self.line, ReadRun(self.format.name, each, origin, note))
                    note = ""
                is_empty = False
        except Refused as error:
            yield Record(self.line, problem=str(error))
            return
        if is_empty and not self.problems:
            yield Record(self.line, ReadRun(self.format.name, None, note="the log holds no conversation"))
