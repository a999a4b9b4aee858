"""The items of OpenAI's Responses API as messages. One reply is several items: reasoning, text and calls."""

from typing import Any

from runs.importers.chat import Conversation
from runs.protocol.errors import Invalid
from runs.protocol.parts import is_response_item, read_content
from runs.protocol.strict_json import Json
from runs.protocol.values import as_name, first_of, objects_in, others

ENCRYPTED = "[encrypted]"
_BOOKKEEPING = ("type", "id", "call_id", "status", "internal_chat_message_metadata_passthrough")
_RESULT_KEYS = ("output", "result", "results", "outputs", "tools", "error")
# The provider runs these itself, and one item holds both the call and its result.
_HOSTED = ("web_search", "file_search", "code_interpreter", "image_generation", "mcp")


def add_items(conversation: Conversation, items: Any, where: str) -> None:
    """Adds a reply in pieces, which `join_replies` puts together."""
    reply_id = where
    for item, at in objects_in(items, where):
        messages = messages_of_item(item, at)
        if messages is None:
            raise Invalid(
                f"an item of the type '{as_name(item.get('type'))[:40]}' is not understood", field=at
            )
        for message in messages:
            for turn in conversation.add(message, at, tags=False):
                if turn.body["role"] == "assistant" and is_response_item(item):
                    turn.reply_id = reply_id
                else:
                    reply_id = at


def messages_of_item(item: Json, where: str) -> list[Json] | None:
    """None if the item's type is not known."""
    kind = as_name(item.get("type"))
    if kind == "agent_message":  # From another agent.
        content = _readable(first_of(item, "content", "message"))
        return [{"role": "user", "content": content, "author": item.get("author")}]
    if "role" in item or kind in ("", "message"):
        return [others(item, *_BOOKKEEPING) | {"content": item.get("content")} if kind else item]
    if kind == "reasoning":
        parts = _readable(item.get("content") or item.get("summary"))
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts or ()]
        text = parts if isinstance(parts, str) else read_content([each for each in texts if each], where)
        return [{"role": "assistant", "reasoning_content": text}] if text else []
    if kind.startswith("compaction"):
        return [{"role": "user", "content": f"Summary of the earlier conversation: {ENCRYPTED}"}]
    if kind in ("mcp_list_tools", "mcp_approval_request", "mcp_approval_response"):
        return []  # The `mcp_call` that follows has the call.
    call_id = first_of(item, "call_id", "id")
    if kind.endswith(("_call_output", "_search_output")):
        return [_result(item, call_id)]
    if not kind.endswith("_call"):
        return None
    tool = kind.removesuffix("_call")
    if kind == "custom_tool_call":
        arguments: Any = {"input": item.get("input")}  # Free text, such as a patch.
    else:
        arguments = first_of(item, "arguments", "action", "operation")
        if arguments is None:
            arguments = others(item, *_BOOKKEEPING, *_RESULT_KEYS, "name")
    call = {"id": call_id, "name": item.get("name") if tool == "function" else item.get("name") or tool}
    made = {"role": "assistant", "tool_calls": [call | {"arguments": arguments}]}
    made |= others({"namespace": item.get("namespace")})
    return [made, _result(item, call_id)] if tool in _HOSTED else [made]


def _result(item: Json, call_id: Any) -> Json:
    failed = bool(item.get("error")) or item.get("status") == "failed"
    return {
        "role": "tool",
        "tool_call_id": call_id,
        "content": first_of(item, *_RESULT_KEYS),
        "is_error": failed,
    }


def _readable(content: Any) -> str | list[Any] | None:
    if content is None or isinstance(content, str):
        return content
    parts = content if isinstance(content, list) else [content]
    return [ENCRYPTED if isinstance(part, dict) and "encrypted_content" in part else part for part in parts]
