"""An export. Rows are made as they are read, and the report is complete after the last one."""

import hashlib
import json
import re
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass

from django.db.models import Count, Exists, OuterRef

from reviews.datasets import trajectories
from reviews.datasets.examples import Examples, Origin
from reviews.datasets.formats import find_format
from reviews.datasets.options import Options
from reviews.datasets.report import Report, Unusable
from reviews.datasets.selection import in_chunks, judged_runs, load_judged, matching_runs
from runs.models import HitlRequest, Invocation, Message, Project, Status
from runs.protocol import strict_json
from runs.protocol.answers import RequestType
from runs.protocol.strict_json import Json

CHUNK_BYTES = 256 * 2**10
RECENT_DECISIONS = 5_000

_CALL_IDS = re.compile(r'"tool_call_id":"[^"]*"|"id":"[^"]*"(?=,"type":"function")')
_SURROGATES = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Row:
    content: str  # A JSON object, without the origin.
    origin: Origin
    has_origin: bool = False

    @property
    def text(self) -> str:
        if not self.has_origin:
            return self.content
        # As a string, like `tools`: a column of one plain type loads everywhere, and trainers ignore it.
        return f'{self.content[:-1]},"origin":{_as_text(_as_text(self.origin.as_json()))}}}'

    @property
    def line(self) -> bytes:
        return f"{self.text}\n".encode()

    @property
    def origin_line(self) -> bytes:
        """The digest finds the row in any file that holds it, whatever its place."""
        digest = hashlib.sha256(self.text.encode()).hexdigest()
        return f"{_as_text({'sha256': digest} | self.origin.as_json())}\n".encode()


class Export:
    """Iterate over it once. `admit` may refuse a row by raising `Unusable`."""

    def __init__(
        self,
        project: Project,
        format: str,
        options: Options,
        *,
        max_runs: int | None = None,
        admit: Callable[[Row], object] = bool,
    ) -> None:
        self.project, self.format, self.options = project, find_format(format), options
        self.max_runs, self.admit = max_runs, admit
        is_filtered = options.as_json().keys() - {"include", "redact", "min_rating"}
        hint = " Or widen the filters." if is_filtered else ""
        self.report = Report(format, self.format.advice + hint)

    def __iter__(self) -> Iterator[Row]:
        # An unnamed database lives in a temporary file, so remembering every row takes no memory.
        with closing(sqlite3.connect("", check_same_thread=False)) as seen:
            seen.execute("CREATE TABLE rows (digest BLOB PRIMARY KEY) WITHOUT ROWID")
            for row in self._training_rows() if self.format.drafts else self._trajectories():
                try:
                    self.admit(row)
                    if self.format.drafts:  # A trajectory holds its run's id, so no two are the same.
                        _refuse_duplicate(row, seen)
                except Unusable as reason:
                    self.report.left_out[str(reason)] += 1
                    continue
                self.report.add(len(row.content), row.origin.source, row.origin.run.agent)
                yield row

    def chunks(self) -> Iterator[bytes]:
        return joined(row.line for row in self)

    def origin_chunks(self) -> Iterator[bytes]:
        """In place of the rows: where each comes from."""
        return joined(row.origin_line for row in self)

    def _runs(self) -> Iterator[list[Invocation]]:
        select = judged_runs if self.format.drafts else matching_runs
        for chunk in in_chunks(select(self.project, self.options)):
            if self.max_runs is not None and self.report.runs >= self.max_runs:
                self.report.is_partial = True
                return
            self.report.runs += len(chunk)
            yield chunk

    def _training_rows(self) -> Iterator[Row]:
        assert self.format.drafts
        for chunk in self._runs():
            real = [run for run in chunk if not run.is_sample or "samples" in self.options.include]
            samples = len(chunk) - len(real)
            self.report.left_out["runs that are the demo's samples (include: samples)"] += samples
            for judged in load_judged(real):
                for draft in self.format.drafts(Examples(judged, self.options, self.report)):
                    try:
                        yield Row(_as_text(draft.write()), draft.origin, self.format.has_origin)
                    except Unusable as reason:
                        self.report.left_out[str(reason)] += 1

    def _trajectories(self) -> Iterator[Row]:
        for chunk in self._runs():
            for run, record in trajectories.records(chunk, self.options):
                yield Row(_in_pieces(record), Origin(f"{record['run']['driver']} runs", run, ()))


def _refuse_duplicate(row: Row, seen: sqlite3.Connection) -> None:
    # Call ids are random, so two rows that differ in nothing else are one.
    digest = hashlib.blake2b(_CALL_IDS.sub("", row.content).encode(), digest_size=16).digest()
    if not seen.execute("INSERT OR IGNORE INTO rows VALUES (?)", [digest]).rowcount:
        raise Unusable("duplicate rows")


def _in_pieces(record: Json) -> str:
    """A trajectory as JSON, encoded a message at a time, since no other thread runs while `json` encodes."""
    dumps = strict_json.dumps
    fields = (
        f"{dumps(name)}:" + (f"[{','.join(map(dumps, value))}]" if isinstance(value, list) else dumps(value))
        for name, value in record.items()
    )
    return f"{{{','.join(fields)}}}"


def _as_text(value: object) -> str:
    """Half a surrogate pair is not text: loaders and tokenizers refuse the whole file for one."""
    return _SURROGATES.sub("\ufffd", json.dumps(value, ensure_ascii=False, separators=(",", ":")))


def joined(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Join small pieces into chunks, since each chunk costs a thread switch or a database row."""
    waiting = bytearray()
    for piece in pieces:
        waiting += piece
        if len(waiting) >= CHUNK_BYTES:
            yield bytes(waiting)
            waiting.clear()
    if waiting:
        yield bytes(waiting)


def agents_without_messages(project: Project) -> dict[str, int]:
    """The agents with recent decisions that yield no rows, and how many each has."""
    answered = project.requests.filter(hitl_type=RequestType.PERMISSION, status=Status.ANSWERED)
    recent = answered.order_by("-resolved_at").values("pk")[:RECENT_DECISIONS]
    has_turns = Exists(Message.objects.filter(invocation=OuterRef("invocation"), role="assistant"))
    silent = HitlRequest.objects.filter(~has_turns, pk__in=recent).values_list("agent")
    return dict(silent.annotate(count=Count("pk")).order_by("-count", "agent")[:50])
