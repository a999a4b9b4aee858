"""Turns a message in any provider's form into OpenAI's chat form, for imports and for posted messages."""

import re
from itertools import groupby
from typing import Any

from runs.protocol.chat import check_message
from runs.protocol.errors import Invalid
from runs.protocol.parts import (
    Call,
    Part,
    Reasoning,
    Result,
    is_result,
    join_content,
    read_call,
    read_invocation,
    read_output,
    read_parts,
)
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.values import (
    as_name,
    as_text,
    decoded,
    first_of,
    is_true,
    objects_in,
    others,
    snake_case,
    snake_name,
    wrong,
)

ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "ai", "model", "bot", "agent"), "assistant"),
    **dict.fromkeys(("tool", "function", "observation", "function_response", "ipython"), "tool"),
    **dict.fromkeys(("toolresult", "tool_result"), "tool"),
    "system": "system",
    "developer": "developer",
}
CHAT_PARTS = ("text", "image_url", "input_audio", "file", "refusal")

_CONTENT_KEYS = ("parts", "content", "text", "value")
_CALL_KEYS = ("tool_calls", "invalid_tool_calls", "function_call", "tool_invocations")
_OTHER_KEYS = (
    "tool_call_id",
    "tool_call_ids",
    "is_error",
    "reasoning_content",
    "reasoning",
    "refusal",
    "name",
)
_MEDIA_KEYS = {key: kind for kind in ("audio", "image", "video", "attachment") for key in (kind, f"{kind}s")}
_READ = ("role", *_CONTENT_KEYS, *_CALL_KEYS, *_OTHER_KEYS)
_LIKE_CALLS = re.compile(r"(tool|function)_?(call|use|invocation|request|result|response|output)s?")
_LIKE_TEXT = re.compile(r"messages?|body|msg|response|reply|answer|output|result|arguments|args|input")


def role_of(value: Any, where: str) -> str:
    if not isinstance(value, str):
        raise wrong(value, "a role", where)
    if role := ROLES.get(value.strip().lower()):
        return role
    raise Invalid(f"'{value[:40]}' is not a role; use system, user, assistant or tool", field=where)


def is_bookkeeping(given: Json) -> bool:
    """A row with a role of its own and no content, such as a note on the session."""
    message = snake_case(given)
    role = as_name(message.get("role")).lower()
    said = (
        key for key in message if key in _READ[1:] or _LIKE_CALLS.fullmatch(key) or _LIKE_TEXT.fullmatch(key)
    )
    return bool(role) and role not in ROLES and not any(message[key] for key in said)


def is_chat_form(message: Json) -> bool:
    """True if a reader of OpenAI's chat form would see all of its content."""
    content = message.get("content")
    has_chat_parts = all(
        isinstance(part, dict) and part.get("type") in CHAT_PARTS and part["type"] in part
        for part in (content if isinstance(content, list) else ())
    )
    foreign = snake_case(others(message, "role", "content", "tool_calls", *_OTHER_KEYS))
    elsewhere = ("parts", "tool_call_id", *_CALL_KEYS, *(() if content else _CONTENT_KEYS))
    return (
        has_chat_parts
        and bool(content or not _media_parts(foreign))
        and not any(foreign.get(key) for key in elsewhere)
        and not _unread_key(foreign, has_calls=bool(message.get("tool_calls")), has_content=bool(content))
    )


def as_chat_messages(given: Any, where: str) -> list[Json]:
    """A posted message, unchanged if it is in OpenAI's chat form."""
    if not isinstance(given, dict) or is_chat_form(given):
        check_message(given, where)
        return [given]
    turns = read_message(given, where)
    return [turn.source | turn.body | ({"is_error": True} if turn.is_error else {}) for turn in turns]


def read_message(given: Json, where: str) -> list[ImportedMessage]:
    """One message gives several where it holds results. A call or a result with no id gets an empty one."""
    message = snake_case(given)
    role = role_of(message.get("role"), f"{where}.role")
    if len(given) == 2 and role != "tool" and isinstance(given.get("content"), str):  # As most are.
        return [_content_turn(role, read_parts(given["content"], where))]
    read = {key for key in given if snake_name(key) in _READ}
    source = others(given, *read)
    media = _media_parts(message)
    if source and not media and message.keys().isdisjoint(_READ[1:]):
        raise Invalid(f"has no content (its keys: {', '.join(given)[:100]})", field=where)
    held = [key for key in _CONTENT_KEYS if message.get(key) not in (None, "", [])]
    key = held[0] if held else "content"
    source |= {other: message[other] for other in held[1:]}
    if media and not held and role != "tool":
        parts = media
    elif role == "tool":
        parts = _results(message, message.get(key), f"{where}.{key}")
    else:
        parts = read_parts(message.get(key), f"{where}.{key}")
    parts += _calls(message, parts, where)
    has_calls = any(isinstance(part, Call) for part in parts)
    if has_calls and role != "assistant":
        raise Invalid("only the assistant can call a tool", field=where)
    if unread := _unread_key(snake_case(source), has_calls=has_calls, has_content=bool(held)):
        raise Invalid("is not understood, and may hold text or a call", field=f"{where}.{unread[:40]}")

    turns: list[ImportedMessage] = []
    # A result can stand inside the assistant's turn, and then splits it in two.
    for are_results, group in groupby(parts, key=lambda part: isinstance(part, Result)):
        alike = list(group)
        turns += map(_result_turn, alike) if are_results else [_content_turn(role, alike)]
    turns = turns or [_content_turn(role, [])]
    own = next((turn for turn in turns if turn.body["role"] == role), turns[0])
    own.source = source
    if role != "tool":
        own.body |= others({key: message.get(key) or None for key in ("name", "refusal")})
    if reasoning := message.get("reasoning_content") or message.get("reasoning"):
        text = read_output(reasoning)
        inner = own.body.get("reasoning_content")
        own.body["reasoning_content"] = f"{as_text(text)}\n\n{inner}" if inner and inner != text else text
    return turns


def written_arguments(arguments: Any) -> str:
    """A string of JSON. One that is not JSON is the model's own mistake, and is kept."""
    if isinstance(once := decoded(arguments), str) and isinstance(decoded(once), dict):
        return once
    return as_text(arguments) or "{}"


def _media_parts(message: Json) -> list[Part]:
    """Media that stands beside the content, as OpenAI's `audio` does. Speech is read as its transcript."""
    parts: list[Part] = []
    for key, kind in _MEDIA_KEYS.items():
        given = message.get(key) or []
        for each in given if isinstance(given, list) else [given]:
            transcript = each.get("transcript") if isinstance(each, dict) else None
            is_spoken = transcript and isinstance(transcript, str)
            parts.append({"type": "text", "text": transcript} if is_spoken else {"type": kind, kind: each})
    return parts


def _results(message: Json, content: Any, where: str) -> list[Part]:
    if isinstance(content, list) and content and all(map(is_result, content)):
        return read_parts(content, where)
    ids = message.get("tool_call_ids")
    first, *more = ids if isinstance(ids, list) and ids else [message.get("tool_call_id") or ids]
    name = as_name(first_of(message, "name", "tool_name"))
    return [
        Result(as_name(first), name, read_output(content), is_true(message.get("is_error"))),
        *(Result(as_name(call_id), "", "(answered by the result before)") for call_id in more),
    ]


def _calls(message: Json, in_content: list[Part], where: str) -> list[Part]:
    """The calls beside the content. LangChain and the AI SDK list there the content's own calls too."""
    found: list[Part] = []
    known = {_call_identity(part) for part in in_content if isinstance(part, Call)}
    for key in _CALL_KEYS:
        for given, at in objects_in(message.get(key), f"{where}.{key}"):
            parts = read_invocation(given, at) if key == "tool_invocations" else [read_call(given, at)]
            if _call_identity(parts[0]) not in known:
                found += parts
    return found


def _call_identity(call: Any) -> tuple[str, str, str]:
    return call.id, call.name, as_text(decoded(written_arguments(call.arguments)))


def _unread_key(fields: Json, *, has_calls: bool, has_content: bool) -> str | None:
    """A field with no place in the chat form, whose name says that it holds what the message lacks."""
    for key, value in fields.items():
        inner = snake_case(value) if isinstance(value, dict) else {}
        # LangChain repeats a message's calls, in its provider's form, under `additional_kwargs`.
        if not has_calls and (inner.get("tool_calls") or inner.get("function_call")):
            return key
        if value and isinstance(value, dict | list) and _LIKE_CALLS.fullmatch(key):
            return key
        if value and not has_content and _LIKE_TEXT.fullmatch(key):
            return key
    return None


def _result_turn(result: Any) -> ImportedMessage:
    body = {"role": "tool", "tool_call_id": result.call_id, "content": result.content}
    # Without an id, only the tool's name can pair it with its call.
    named = {"name": result.name} if result.name and not result.call_id else {}
    return ImportedMessage(body | named, is_error=result.is_error)


def _content_turn(role: str, parts: list[Part]) -> ImportedMessage:
    body: Json = {"role": role, "content": join_content(parts)}
    if calls := [part for part in parts if isinstance(part, Call)]:
        body["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": written_arguments(call.arguments)},
            }
            for call in calls
        ]
    if thoughts := [part.text for part in parts if isinstance(part, Reasoning)]:
        body["reasoning_content"] = "\n\n".join(thoughts)
    return ImportedMessage(body)
