"""Checking and reading messages and tools in OpenAI's chat form."""

import json
from typing import Any

from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.protocol.values import decoded

ROLES = ("system", "developer", "user", "assistant", "tool")


def check_message(message: Any, where: str) -> None:
    _expect(message, dict, "an object", where)
    if message.get("role") not in ROLES:
        raise Invalid(f"must be one of {', '.join(ROLES)}", field=f"{where}.role")
    content = message.get("content")
    _expect(content, str | list | None, "a string, a list of parts or null", f"{where}.content")
    for position, part in enumerate(content if isinstance(content, list) else ()):
        _expect(part, dict, "an object", f"{where}.content[{position}]")
        _expect(part.get("text", ""), str, "a string", f"{where}.content[{position}].text")
    if message["role"] == "tool":
        _expect(message.get("tool_call_id"), str, "a string", f"{where}.tool_call_id")
    _expect(message.get("tool_calls"), list | None, "a list or null", f"{where}.tool_calls")
    for position, call in enumerate(message.get("tool_calls") or ()):
        at = f"{where}.tool_calls[{position}]"
        _expect(call, dict, "an object", at)
        _expect(call.get("id"), str, "a string", f"{at}.id")
        _expect(call.get("function"), dict, "an object", f"{at}.function")
        _expect(call["function"].get("name"), str, "a string", f"{at}.function.name")
        _expect(call["function"].get("arguments"), str, "JSON in a string", f"{at}.function.arguments")


def check_tools(tools: list[Json]) -> None:
    for position, tool in enumerate(tools):
        if "function" in tool:
            at = f"tools[{position}].function"
            _expect(tool["function"], dict, "an object", at)
            _expect(tool["function"].get("name"), str, "a string", f"{at}.name")
            _expect(tool["function"].get("parameters"), dict | None, "a JSON Schema", f"{at}.parameters")


def call_ids(message: Json) -> list[str]:
    return [call["id"] for call in message.get("tool_calls") or ()]


def _expect(value: Any, kind: Any, described: str, field: str) -> None:
    if not isinstance(value, kind):
        raise Invalid(f"must be {described}", field=field)


def content_text(content: Any) -> str:
    """A message's content as text. An image or a file is named, never fetched."""
    if not isinstance(content, list):
        return content if isinstance(content, str) else "" if content is None else json.dumps(content)
    return "\n\n".join(map(_part_text, content))


def _part_text(part: Any) -> str:
    if not isinstance(part, dict):
        return str(part)
    if isinstance(part.get("text"), str):
        return part["text"]
    if part.get("type") != "image_url":
        return f"[{part.get('type', 'attachment')}]"
    image = part.get("image_url")
    url = str(image.get("url") if isinstance(image, dict) else image)
    return "[image]" if url.startswith("data:") else f"[image: {url}]"


def arguments_of(call: Json) -> Any:
    """A call's arguments as a value, or as the model wrote them if that is not JSON."""
    return decoded(call["function"].get("arguments"))
