"""Reading chat messages, whose shape varies between agents and imported files."""

import json
from dataclasses import dataclass
from typing import Any

from runs.agui.history import SERVER_CONFIRMATION, is_server_confirmation
from runs.protocol import strict_json
from runs.protocol.chat import content_text
from runs.protocol.errors import Invalid
from runs.protocol.replies import with_whole_replies
from runs.protocol.strict_json import Json

INSTRUCTION_ROLES = ("system", "developer")


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    raw_arguments: Any

    @property
    def arguments(self) -> Json | None:
        """None unless they are a JSON object."""
        return parse_object(self.raw_arguments or {})

    def as_json(self) -> Json:
        raw = self.raw_arguments or {}
        function = {"name": self.name, "arguments": raw if isinstance(raw, str) else strict_json.dumps(raw)}
        return {"id": self.id, "type": "function", "function": function}


def parse_object(value: Any) -> Json | None:
    try:
        if isinstance(value, str):
            value = json.loads(value)
            strict_json.check_json(value, "")
    except (ValueError, RecursionError, Invalid):
        return None
    return value if isinstance(value, dict) else None


def objects_in(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _function(entry: Json) -> Json:
    return entry["function"] if isinstance(entry.get("function"), dict) else entry


def calls_in(message: Json) -> list[Call]:
    calls = [(call.get("id") or "", _function(call)) for call in objects_in(message.get("tool_calls"))]
    return [Call(str(id), str(function.get("name", "")), function.get("arguments")) for id, function in calls]


def calls_in_text(message: Json) -> list[Call]:
    """The calls of a turn that is a JSON object, as react-agent-harness has its models write them."""
    written = parse_object(message_text(message)) or {}
    actions = objects_in(written.get("actions")) or [written | {"tool": written.get("action")}]
    return [Call("", each["tool"], each.get("args")) for each in actions if isinstance(each.get("tool"), str)]


def as_model_saw(messages: list[Json]) -> list[Json]:
    """Without the calls that an Agent Framework server adds to its model's, and without their results.

    Stored runs may hold them. Each repeats the arguments of the call that it asks about. A reply that was
    imported in parts is joined.
    """
    kept: list[Json] = []
    added_ids: list[Any] = []
    for message in with_whole_replies(messages):
        calls = objects_in(message.get("tool_calls"))
        added = [
            stored
            for stored, call in zip(calls, calls_in(message), strict=True)
            if call.name == SERVER_CONFIRMATION and is_server_confirmation(call.as_json())
        ]
        if calls:
            added_ids = [call.get("id") for call in added]
        if added:
            message = message | {"tool_calls": [call for call in calls if call not in added]}
            if not message["tool_calls"] and not message_text(message):
                continue
        if message.get("role") != "tool" or message.get("tool_call_id") not in added_ids:
            kept.append(message)
    return kept


def message_text(message: Json) -> str:
    return content_text(message.get("content") or message.get("refusal"))


def has_media(message: Json) -> bool:
    return any("text" not in part for part in objects_in(message.get("content")))


def assistant_message(text: str, calls: list[Call]) -> Json:
    message: Json = {"role": "assistant", "content": text}
    return message | ({"tool_calls": [call.as_json() for call in calls]} if calls else {})


def schemas_by_name(tools: Any) -> dict[str, Json]:
    functions = [_function(tool) for tool in objects_in(tools)]
    return {
        function["name"]: parse_object(function.get("parameters")) or {}
        for function in functions
        if isinstance(function.get("name"), str)
    }


def same_message(one: Json, other: Json) -> bool:
    """Whether two messages are equal, ignoring call ids, reasoning and the formatting of arguments."""

    def comparable(message: Json) -> list[Any]:
        calls = [[call.name, call.arguments or call.raw_arguments or {}] for call in calls_in(message)]
        media = message["content"] if has_media(message) else None
        return [message.get("role"), message_text(message).strip(), calls, media]

    return strict_json.same(comparable(one), comparable(other))


def shared_length(one: list[Json], other: list[Json]) -> int:
    """The number of messages that two conversations share at their start."""
    same = (same_message(*pair) for pair in zip(one, other, strict=False))
    return next((count for count, is_same in enumerate(same) if not is_same), min(len(one), len(other)))
