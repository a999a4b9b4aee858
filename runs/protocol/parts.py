"""Reads a message's content in any provider's form: text, attachments, reasoning, calls and results."""

import re
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.protocol.values import as_name, as_object, as_text, first_of, is_true, snake_case, snake_name, wrong

_TEXT_KEYS = ("text", "value", "content")
_CALL_ID_KEYS = ("tool_call_id", "tool_use_id", "call_id", "id")
ARGUMENT_KEYS = ("arguments", "args", "parameters", "input")
_OUTPUT_KEYS = ("content", "output", "result", "response", "value")
# What a text part may hold beside its text. With any other key, a tool's output is data, not a part.
_TEXT_PART_KEYS = {"type", "id", "index", "annotations", "citations", "cache_control", "provider_options"}
_ATTACHMENT = re.compile(r"image|audio|video|file|document|media|binary|inline_data|source_url")
_ATTACHMENT_KEYS = {"source", "data", "url", "image", "image_url", "file", "input_audio", "value"}
_SEALED_KEYS = {"data", "signature", "encrypted_content", "redacted_content", "thinking", "text"}
_RESPONSE_ITEM = re.compile(
    r"(function|custom_tool|local_shell|shell|apply_patch|computer|mcp|code_interpreter|image_generation"
    r"|(web|file|tool)_search)_call(_output)?|tool_search_output|mcp_(list_tools|approval_\w+)"
    r"|reasoning|compaction|agent_message"
)
_MARKERS = ("step_start", "cache_point")
# Bedrock and Gemini give a part no `type`: its key says what it is.
_KEYED = ("tool_use", "tool_result", "function_call", "function_response", "reasoning_content", "cache_point")


@dataclass(frozen=True)
class Reasoning:
    text: str


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: Any


@dataclass(frozen=True)
class Result:
    call_id: str
    name: str
    content: str | list[Json]
    is_error: bool = False


Part = Json | Reasoning | Call | Result  # An object is text or an attachment, in OpenAI's form.


def read_parts(content: Any, where: str) -> list[Part]:
    """Raises `Invalid` for a part that is not understood, so that no text or call is lost."""
    if isinstance(content, dict):
        return _read_part(content, where)
    if not isinstance(content, list):
        return [] if content is None else [_text(content)]
    read = [_read_part(given, f"{where}[{at}]") for at, given in enumerate(content)]
    if not any(isinstance(given, dict) and given.get("type") == "step-start" for given in content):
        return [part for parts in read for part in parts]
    # The AI SDK marks each model call, and keeps a result with its call. So calls that stand side by side
    # were made together, before any of their results.
    ordered: list[Part] = []
    for _, group in groupby(read, key=lambda parts: any(isinstance(part, Call) for part in parts)):
        together = [part for parts in group for part in parts]
        is_calls = any(isinstance(part, Call) for part in together)
        ordered += sorted(together, key=lambda part: is_calls and isinstance(part, Result))
    return ordered


def read_content(content: Any, where: str) -> str | list[Json]:
    """For a place that holds only text and attachments, such as a system prompt."""
    parts = read_parts(content, where)
    if not all(isinstance(part, dict) for part in parts):
        raise Invalid("may hold only text and attachments", field=where)
    return join_content(parts)


def join_content(parts: list[Part]) -> str | list[Json]:
    """Text, or OpenAI's parts where there are attachments."""
    shown = [part for part in parts if isinstance(part, dict)]
    is_text = all(part["type"] == "text" for part in shown)
    return "\n\n".join(part["text"] for part in shown) if is_text else shown


def read_output(output: Any) -> str | list[Json]:
    """A tool can return any JSON. What is not plainly a list of parts is kept whole, as its text."""
    if isinstance(output, list) and all(map(_is_output_part, output)):
        return join_content([part for given in output for part in _read_part(given, "")])
    return as_text(output)


def read_call(given: Json, where: str) -> Call:
    call = snake_case(given)
    inner = first_of(call, "function", "custom", "value")
    function = snake_case(as_object(inner, f"{where}.function")) or call
    if not (name := as_name(first_of(function, "name", "tool_name", "function_name"))):
        raise Invalid("the call names no tool", field=where)
    if function.keys().isdisjoint(ARGUMENT_KEYS):
        unread = next((key for key in function if re.search("arg|param|input", key) and function[key]), None)
        if unread:
            raise Invalid(f"'{unread[:40]}' is not understood; name a call's input `arguments`", field=where)
    call_id = as_name(first_of(call, *_CALL_ID_KEYS) or function.get("id"))
    return Call(call_id, name, first_of(function, *ARGUMENT_KEYS))


def read_invocation(given: Json, where: str) -> list[Part]:
    """The AI SDK's interface keeps a call and its result in one object."""
    part, call = snake_case(given), read_call(given, where)
    if part.get("error_text"):
        return [call, Result(call.id, call.name, as_text(part["error_text"]), is_error=True)]
    if part.keys().isdisjoint(("output", "result")):
        return [call]
    return [call, Result(call.id, call.name, read_output(first_of(part, "output", "result")))]


def is_result(given: Any) -> bool:
    return isinstance(given, dict) and _kind_and_body(given)[0].endswith(
        ("tool_result", "function_response", "function_call_output", "tool_call_response")
    )


def is_response_item(given: Any) -> bool:
    """An item of OpenAI's Responses API. Only a message has a role."""
    kind = given.get("type") if isinstance(given, dict) else None
    if kind == "message":
        return "role" in given
    return isinstance(kind, str) and "role" not in given and bool(_RESPONSE_ITEM.fullmatch(kind))


def _read_part(given: Any, where: str) -> list[Part]:
    if isinstance(given, str):
        return [_text(given)]
    if not isinstance(given, dict):
        raise wrong(given, "text or a part", where)
    kind, part = _kind_and_body(given)
    if kind in _MARKERS:
        return []
    if is_result(given):
        return [_result(part, where)]
    if kind.endswith(("tool_use", "tool_call", "function_call")):
        return [read_call(part, where)]
    if kind == "tool_invocation":
        return read_invocation(as_object(part.get("tool_invocation"), where), where)
    if kind.startswith(("tool_", "dynamic_tool")) and {"tool_call_id", "state"} <= part.keys():
        return read_invocation({"tool_name": given["type"].removeprefix("tool-")} | part, where)
    if "thinking" in kind or "reasoning" in kind or is_true(part.get("thought")):
        return [Reasoning(_reasoning(part, where))]
    if kind == "json":
        return [_text(first_of(part, "json", "value"))]
    if kind.endswith("text") or kind == "refusal":
        return [_text(_text_in(part, (*_TEXT_KEYS, "refusal"), where))]
    if _ATTACHMENT.search(kind):
        return [_attachment(kind, given)]
    described = f"the type '{kind[:40]}'" if kind else f"the keys {', '.join(given)[:100] or '(none)'}"
    raise Invalid(f"a part with {described} is not understood", field=where)


def _kind_and_body(given: Json) -> tuple[str, Json]:
    part = snake_case(given)
    if named := as_name(part.get("type")):
        return snake_name(named), part
    # A table that holds several kinds of part fills the other kinds' keys with null.
    keys = [key for key, value in part.items() if value is not None]
    if keyed := next((key for key in _KEYED if key in keys and isinstance(part[key], dict)), None):
        return keyed, snake_case(part[keyed])
    return next((key for key in keys if key in ("text", "json") or _ATTACHMENT.match(key)), ""), part


def _text(value: Any) -> Json:
    return {"type": "text", "text": as_text(value)}


def _text_in(part: Json, keys: tuple[str, ...], where: str) -> str:
    text = first_of(part, *keys)
    if isinstance(text, dict) and isinstance(text.get("value"), str):  # OpenAI's threads
        return text["value"]
    if isinstance(text, dict | list):
        raise wrong(text, "text", where)
    if text is None and (unread := [key for key in part.keys() - _TEXT_PART_KEYS if part[key]]):
        raise Invalid(f"has no text (its keys: {', '.join(sorted(unread))[:100]})", field=where)
    return as_text(text)


def _reasoning(part: Json, where: str) -> str:
    held = first_of(part, "thinking", "reasoning", "reasoning_text", *_TEXT_KEYS, "summary")
    if held is None and (unread := part.keys() - _TEXT_PART_KEYS - _SEALED_KEYS):
        raise Invalid(f"has no reasoning (its keys: {', '.join(sorted(unread))[:100]})", field=where)
    content = read_content({"type": "text"} | held if isinstance(held, dict) else held, where)
    return as_text(content) or "[redacted]"


def _result(part: Json, where: str) -> Result:
    read = {"type", "name", "tool_name", "is_error", "status", *_CALL_ID_KEYS, *_TEXT_PART_KEYS}
    output = first_of(part, *_OUTPUT_KEYS, "text")
    if output is None and (unread := [key for key in part.keys() - read if part[key]]):
        raise Invalid(f"has no output (its keys: {', '.join(sorted(unread))[:100]})", field=where)
    failed = is_true(part.get("is_error")) or part.get("status") == "error"
    if isinstance(output, dict) and output.keys() == {"type", "value"}:  # The AI SDK says what it returned.
        failed, output = failed or as_name(output["type"]).startswith("error"), output["value"]
    elif isinstance(output, dict) and "error_code" in output:
        failed = True
    call_id, name = as_name(first_of(part, *_CALL_ID_KEYS)), as_name(first_of(part, "name", "tool_name"))
    return Result(call_id, name, read_output(output), failed)


def _is_output_part(given: Any) -> bool:
    if not isinstance(given, dict):
        return False
    kind, part = _kind_and_body(given)
    held = {key for key, value in part.items() if value is not None} - _TEXT_PART_KEYS
    if kind == "json":
        return held == {"json"}
    if kind in ("text", "input_text", "output_text"):
        return len(held) == 1 and isinstance(first_of(part, *_TEXT_KEYS), str)
    return bool(_ATTACHMENT.fullmatch(re.sub("^input_|_url$", "", kind)) and held & _ATTACHMENT_KEYS)


def _attachment(kind: str, given: Json) -> Json:
    """An image becomes OpenAI's `image_url`. Any other attachment stays as it is."""
    inner = given.get("image")
    image = inner if isinstance(inner, dict) else given
    source = image.get("source")
    url: Any
    if kind == "image" and isinstance(source, dict) and (data := first_of(source, "data", "bytes")):
        media_type = source.get("media_type") or f"image/{image.get('format')}"
        url = f"data:{media_type};base64,{data}"
    elif kind == "image" and isinstance(source, dict):
        url = first_of(source, "url", "path")
    else:
        url = first_of(given, "image", "value") if kind in ("image", "image_url") else None
        url = given.get("image_url") if kind == "input_image" else url
    if isinstance(url, str):
        return {"type": "image_url", "image_url": {"url": url}}
    kept = given | {"type": as_name(given.get("type")) or kind}
    return kept | {"text": as_text(kept["text"])} if "text" in kept else kept
