"""A stored history as servers accept it, in chat form. Stored messages are never changed."""

import re
from collections.abc import Mapping
from typing import Any

from runs.hosted.providers.draft import is_object
from runs.protocol.strict_json import Json

# Stands between a tool's result and a user's message, for servers that refuse that order.
ACKNOWLEDGEMENT = {"role": "assistant", "content": "Noted."}
_TOOL_OPTIONS = ("parallel_tool_calls", "tool_choice", "max_tool_calls")


def with_valid_calls(messages: list[Json], tools: list[Json]) -> list[Json]:
    """Servers refuse a whole history over one call with a malformed name or broken arguments."""
    offered = {tool["function"]["name"] for tool in tools}

    def valid(call: Json) -> Json:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if name not in offered:
            name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "unnamed"
        return call | {"function": {"name": name, "arguments": arguments if is_object(arguments) else "{}"}}

    return [
        message | {"tool_calls": list(map(valid, message["tool_calls"]))}
        if message.get("tool_calls")
        else message
        for message in messages
    ]


def with_acknowledgements(messages: list[Json]) -> list[Json]:
    spaced: list[Json] = []
    for message in messages:
        if spaced and spaced[-1]["role"] == "tool" and message["role"] not in ("tool", "assistant"):
            spaced.append(ACKNOWLEDGEMENT)
        spaced.append(message)
    return spaced


def usable_options(sampling: Mapping[str, Any], tools: list[Json]) -> Json:
    """OpenAI refuses options about tools in a request that has none."""
    has_tools = bool(tools or sampling.get("tools"))
    return {key: value for key, value in sampling.items() if has_tools or key not in _TOOL_OPTIONS}
