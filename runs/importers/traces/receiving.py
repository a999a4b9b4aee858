"""Stores a batch of spans. Once this has committed, the batch may be acknowledged."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone

from runs.importers.traces.conventions import read_span
from runs.importers.traces.dialogue import as_ranges
from runs.importers.traces.otlp import Batch
from runs.importers.traces.spans import Kind, Reading, Span
from runs.models import Caller, Trace, TracePart, TraceSpan, fast_sql
from runs.protocol import limits, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

OWN_SCOPE = "sayso"  # The instrumentation scope of the spans that Sayso itself exports.
# A trace with no model or tool span may still get one, which needs the others to find its ancestors.
HELD_FOR = timedelta(minutes=15)
TRACES_AT_A_TIME = 200  # In one transaction, so that a large batch does not hold up an answer.

_BLANK = Span("")


@dataclass
class Receipt:
    """The traces of a batch that have a model or tool span, and those of them that it added to."""

    traces: list[Trace] = field(default_factory=list)
    changed: list[Trace] = field(default_factory=list)
    rejections: list[str] = field(default_factory=list)


@dataclass
class _Arrival:
    """One trace's spans in a batch. Their parts are named by digest until the trace gives them numbers."""

    spans: dict[str, tuple[Span, list[str], list[str], str]] = field(default_factory=dict)
    values: dict[str, Any] = field(default_factory=dict)

    def add(self, reading: Reading) -> None:
        given, reply = list(map(self._keep, reading.given)), list(map(self._keep, reading.reply))
        tools = self._keep(reading.tools) if reading.tools else ""
        self.spans.setdefault(reading.span.id, (reading.span, given, reply, tools))

    def _keep(self, value: Any) -> str:
        digest = hashlib.blake2b(strict_json.dumps(value).encode(), digest_size=16).hexdigest()
        self.values.setdefault(digest, value)
        return digest


def store_batch(batch: Batch, *, by: Caller, build_at: datetime, origin: Json | None = None) -> Receipt:
    """A span that is stored already is ignored. At `build_at`, the sweep builds what nobody else has."""
    receipt = Receipt(rejections=list(batch.rejections))
    arrivals: dict[str, _Arrival] = defaultdict(_Arrival)
    for raw in batch.spans:
        if raw.scope != OWN_SCOPE:
            try:
                reading = read_span(raw)
            except Invalid as error:
                receipt.rejections.append(f"span {raw.id}: {error}")
            else:
                arrivals[raw.trace_id].add(reading)
    ids = sorted(arrivals)  # Every batch locks its traces in this order.
    for first in range(0, len(ids), TRACES_AT_A_TIME):
        some = ids[first : first + TRACES_AT_A_TIME]
        with transaction.atomic():
            traces = _lock_traces(some, by, origin)
            for trace in traces:
                is_changed = _store_spans(trace, arrivals[trace.trace_id], receipt.rejections)
                if is_changed:
                    trace.received_at = timezone.now()
                    trace.due_at = build_at if trace.steps else trace.received_at + HELD_FOR
                if trace.steps:
                    receipt.traces.append(trace)
                    receipt.changed += [trace] if is_changed else []
            fast_sql.update(traces, ("steps", "other_spans", "received_at", "due_at"))
    return receipt


def _lock_traces(ids: list[str], by: Caller, origin: Json | None) -> list[Trace]:
    owner: Json = {"project": by.project, "token_name": by.token_name}
    sender: Json = {"started_by_id": by.starter_id, "started_by_name": by.name, "origin": origin}
    wanted = Trace.objects.filter(**owner, trace_id__in=ids).defer("layout").order_by("trace_id")
    while True:
        Trace.objects.bulk_create(
            (Trace(**owner, **sender, trace_id=id) for id in ids), ignore_conflicts=True
        )
        # One is missing if it was discarded between the two queries.
        if len(traces := list(wanted.select_for_update(no_key=True))) == len(ids):
            return traces


def _store_spans(trace: Trace, arrival: _Arrival, rejections: list[str]) -> bool:
    """Add the spans that a locked trace lacks, and return whether there were any."""
    known = set(trace.spans.values_list("span_id", flat=True)) if trace.steps or trace.other_spans else set()
    numbers = dict(trace.parts.values_list("digest", "number")) if trace.steps and arrival.values else {}
    parts: list[TracePart] = []

    def number_of(digest: str) -> int:
        if digest not in numbers:
            numbers[digest] = len(numbers)
            parts.append(
                TracePart(trace=trace, number=numbers[digest], digest=digest, value=arrival.values[digest])
            )
        return numbers[digest]

    rows = []
    for span, given, reply, tools in arrival.spans.values():
        if span.id in known:
            continue
        counter = "steps" if span.kind in (Kind.MODEL, Kind.TOOL) else "other_spans"
        most = limits.STEPS_PER_TRACE if counter == "steps" else limits.OTHER_SPANS_PER_TRACE
        if getattr(trace, counter) >= most:
            which = "model and tool" if counter == "steps" else "other"
            rejections.append(f"the trace {trace.trace_id} has reached its limit of {most:,} {which} spans")
            continue
        setattr(trace, counter, getattr(trace, counter) + 1)
        span.given, span.reply = as_ranges(map(number_of, given)), list(map(number_of, reply))
        span.tools = number_of(tools) if tools else None
        filled = {
            f.name: value for f in fields(span) if (value := getattr(span, f.name)) != getattr(_BLANK, f.name)
        }
        rows.append(TraceSpan(trace=trace, span_id=span.id, data=filled))
    fast_sql.insert(parts)
    fast_sql.insert(rows)
    return bool(rows)
