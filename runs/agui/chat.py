"""Converts between AG-UI messages and the OpenAI chat form that Sayso stores."""

import json
from typing import Any

from pydantic import BaseModel

from runs.conversation.values import json_text
from runs.protocol import strict_json
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

CHAT_ROLES = ("system", "developer", "user", "assistant", "tool")


def as_json(message: BaseModel) -> Json:
    """Dump a message. The SDK keeps undeclared fields unchecked, so only an assistant keeps calls."""
    fields = message.model_dump(by_alias=True)
    if fields["role"] != "assistant":
        fields.pop("toolCalls", None)
    return fields


def parts_text(content: Any) -> str:
    """The text of a string, or of a list of parts in either form."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content if part.get("type") == "text")
    return content or ""


def parsed_arguments(call: Json) -> Json | None:
    """A tool call's arguments, unless they are not a JSON object."""
    try:
        arguments = json.loads(call["function"]["arguments"] or "{}")
        strict_json.check_json(arguments, "arguments")
    except (ValueError, RecursionError, Invalid):
        return None
    return arguments if isinstance(arguments, dict) else None


def arguments_or_text(call: Json) -> Json | str:
    """A tool call's arguments: parsed if they are a JSON object, and otherwise as written."""
    arguments = parsed_arguments(call)
    return call["function"]["arguments"] if arguments is None else arguments


def to_chat(message: Json) -> Json:
    """An AG-UI message with one of `CHAT_ROLES`. Of its media, only a user's images are kept."""
    role, content = message["role"], message.get("content")
    if role == "tool":
        text = parts_text(content) or message.get("error", "")
        return {"role": role, "tool_call_id": message["toolCallId"], "content": text}
    if calls := message.get("toolCalls"):
        return {"role": role, "content": content or None, "tool_calls": [_plain_call(call) for call in calls]}
    if isinstance(content, list) and any(map(_image_url, content)):
        parts = [part for part in content if _image_url(part) or part["type"] == "text"]
        return {"role": role, "content": [_part_to_chat(part) for part in parts]}
    return {"role": role, "content": parts_text(content)}


def from_chat(body: Json, message_id: str) -> Json:
    message = {"id": message_id, "role": body["role"], "content": parts_text(body.get("content"))}
    if body["role"] == "user" and isinstance(body.get("content"), list):
        message["content"] = [_part_from_chat(part) for part in body["content"]]
    if body["role"] == "tool":
        message["toolCallId"] = body.get("tool_call_id", "")
    if calls := body.get("tool_calls"):
        message["toolCalls"] = [_plain_call(call) for call in calls]
    return message


def _part_to_chat(part: Json) -> Json:
    url = _image_url(part)
    return {"type": "image_url", "image_url": {"url": url}} if url else {"type": "text", "text": part["text"]}


def _part_from_chat(part: Json) -> Json:
    match part:
        case {"type": "image_url", "image_url": {"url": str(url)}}:
            return {"type": "image", "source": {"type": "url", "value": url}}
    return {"type": "text", "text": parts_text([part])}


def _plain_call(call: Json) -> Json:
    function = call.get("function", {})
    function = {"name": function.get("name", ""), "arguments": json_text(function.get("arguments", ""))}
    return {"id": call.get("id", ""), "type": "function", "function": function}


def _image_url(part: Json) -> str | None:
    match part:
        case {"type": "image", "source": {"type": "url", "value": url}}:
            return url
        case {"type": "image", "source": {"type": "data", "value": data, "mimeType": media}}:
            return f"data:{media};base64,{data}"
    return None
