"""Items of OpenAI's Responses API: a bare list, or a request's `input` with a response's `output`."""

from typing import Any

from runs.importers.chat import Conversation, join_replies
from runs.importers.format import Format, storing
from runs.importers.logs.log import object_in
from runs.importers.responses import add_items
from runs.protocol.parts import is_response_item
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import Trajectory
from runs.protocol.values import others

ITEM_KEYS = ("messages", "items", "input", "output")


def detect(record: Json) -> bool:
    flat = _flattened(record)
    if "messages" in flat:  # Other providers' messages may have the type `message` too.
        return any(item["type"] != "message" for item in _items(flat["messages"]))
    return any(_items(flat.get(key)) for key in ITEM_KEYS)


def read(record: Json) -> Trajectory:
    conversation, flat = Conversation(), _flattened(record)
    conversation.add_system(flat.get("instructions"), "instructions")
    for key in ITEM_KEYS:
        if key == "input" and isinstance(flat.get(key), str):
            conversation.add({"role": "user", "content": flat[key]}, key)
        else:
            add_items(conversation, flat.get(key), key)
    conversation.turns = join_replies(conversation.turns)
    conversation.add_missing_system(flat)
    counts = {"input_tokens": "input_tokens", "output_tokens": "output_tokens"}
    usage = conversation.usage(flat.get("usage"), "usage", **counts)
    error = object_in(flat, "error").get("message")
    return conversation.trajectory(flat, *ITEM_KEYS, "instructions", usage=usage, error=error)


def _flattened(record: Json) -> Json:
    halves = [key for key in ("request", "response") if object_in(record, key)]
    return others(record, *halves) | {
        name: value for key in halves for name, value in others(record[key]).items()
    }


def _items(value: Any) -> list[Json]:
    return [item for item in value if is_response_item(item)] if isinstance(value, list) else []


FORMAT = Format("openai-responses", detect, storing(read))
