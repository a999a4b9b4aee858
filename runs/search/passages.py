"""The searchable text of each part of a run."""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from runs.models import Block, HitlRequest, Invocation, Message
from runs.models.fulltext import break_words
from runs.models.masking import unmasked
from runs.models.search import NewPassage
from runs.protocol import strict_json
from runs.protocol.transcript import TEXT_KEYS, lacks_shared

PASSAGE_CHARACTERS = 8_000
PART_CHARACTERS = 1_000_000
# Bookkeeping fields, which would match every run.
UNSEARCHED = {"status", "call_id", "tool_use_id", "is_error", "is_context", "source", "image", "truncated"}
UNSEARCHED |= {"duration_ms", "traceback_url", "progress", "display_name", "role", "tool_call_id", "weight"}
CAPTIONS = {
    "text": "Reply",
    "tool_use": "Call",
    "tool_result": "Result",
    "assistant": "Reply",
    "tool": "Result",
}


class Stored(NamedTuple):
    """A text as it stands, unmasked, under a key of a message's body."""

    message_index: int
    key: str
    text: str


class Part(NamedTuple):
    key: str
    caption: str
    text: str
    block_id: str = ""
    tools: tuple[str, ...] = ()
    stored: Stored | None = None


def run_parts(run: Invocation) -> list[Part]:
    return [
        Part("input", "Input", flatten(run.input)),
        Part("output", "Output", flatten(run.output)),
        Part("error", "Error", flatten(run.error)),
    ]


def block_part(block: Block) -> Part:
    role = block.actor.get("role") if block.actor else None
    speaker = role if block.kind == "text" and role in ("user", "system", "environment") else block.kind
    name = block.data.get("name") if block.kind == "tool_use" else None
    # A system prompt is the same in all of an agent's runs, so indexing it would match them all.
    text = "" if speaker == "system" else _content(block.data)
    tools = (name,) if isinstance(name, str) else ()
    return Part(f"block {block.block_id}", _caption(speaker), text, block.block_id, tools, _stored(block))


def _stored(block: Block) -> Stored | None:
    if block.message_index is None or block.kind not in TEXT_KEYS:
        return None
    with unmasked():
        snapshot, text = block.snapshot, block.data["content"]
    is_shared = text and lacks_shared(block.kind, snapshot)
    return Stored(block.message_index, TEXT_KEYS[block.kind], text) if is_shared else None


def message_part(message: Message) -> Part:
    calls = message.body.get("tool_calls")
    called = (
        [call.get("function") for call in calls if isinstance(call, dict)] if isinstance(calls, list) else []
    )
    tools = tuple(str(each["name"]) for each in called if isinstance(each, dict) and "name" in each)
    text = "" if message.role in ("system", "developer") else _content(message.body | {"tool_calls": called})
    return Part(f"message {message.index}", _caption(message.role), text, tools=tools)


def request_part(hitl_request: HitlRequest) -> Part:
    edited = [hitl_request.arguments] if hitl_request.edited else []
    values = [hitl_request.original_arguments, *edited, hitl_request.value, list(hitl_request.data.values())]
    text = flatten([hitl_request.tool_name, *values, hitl_request.reason, hitl_request.result])
    caption = f"Request, {hitl_request.outcome}"
    return Part(f"request {hitl_request.pk}", caption, text, hitl_request.block_id, (hitl_request.tool_name,))


def passages_of(part: Part) -> Iterator[NewPassage]:
    """A passage refers to its message unless masking, decoding or breaking words has changed its text."""
    for start, text in _split(part.text):
        span = None
        if part.stored and part.stored.text.startswith(text, start):
            span = [part.stored.message_index, part.stored.key, start, start + len(text)]
        yield NewPassage(part.key, part.block_id, part.caption, text, span)


def _split(text: str) -> Iterator[tuple[int, str]]:
    """Pieces that end between words, and overlap so that a short phrase is whole in one of them."""
    text, start = strict_json.storable(text[:PART_CHARACTERS]), 0
    while len(text) - start > PASSAGE_CHARACTERS:
        limit = start + PASSAGE_CHARACTERS
        end = max(text.rfind(" ", limit - 500, limit), 0) or limit
        yield start, break_words(text[start:end])
        start = max(text.find(" ", end - 200, end), 0) or end - 200
    if text[start:].strip():
        yield start, break_words(text[start:])


def flatten(value: Any, may_hold_json: bool = True) -> str:
    """A value as plain text. JSON inside a string is decoded first, since its escapes would join words."""
    if isinstance(value, dict):
        return ", ".join(f"{key}: {flatten(item, may_hold_json)}" for key, item in value.items())
    if isinstance(value, list):
        return " · ".join(filter(None, (flatten(item, may_hold_json) for item in value)))
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value)
    if may_hold_json and value.startswith(("{", "[")) and "\\" in value:
        with suppress(ValueError, RecursionError):
            return flatten(json.loads(value), False)
    return "" if value.startswith("data:") and ";base64," in value[:100] else strict_json.storable(value)


def _content(data: strict_json.Json) -> str:
    return flatten([value for key, value in data.items() if key not in UNSEARCHED])


def _caption(kind: str) -> str:
    return CAPTIONS.get(kind) or kind.replace("_", " ").capitalize()
