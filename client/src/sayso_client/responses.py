"""Items of OpenAI's Responses API, in the chat form that Sayso stores."""

from typing import Any

from pydantic import BaseModel

from sayso_client.encoding import Json, as_text, plain
from sayso_client.transcript import function_call, message_text


def as_json(item: Any) -> Any:
    """An SDK's object or a dict, without the nulls that the SDK adds."""
    if isinstance(item, BaseModel):
        return item.model_dump(mode="json", exclude_none=True, warnings=False)
    return plain(item)


def to_chat(items: Any, instructions: str | None = None) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": instructions}] if instructions else []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else map(as_json, items):
        kind = item.get("type", "message")
        if kind == "function_call":
            if not messages or messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            call = function_call(item["call_id"], item["name"], item["arguments"])
            messages[-1].setdefault("tool_calls", []).append(call)
        elif kind == "function_call_output":
            messages.append(
                {"role": "tool", "tool_call_id": item["call_id"], "content": as_text(item["output"])}
            )
        elif kind == "message":
            messages.append({"role": item["role"], "content": _content(item)})
    return messages


def _content(item: Json) -> Any:
    parts = item.get("content") or ""
    if isinstance(parts, str) or not any(part.get("image_url") for part in parts):
        return message_text(item)
    return [
        {"type": "image_url", "image_url": {"url": part["image_url"]}}
        if part.get("image_url")
        else {"type": "text", "text": part.get("text", "")}
        for part in parts
    ]


def reasoning_text(items: Any) -> str:
    reasoning = [item for item in map(as_json, items) if item.get("type") == "reasoning"]
    return "\n\n".join(
        part["text"] for item in reasoning for part in item.get("summary") or item.get("content", ())
    )


def to_chat_tools(tools: Any) -> list[Json]:
    functions = [tool for tool in map(as_json, tools) if tool.get("type") == "function"]
    kept = ("name", "description", "parameters")
    return [
        {"type": "function", "function": {key: each[key] for key in kept if key in each}}
        for each in functions
    ]
