"""From the text of server-sent events to the SDK's event types.

The SDK rejects much that real servers send, so old names, chunks, nulls and unknown events are handled first.
"""

import json
from collections.abc import Iterator
from typing import Any

from ag_ui.core import BaseEvent, Event, EventType
from pydantic import TypeAdapter, ValidationError

from runs.agui.chat import CHAT_ROLES
from runs.agui.remote.errors import RemoteFailure
from runs.protocol import strict_json
from runs.protocol.errors import Invalid
from runs.protocol.paths import format_path
from runs.protocol.strict_json import Json

_EVENT: TypeAdapter[BaseEvent] = TypeAdapter(Event)
_READ = {kind.value for kind in EventType} - {"RAW", "REASONING_START", "REASONING_END"}
_OLDER_NAMES = {
    f"THINKING_TEXT_MESSAGE_{end}": f"REASONING_MESSAGE_{end}" for end in ("START", "CONTENT", "END")
}
_ROLES = (*CHAT_ROLES, "reasoning", "activity")
_PATCH_OPS = ("add", "remove", "replace", "move", "copy", "test")
# For each kind of chunk: the field that identifies what it is part of, and the event that carries its delta.
_CHUNKS = {
    "TEXT_MESSAGE": ("messageId", "TEXT_MESSAGE_CONTENT"),
    "REASONING_MESSAGE": ("messageId", "REASONING_MESSAGE_CONTENT"),
    "TOOL_CALL": ("toolCallId", "TOOL_CALL_ARGS"),
}


class EventReader:
    """Reads one stream. Whatever it is given, it returns events or raises `RemoteFailure`."""

    def __init__(self) -> None:
        self._count = 0
        self._thought = ""
        self._chunked: tuple[str, Any] | None = None

    def read(self, data: str) -> list[BaseEvent]:
        if data.strip() in ("", "[DONE]"):
            return []
        self._count += 1
        wire = self._decode(data)
        kind = _OLDER_NAMES.get(wire["type"], wire["type"])
        if kind not in _READ:
            return []
        if kind != wire["type"]:
            if kind.endswith("START") or not self._thought:
                self._thought = f"thinking-{self._count}"
            wire["messageId"] = wire.get("messageId") or self._thought
        return [self._validate(each) for each in self._expand(_normalize(wire | {"type": kind}))]

    def _decode(self, data: str) -> Json:
        try:
            wire = json.loads(data)
            if not isinstance(wire, dict) or not isinstance(wire.get("type"), str):
                raise RemoteFailure(f"The agent's event {self._count} has no type: {data[:100]!r}")
            if wire["type"] != "CUSTOM":
                wire.pop("rawEvent", None)
            if wire["type"] in _READ:
                strict_json.check_json(wire, "")
        except (ValueError, RecursionError, Invalid) as error:
            cause = f"The agent's event {self._count} is malformed JSON ({error}): {data[:100]!r}"
            raise RemoteFailure(cause) from None
        return wire

    def _expand(self, wire: Json) -> Iterator[Json]:
        family = wire["type"].removesuffix("_CHUNK")
        if family not in _CHUNKS:
            if wire["type"].endswith(("_START", "_RESULT", "_FINISHED")):
                yield from self._end_chunks()
            yield wire
            return
        key, content = _CHUNKS[family]
        continues = self._chunked is not None and self._chunked[0] == family
        if self._chunked is None or not continues or wire.get(key) not in (None, self._chunked[1]):
            yield from self._end_chunks()
            self._chunked = (family, wire.get(key))
            yield _normalize(wire | {"type": f"{family}_START"})
        yield {"type": content, key: self._chunked[1], "delta": wire.get("delta") or ""}

    def _end_chunks(self) -> Iterator[Json]:
        if self._chunked:
            (family, identity), self._chunked = self._chunked, None
            yield {"type": f"{family}_END", _CHUNKS[family][0]: identity}

    def _validate(self, wire: Json) -> BaseEvent:
        try:
            return _EVENT.validate_python(wire)
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{format_path(first['loc'][1:])}: {first['msg']}"
            raise RemoteFailure(
                f"The agent's event {self._count} ({wire['type']}) is not valid. {problem}"
            ) from None


def _normalize(wire: Json) -> Json:
    """Fill in null or missing fields, and drop list items from later protocol versions."""
    match wire["type"]:
        case "TEXT_MESSAGE_CONTENT" | "REASONING_MESSAGE_CONTENT" | "TOOL_CALL_ARGS":
            return _filled(wire, "delta")
        case "REASONING_MESSAGE_START":
            return wire | {"role": "reasoning"}
        case "TOOL_CALL_RESULT":
            return _filled(wire, "content")
        case "RUN_STARTED" | "RUN_FINISHED":
            return _filled(wire | {"input": None}, "threadId", "runId")
        case "RUN_ERROR":
            return _filled(wire, "message")
        case "CUSTOM":
            return {"value": None} | wire
        case "STATE_DELTA" | "ACTIVITY_DELTA":
            return _known_items(wire, "delta" if wire["type"] == "STATE_DELTA" else "patch", "op", _PATCH_OPS)
        case "MESSAGES_SNAPSHOT" if isinstance(wire.get("messages"), list):
            messages = [
                _filled(each, "content") if isinstance(each, dict) else each for each in wire["messages"]
            ]
            return _known_items(wire | {"messages": messages}, "messages", "role", _ROLES)
    return wire


def _filled(wire: Json, *keys: str) -> Json:
    return wire | {key: "" for key in keys if wire.get(key) is None}


def _known_items(wire: Json, key: str, tag: str, known: tuple[str, ...]) -> Json:
    if not isinstance(wire.get(key), list):
        return wire
    return wire | {key: [item for item in wire[key] if not isinstance(item, dict) or item.get(tag) in known]}
