"""OTLP's two encodings: a request's spans as plain values, and the replies.

Protobuf is imported on first use, to keep it off the start-up path.
"""

import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from runs.protocol import limits
from runs.protocol.errors import Invalid, Refused, TooLarge
from runs.protocol.strict_json import Json
from runs.protocol.values import as_name, as_object, as_text, objects_in

PROTOBUF, JSON = "application/x-protobuf", "application/json"

_STATUS_ERROR = 2
_PARENT_IS_REMOTE = 0x200
_RPC_CODES = {401: 16, 403: 7, 404: 5, 413: 8, 429: 8, 500: 13, 503: 14}
_RPC_INVALID_ARGUMENT = 3


class Unsupported(Refused):
    status = 415
    code = "unsupported_media_type"


@dataclass(slots=True)
class RawSpan:
    """A span as it was sent. Ids are in lower-case hex, and times in nanoseconds."""

    trace_id: str
    id: str
    parent: str
    name: str
    start: int
    end: int
    attributes: Json
    resource: Json
    scope: str
    has_remote_parent: bool = False
    dropped_attributes: int = 0
    error: str | None = None  # The status's message, if the status is an error.
    events: list[tuple[str, Json]] = field(default_factory=list)


@dataclass
class Batch:
    spans: list[RawSpan] = field(default_factory=list)
    rejections: list[str] = field(default_factory=list)  # A cause for each span that could not be read.

    def add(self, span: RawSpan) -> None:
        _check_id(span.trace_id, 32, "traceId")
        _check_id(span.id, 16, "spanId")
        span.parent = span.parent if span.parent.strip("0") else ""
        if span.parent:
            _check_id(span.parent, 16, "parentSpanId")
        self.spans.append(span)

    def check_room(self) -> None:
        if len(self.spans) + len(self.rejections) >= limits.SPANS_PER_BATCH:
            raise TooLarge(f"a batch holds at most {limits.SPANS_PER_BATCH:,} spans", field="body")


def _check_id(text: str, digits: int, name: str) -> None:
    if not re.fullmatch(f"[0-9a-f]{{{digits}}}", text) or not text.strip("0"):
        raise Invalid(f"must be {digits} hex digits, and not all zero", field=name)


def read_body(body: bytes, content_type: str, encoding: str) -> Batch:
    if content_type not in (PROTOBUF, JSON):
        raise Unsupported(f"must be {PROTOBUF} or {JSON}", field="Content-Type")
    body = _unzipped(body, encoding.strip().lower())
    if content_type == PROTOBUF:
        return read_protobuf(body)
    try:
        return read_json(json.loads(body or b"{}"))
    except RecursionError:
        raise Invalid(f"nests deeper than {limits.JSON_DEPTH} levels", field="body") from None
    except ValueError as error:
        raise Invalid(f"is not JSON: {error}", field="body") from None


def _unzipped(body: bytes, encoding: str) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding != "gzip":
        raise Unsupported("must be gzip, or be left out", field="Content-Encoding")
    try:
        body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(limits.BODY_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise Invalid(f"cannot be unzipped: {error}", field="body") from None
    if len(body) > limits.BODY_BYTES:
        raise TooLarge(f"is larger than {limits.BODY_BYTES // 2**20} MiB once unzipped", field="body")
    return body


def read_protobuf(body: bytes) -> Batch:
    from google.protobuf.message import DecodeError
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

    try:
        request = ExportTraceServiceRequest.FromString(body)
    except DecodeError:
        raise Invalid("is not OTLP traces in protobuf, or is cut short", field="body") from None
    batch = Batch()
    for group in request.resource_spans:
        resource = _protobuf_attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            for span in scoped.spans:
                batch.check_room()
                try:
                    batch.add(_protobuf_span(span, resource, scoped.scope.name))
                except Invalid as error:
                    batch.rejections.append(str(error))
    return batch


def _protobuf_span(span: Any, resource: Json, scope: str) -> RawSpan:
    return RawSpan(
        trace_id=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        name=span.name,
        start=span.start_time_unix_nano,
        end=span.end_time_unix_nano,
        attributes=_protobuf_attributes(span.attributes),
        resource=resource,
        scope=scope,
        has_remote_parent=bool(span.flags & _PARENT_IS_REMOTE),
        dropped_attributes=span.dropped_attributes_count,
        error=span.status.message if span.status.code == _STATUS_ERROR else None,
        events=[(event.name, _protobuf_attributes(event.attributes)) for event in span.events],
    )


def _protobuf_attributes(pairs: Any) -> Json:
    return {pair.key: _protobuf_value(pair.value) for pair in pairs}


def _protobuf_value(value: Any) -> Any:
    match value.WhichOneof("value"):
        case "array_value":
            return [_protobuf_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return _protobuf_attributes(value.kvlist_value.values)
        case "double_value":
            return value.double_value if math.isfinite(value.double_value) else None
        case "string_value" | "bool_value" | "int_value" as kind:
            return getattr(value, kind)
    return None


def read_json(request: Any) -> Batch:
    """Protobuf's own JSON parser cannot be used, since it takes OTLP's hex ids for base64."""
    batch = Batch()
    for group, at_group in objects_in(as_object(request, "body").get("resourceSpans"), "resourceSpans"):
        resource = _json_attributes(as_object(group.get("resource"), f"{at_group}.resource"), at_group)
        for scoped, at_scope in objects_in(group.get("scopeSpans"), f"{at_group}.scopeSpans"):
            scope = as_name(as_object(scoped.get("scope"), f"{at_scope}.scope").get("name"))
            for span, where in objects_in(scoped.get("spans"), f"{at_scope}.spans"):
                batch.check_room()
                try:
                    batch.add(_json_span(span, resource, scope))
                except Invalid as error:
                    batch.rejections.append(f"{where}: {error}")
    return batch


def _json_span(span: Json, resource: Json, scope: str) -> RawSpan:
    def unsigned(name: str) -> int:
        if not 0 <= (number := _integer(span.get(name) or 0, name)) < 2**64:
            raise Invalid("is out of range", field=name)
        return number

    status = as_object(span.get("status"), "status")
    has_failed = status.get("code") in (_STATUS_ERROR, "STATUS_CODE_ERROR")
    events = objects_in(span.get("events"), "events")
    return RawSpan(
        trace_id=as_name(span.get("traceId")).lower(),
        id=as_name(span.get("spanId")).lower(),
        parent=as_name(span.get("parentSpanId")).lower(),
        name=as_text(span.get("name")),
        start=unsigned("startTimeUnixNano"),
        end=unsigned("endTimeUnixNano"),
        attributes=_json_attributes(span, "span"),
        resource=resource,
        scope=scope,
        has_remote_parent=bool(unsigned("flags") & _PARENT_IS_REMOTE),
        dropped_attributes=unsigned("droppedAttributesCount"),
        error=as_text(status.get("message")) if has_failed else None,
        events=[(as_name(event.get("name")), _json_attributes(event, at)) for event, at in events],
    )


def _integer(value: Any, where: str) -> int:
    try:
        return int(value)
    except (TypeError, ValueError, OverflowError):
        raise Invalid(f"{str(value)[:40]!r} is not a whole number", field=where) from None


def _json_attributes(holder: Json, where: str) -> Json:
    return dict(_json_pairs(holder.get("attributes"), f"{where}.attributes"))


def _json_pairs(pairs: Any, where: str) -> Iterator[tuple[str, Any]]:
    for pair, at in objects_in(pairs, where):
        yield as_text(pair.get("key")), _json_value(as_object(pair.get("value"), f"{at}.value"), at)


def _json_value(value: Json, where: str) -> Any:
    if value.get("stringValue") is not None:
        return as_text(value["stringValue"])
    if value.get("intValue") is not None:
        return _integer(value["intValue"], where)
    if value.get("boolValue") is not None:
        return value["boolValue"] is True
    if isinstance(number := value.get("doubleValue"), int | float):
        return number if isinstance(number, int) or math.isfinite(number) else None
    if value.get("arrayValue") is not None:
        items = objects_in(as_object(value["arrayValue"], where).get("values"), where)
        return [_json_value(item, where) for item, _ in items]
    if value.get("kvlistValue") is not None:
        return dict(_json_pairs(as_object(value["kvlistValue"], where).get("values"), where))
    return None


def reply_type(request_type: str) -> str:
    return PROTOBUF if request_type.partition(";")[0].strip().lower() == PROTOBUF else JSON


def success_body(rejections: list[str], content_type: str) -> bytes:
    """With `rejections` it is a partial success, which an exporter logs and does not send again."""
    cause = "; ".join(list(dict.fromkeys(rejections))[:3])
    if content_type == JSON:
        partial = {"partialSuccess": {"rejectedSpans": str(len(rejections)), "errorMessage": cause}}
        return json.dumps(partial if rejections else {}).encode()
    from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse

    response = ExportTraceServiceResponse()
    if rejections:
        response.partial_success.rejected_spans = len(rejections)
        response.partial_success.error_message = cause
    return response.SerializeToString()


def refusal_body(error: Refused, content_type: str) -> bytes:
    """A `google.rpc.Status`."""
    code = _RPC_CODES.get(error.status, _RPC_INVALID_ARGUMENT)
    if content_type == JSON:
        return json.dumps({"code": code, "message": str(error)}).encode()
    from google.rpc.status_pb2 import Status  # type: ignore[import-untyped]

    return Status(code=code, message=str(error)).SerializeToString()
