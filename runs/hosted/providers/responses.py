"""The Responses wire format. History stays in chat form, and nothing is stored with the provider."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from runs.hosted.providers.draft import Draft, DraftCall
from runs.hosted.providers.types import BrokenStream, ModelSettings
from runs.protocol.strict_json import Json

if TYPE_CHECKING:
    from openai import AsyncOpenAI

# Keys of an assistant message that are sent back to the server. The first holds encrypted reasoning.
REASONING_ITEMS = "reasoning_items"
# The second holds the passages of text, each with the `phase` that the model gave it.
PASSAGES = "response_messages"


async def stream(
    client: "AsyncOpenAI", settings: ModelSettings, messages: list[Json], tools: list[Json], draft: Draft
) -> None:
    body: Json = {
        "input": [item for message in messages for item in _items(message)],
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "tools": [{"type": "function", "strict": False, **tool["function"]} for tool in tools] or None,
        **_options(settings.sampling),
    }
    events = await client.responses.create(
        model=settings.model, stream=True, extra_body={k: v for k, v in body.items() if v is not None}
    )
    calls: dict[object, DraftCall] = {}
    async with events:
        async for event in events:
            _read(event.to_dict(warnings=False), draft, calls)


def _options(sampling: Mapping[str, Any]) -> Json:
    """An agent may have been written for Chat Completions, where these options have other names."""
    options = dict(sampling)
    for name in ("max_tokens", "max_completion_tokens"):
        if name in options:
            options.setdefault("max_output_tokens", options.pop(name))
    if effort := options.pop("reasoning_effort", None):
        options["reasoning"] = {"effort": effort} | options.get("reasoning", {})
    if verbosity := options.pop("verbosity", None):
        options["text"] = {"verbosity": verbosity} | options.get("text", {})
    if form := options.pop("response_format", None):
        text_format = {"type": form["type"], **form.get("json_schema", {})}
        options["text"] = {"format": text_format} | options.get("text", {})
    if isinstance(choice := options.get("tool_choice"), dict) and "function" in choice:
        options["tool_choice"] = {"type": "function", **choice["function"]}
    return options


def _items(message: Json) -> Iterator[Json]:
    if message["role"] == "tool":
        output = _content(message)
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": output}
        return
    yield from message.get(REASONING_ITEMS, [])
    if passages := message.get(PASSAGES):
        yield from ({"type": "message", "role": "assistant", **passage} for passage in passages)
    elif message.get("content") or not message.get("tool_calls"):
        # OpenAI infers the type, but llama.cpp refuses an assistant's message without it.
        yield {"type": "message", "role": message["role"], "content": _content(message)}
    for call in message.get("tool_calls") or []:
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def _content(message: Json) -> str | list[Json]:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    if message["role"] == "assistant":
        return "".join(part.get("text") or part.get("refusal") or "" for part in content)
    return [_input_part(part) for part in content]


def _input_part(part: Json) -> Json:
    match part:
        case {"type": "text", "text": text}:
            return {"type": "input_text", "text": text}
        case {"type": "image_url", "image_url": str(url) | {"url": url}}:
            detail = part["image_url"].get("detail") if isinstance(part["image_url"], dict) else None
            return {"type": "input_image", "image_url": url, "detail": detail or "auto"}
        case {"type": "file", "file": dict(file)}:
            return {"type": "input_file", **file}
    return part


def _read(event: Json, draft: Draft, calls: dict[object, DraftCall]) -> None:
    item, index = event.get("item") or {}, event.get("output_index")
    match str(event.get("type")).removeprefix("response."):
        case "output_text.delta":
            draft.add_text(event["delta"])
        case "reasoning_summary_text.delta" | "reasoning_text.delta":
            draft.add_thinking(event["delta"])
        case "reasoning_summary_part.added" if draft.thinking:
            draft.add_thinking("\n\n")
        case "refusal.delta":
            draft.add_refusal(event["delta"])
        case "output_item.added" if item.get("type") == "function_call":
            calls[index] = draft.start_call(item.get("call_id") or "", item.get("name") or "")
        case "function_call_arguments.delta" if calls:
            draft.add_arguments(calls.get(index) or draft.calls[-1], event["delta"])
        case "output_item.done" if item.get("type") == "function_call":
            call = calls.get(index) or draft.start_call(item.get("call_id") or "", item.get("name") or "")
            if not call.arguments:
                draft.add_arguments(call, item.get("arguments") or "")
        case "output_item.done" if item.get("type") == "reasoning":
            kept = draft.extra.setdefault(REASONING_ITEMS, [])
            if item.get("encrypted_content"):
                keys = ("type", "id", "summary", "encrypted_content")
                kept.append({key: item[key] for key in keys if key in item})
        case "output_item.done" if item.get("type") == "message" and item.get("phase") and draft.text:
            draft.extra.setdefault(PASSAGES, []).append({"phase": item["phase"], "content": draft.end_text()})
        case "completed" | "incomplete":
            _read_end(event["response"], draft)
        case "failed" | "error":
            error = (event.get("response") or {}).get("error") or event
            body = {key: error.get(key) for key in ("code", "message")}
            raise BrokenStream("the server ended the reply with an error", body)


def _read_end(response: Json, draft: Draft) -> None:
    if passages := draft.extra.get(PASSAGES):
        if draft.text:
            passages.append({"content": draft.end_text()})
        # Commentary is the model's running remarks. It is the message's text only if no answer follows.
        answer = [each for each in passages if each.get("phase") != "commentary"]
        draft.text = ["\n\n".join(each["content"] for each in answer or passages)]
    cause = (response.get("incomplete_details") or {}).get("reason")
    clean = "tool_calls" if draft.calls else "stop"
    draft.finish_reason = "content_filter" if cause == "content_filter" else "length" if cause else clean
    draft.model = response.get("model") or ""
    usage = response.get("usage") or {}
    draft.input_tokens, draft.output_tokens = usage.get("input_tokens"), usage.get("output_tokens")
    draft.cached_tokens = (usage.get("input_tokens_details") or {}).get("cached_tokens") or 0
