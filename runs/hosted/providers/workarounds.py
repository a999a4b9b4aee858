"""Adapts a request to what a server accepts. Stored messages are never changed.

Some servers require changes that others reject, so each `Workaround` is learnt from a rejected request.
"""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

from runs.hosted.providers.draft import is_object
from runs.hosted.providers.types import ModelSettings
from runs.protocol.strict_json import Json

# Inserted between a tool result and a user message, for servers that reject that order.
ACKNOWLEDGEMENT = {"role": "assistant", "content": "Noted."}
_TOOL_OPTIONS = ("parallel_tool_calls", "tool_choice", "max_tool_calls")


class Workaround(Enum):
    NO_USAGE = auto()  # The server rejects `stream_options`.
    RESPONSES_API = auto()  # OpenAI's recent models take tools together with reasoning only there.
    EMPTY_REASONING = auto()  # DeepSeek wants `reasoning_content` on turns that had none.
    NO_USER_AFTER_TOOL = auto()  # Mistral wants an assistant's message between the two.


# By address and model. A process that has restarted learns them again, from one refused request each.
learnt: dict[tuple[str, str], set[Workaround]] = defaultdict(set)


@dataclass(frozen=True)
class Request:
    settings: ModelSettings
    messages: list[Json]


def prepare(
    settings: ModelSettings, messages: list[Json], tools: list[Json], needed: set[Workaround]
) -> Request:
    api = settings.api or ("responses" if Workaround.RESPONSES_API in needed else "chat")
    sampling, messages = usable_options(settings.sampling, tools), with_valid_calls(messages, tools)
    if Workaround.NO_USAGE in needed:
        sampling = {"stream_options": None} | sampling
    if Workaround.NO_USER_AFTER_TOOL in needed:
        messages = with_acknowledgements(messages)
    if Workaround.EMPTY_REASONING in needed:
        messages = [
            {"reasoning_content": ""} | each if each["role"] == "assistant" else each for each in messages
        ]
    return Request(replace(settings, api=api, sampling=sampling), messages)


def workaround_for(error_text: str) -> Workaround | None:
    """The workaround that a server's error message calls for."""

    def mentions(*words: str) -> bool:
        return all(word in error_text.lower() for word in words)

    if mentions("stream_options"):
        return Workaround.NO_USAGE
    if mentions("reasoning_content", "passed back") or mentions("reasoning_content", "missing"):
        return Workaround.EMPTY_REASONING
    if mentions("v1/responses") or mentions("tools", "reasoning"):
        return Workaround.RESPONSES_API
    if mentions("role", "user", "after", "tool"):
        return Workaround.NO_USER_AFTER_TOOL
    return None


def with_valid_calls(messages: list[Json], tools: list[Json]) -> list[Json]:
    """Servers refuse a whole history over one call with a malformed name or broken arguments."""
    offered = {tool["function"]["name"] for tool in tools}

    def valid(call: Json) -> Json:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        if name not in offered:
            name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)[:64] or "unnamed"
        return call | {"function": {"name": name, "arguments": arguments if is_object(arguments) else "{}"}}

    return [
        each | {"tool_calls": list(map(valid, each["tool_calls"]))} if each.get("tool_calls") else each
        for each in messages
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
