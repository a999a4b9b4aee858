"""The Chat Completions wire format, including the deviations of real servers."""

import json
from typing import TYPE_CHECKING, Any

from runs.hosted.providers.draft import Draft, DraftCall, is_object
from runs.hosted.providers.responses import PASSAGES, REASONING_ITEMS
from runs.hosted.providers.types import BrokenStream, ModelSettings
from runs.protocol.strict_json import Json

if TYPE_CHECKING:
    from openai import AsyncOpenAI

# Marks a message whose reasoning came among its content's parts. Mistral takes it back only in that form.
THINKING_AS_PARTS = "thinking_as_parts"


async def stream(
    client: "AsyncOpenAI", settings: ModelSettings, messages: list[Json], tools: list[Json], draft: Draft
) -> None:
    # In `extra_body`, the history skips the SDK's slow walk over every field.
    body = {
        "messages": [_for_wire(message) for message in messages],
        "stream_options": {"include_usage": True},
    }
    body |= ({"tools": tools} if tools else {}) | dict(settings.sampling)
    body = {key: value for key, value in body.items() if value is not None}
    chunks = await client.chat.completions.create(
        model=settings.model, messages=[], stream=True, extra_body=body
    )
    reader = _Reader(draft)
    async with chunks:
        async for chunk in chunks:  # To the very end: usage comes after `finish_reason`.
            reader.read(chunk.to_dict(warnings=False))


def _for_wire(message: Json) -> Json:
    if REASONING_ITEMS in message:
        message = _without(message, REASONING_ITEMS, "reasoning_content")
    if message.get(THINKING_AS_PARTS):
        thought = {"type": "text", "text": message.get("reasoning_content", "")}
        thinking = {"type": "thinking", "thinking": [thought]}
        text = [{"type": "text", "text": message["content"]}] if message.get("content") else []
        message = _without(message, "reasoning_content") | {"content": [thinking, *text]}
    return _without(message, PASSAGES, THINKING_AS_PARTS)


def _without(message: Json, *keys: str) -> Json:
    return {key: value for key, value in message.items() if key not in keys}


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.by_index: dict[int, DraftCall] = {}
        self.by_id: dict[tuple[str, int | None], DraftCall] = {}

    def read(self, chunk: Json) -> None:
        draft = self.draft
        draft.model = chunk.get("model") or draft.model
        draft.fingerprint = chunk.get("system_fingerprint") or draft.fingerprint
        if usage := chunk.get("usage"):
            self._read_usage(usage)
        for choice in chunk.get("choices") or []:
            if not choice.get("index"):
                self._read_delta(choice.get("delta") or {})
                draft.finish_reason = choice.get("finish_reason") or draft.finish_reason
                if draft.finish_reason == "error" or choice.get("error"):
                    raise BrokenStream("the server ended the reply with an error", choice.get("error"))

    def _read_usage(self, usage: Json) -> None:
        draft = self.draft
        draft.input_tokens, draft.output_tokens = usage.get("prompt_tokens"), usage.get("completion_tokens")
        if draft.input_tokens is not None and usage.get("total_tokens"):
            # Gemini counts thinking, which is billed as output, only in the total.
            draft.output_tokens = max(draft.output_tokens or 0, usage["total_tokens"] - draft.input_tokens)
        draft.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0

    def _read_delta(self, delta: Json) -> None:
        draft = self.draft
        # Some servers send the same reasoning under both names.
        if key := next((key for key in ("reasoning_content", "reasoning") if delta.get(key)), None):
            draft.thinking_key = key
            draft.add_thinking(str(delta[key]))
        if delta.get("reasoning_content") == "":
            draft.extra["reasoning_content"] = ""  # DeepSeek wants it back even if it stays empty.
        for detail in delta.get("reasoning_details") or []:
            self._keep_detail(detail)
        self._read_content(delta.get("content") or "")
        if delta.get("refusal"):
            draft.add_refusal(delta["refusal"])
        if delta.get("extra_content"):
            draft.extra["extra_content"] = delta["extra_content"]
        for fragment in delta.get("tool_calls") or []:
            function = fragment.get("function") or {}
            name, arguments = function.get("name") or "", function.get("arguments")
            if not isinstance(arguments, str):
                arguments = "" if arguments is None else json.dumps(arguments)
            call = self._call_of(fragment.get("id") or "", fragment.get("index"), name, arguments)
            call.name = call.name or name
            if fragment.get("extra_content"):
                call.extra["extra_content"] = fragment["extra_content"]
            draft.add_arguments(call, arguments)

    def _read_content(self, content: Any) -> None:
        for part in [{"text": content}] if isinstance(content, str) else content:
            if part.get("type") == "thinking":
                thought = part.get("thinking") or ""
                self.draft.extra[THINKING_AS_PARTS] = True
                self.draft.add_thinking(
                    thought if isinstance(thought, str) else "".join(each.get("text", "") for each in thought)
                )
            else:
                self.draft.add_text(part.get("text") or "")

    def _keep_detail(self, detail: Json) -> None:
        """Keep a detail for OpenRouter. Streamed text is rejoined: a signature covers all of it."""
        self.draft.count(json.dumps(detail))
        kept = self.draft.extra.setdefault("reasoning_details", [])
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail.get("type", ""))
        last = kept[-1] if kept else {}
        is_same_item = all(last.get(each) == detail.get(each) for each in ("type", "index"))
        if key and is_same_item and not last.get("signature"):
            text = (last.get(key) or "") + (detail.get(key) or "")
            last |= {name: value for name, value in detail.items() if value} | {key: text}
        else:
            kept.append(detail)

    def _call_of(self, given_id: str, index: int | None, name: str, arguments: str) -> DraftCall:
        """A new id starts a call. Any other fragment continues the call at its index, else the last."""
        last = self.draft.calls[-1] if self.draft.calls else None
        if given_id:
            call = self.by_id.get((given_id, index))
            current = last if index is None else self.by_index.get(index)
            if call is None and current and _continues(current, name, arguments):
                call = current
        elif index is not None and index not in self.by_index:
            call = None if name else last
        else:
            call = last if index is None else self.by_index[index]
            if call and name and is_object("".join(call.arguments)):
                call = None  # Consecutive complete calls, without ids or distinct indexes.
        call = call or self.draft.start_call(given_id, name)
        self.by_id[given_id, index] = call
        if index is not None:
            self.by_index[index] = call
        return call


def _continues(call: DraftCall, name: str, arguments: str) -> bool:
    """Some servers give each fragment of a call an id of its own."""
    if not name:
        return bool(arguments) or not is_object("".join(call.arguments))
    is_middle = bool(call.arguments and arguments) and not arguments.lstrip().startswith("{")
    return name == call.name and is_middle
