"""OTLP bodies in a file. A trace may be spread over many of them, so its run is built after the last."""

import gzip
import io
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import IO, Any

from django.utils import timezone

from runs.importers.format import Format
from runs.importers.records import RECORD_CHARACTERS, Record
from runs.importers.traces import otlp
from runs.importers.traces.building import QUIET_FOR, build
from runs.importers.traces.receiving import store_batch
from runs.models import Caller, Invocation, Trace
from runs.models.access import PEOPLE
from runs.protocol.errors import Invalid, Refused

FORMAT = Format("otlp", lambda record: "resourceSpans" in record)

OTHER_SIGNALS = ("resourceLogs", "resourceMetrics")
HEAD_BYTES = 1024
LENGTH_BYTES = 4  # The collector's file exporter writes each protobuf body after its length.
NO_STEPS = "the file has no model or tool span, in the GenAI conventions, OpenInference or the AI SDK's form"


@dataclass(frozen=True)
class StoredTrace:
    """A record's value for a trace whose spans are stored."""

    pk: int

    def finish(self) -> tuple[Invocation | None, list[str]]:
        """Its run, or None if that has all its spans already, and any note for the report."""
        trace = Trace.objects.filter(pk=self.pk).defer("layout").first()
        if trace is None or trace.due_at is None:
            return None, []
        notes = [f"the trace {trace.trace_id} was imported before, and has new spans"]
        return build(self.pk, is_final=True), notes if trace.invocation_id else []


def is_protobuf(head: bytes) -> bool:
    """A body starts with the tag 0x0A, which is also a line break. Text never has the tag 0x12 after it."""
    head = head[:HEAD_BYTES]
    if head.startswith(b"\x1f\x8b"):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, HEAD_BYTES)
        except zlib.error:
            return False
    has_length = head[:1] < b"\x09" and head[LENGTH_BYTES : LENGTH_BYTES + 1] == b"\n"
    return (head.startswith(b"\n") or has_length) and b"\x12" in head


def read_protobuf(stream: Any) -> Iterator[Record]:
    """Each body, with its number in place of a line's."""
    if stream.peek(2).startswith(b"\x1f\x8b"):
        stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))  # type: ignore[type-var]
    number = 1
    try:
        for body in _bodies(stream):
            yield Record(number, otlp.read_protobuf(body))
            number += 1
    except (Refused, OSError, EOFError, zlib.error) as error:
        yield Record(number, problem=str(error))


def _bodies(stream: IO[bytes]) -> Iterator[bytes]:
    too_large = Invalid(f"passes {RECORD_CHARACTERS // 2**20} MiB", field="body")
    while start := stream.read(LENGTH_BYTES):
        if start.startswith(b"\n"):  # One body, or several that were joined, which protobuf reads as one.
            if len(body := start + stream.read(RECORD_CHARACTERS)) > RECORD_CHARACTERS:
                raise too_large
        elif (length := int.from_bytes(start)) > RECORD_CHARACTERS:
            raise too_large
        elif len(start) < LENGTH_BYTES or len(body := stream.read(length)) < length:
            raise Invalid("the file ends in the middle of this body")
        yield body


def store_spans(records: Iterable[Record], name: str, *, by: Caller) -> Iterator[Record]:
    """Store the OTLP bodies among `records`. Yields the other records, and then one for each trace."""
    lines: dict[int, int] = {}  # By trace: the line of its first model or tool span.
    first_body = None
    for record in records:
        value = record.value
        keys = value.keys() if isinstance(value, dict) else ()
        if not (
            isinstance(value, otlp.Batch) or any(key in keys for key in ("resourceSpans", *OTHER_SIGNALS))
        ):
            yield record
            continue
        by.require(PEOPLE, "import runs")
        first_body = first_body or record.line
        origin = {"format": FORMAT.name, "file": PurePath(name).name, "line": record.line}
        try:
            batch = value if isinstance(value, otlp.Batch) else otlp.read_json(value)
        except Refused as error:
            yield Record(record.line, problem=str(error))
            continue
        # If this process dies, the sweep builds the runs.
        receipt = store_batch(batch, by=by, build_at=timezone.now() + QUIET_FOR, origin=origin)
        for trace in receipt.traces:
            lines.setdefault(trace.pk, record.line)
        if rejections := receipt.rejections:
            more = f" (and {len(rejections) - 1:,} more)" if rejections[1:] else ""
            yield Record(record.line, problem=f"a span was left out: {rejections[0]}{more}")
    if first_body and not lines:
        yield Record(first_body, problem=NO_STEPS)
    for pk, line in lines.items():
        yield Record(line, StoredTrace(pk))
