"""Reads a span by the convention that it follows."""

import time

from runs.importers.traces import genai, openinference, vercel
from runs.importers.traces.otlp import RawSpan
from runs.importers.traces.spans import Kind, Reading, Span
from runs.protocol import limits, strict_json
from runs.protocol.gaps import Gap
from runs.protocol.values import as_name, as_text, first_of

SESSION_KEYS = ("gen_ai.conversation.id", "session.id", "ai.telemetry.metadata.sessionId")
ERROR_CHARACTERS = 20_000


def read_span(raw: RawSpan) -> Reading:
    """Raises `Invalid` for attributes that cannot be stored."""
    start = (raw.start or raw.end or time.time_ns()) // 1000
    service = as_name(raw.resource.get("service.name"))
    span = Span(
        raw.id,
        parent=raw.parent,
        is_root=not raw.parent or raw.has_remote_parent,
        start=start,
        end=max(start, raw.end // 1000),
        session=as_name(first_of(raw.attributes, *SESSION_KEYS)),
        error=_error_of(raw)[:ERROR_CHARACTERS],
    )
    reading = Reading(span)
    if raw.dropped_attributes:
        reading.note(Gap.CUT_SHORT)
    if vercel.OPERATION in raw.attributes:
        vercel.read(raw, reading)
    elif openinference.recognises(raw.attributes):
        openinference.read(raw, reading)
    else:
        genai.read(raw, reading)
    strict_json.check_json([reading.given, reading.reply, reading.tools], "attributes")
    if span.kind != Kind.OTHER:
        span.scope, span.service = raw.scope, "" if service.startswith("unknown_service") else service
    elif not span.is_root:
        span.agent = span.error = span.gap = ""
    for name in ("name", "agent", "service", "scope", "finish_reason"):
        setattr(span, name, strict_json.storable(getattr(span, name)[: limits.NAME_LENGTH]))
    return reading


def _error_of(raw: RawSpan) -> str:
    kind = as_name(raw.attributes.get("error.type"))
    if raw.error is None and not kind:
        return ""
    exception = next((details for name, details in reversed(raw.events) if name == "exception"), {})
    described = ": ".join(
        filter(None, (as_text(exception.get(f"exception.{k}")) for k in ("type", "message")))
    )
    return raw.error or described or kind or "The span reports an error, and no cause."
