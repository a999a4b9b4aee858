"""Recording an `openai` client's calls into the current run."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from typing import Any

from sayso_client.blocks import Block
from sayso_client.encoding import Json, log_failure
from sayso_client.responses import as_json, reasoning_text, to_chat, to_chat_tools
from sayso_client.runs import BaseRun, current_run
from sayso_client.transcript import function_call

# An adapter reports its agent's model calls itself, so recording them too would show each twice.
is_reported_by_adapter: ContextVar[bool] = ContextVar("sayso_reported_by_adapter", default=False)


class ModelCall:
    """One call to a model. Each subclass parses one of OpenAI's two wire formats."""

    def __init__(self, run: BaseRun, request: Json) -> None:
        self.run, self.request = run, request
        self.is_recorded = False
        self.blocks: dict[str, Block] = {}

    def begin(self) -> None:
        raise NotImplementedError

    def record_chunk(self, chunk: Json) -> None:
        raise NotImplementedError

    def record_response(self, response: Json) -> None:
        raise NotImplementedError

    def record_input(self, messages: list[Json], tools: list[Json] | None, only_new: bool = False) -> None:
        model = self.request.get("model")
        self.is_recorded = self.run.transcript.record_input(
            messages, model=model, tools=tools, only_new=only_new
        )

    def stream(self, kind: str, text: str | None) -> None:
        if text:
            if kind not in self.blocks:
                if "thinking" in self.blocks:
                    self.blocks["thinking"].patch({"status": "completed"})
                self.blocks[kind] = self.run.block(kind, {"content": "", "status": "streaming"})
            self.blocks[kind].write(text)

    def close_blocks(self, status: str) -> str | None:
        blocks, self.blocks = list(self.blocks.values()), {}
        for block in blocks:
            block.patch({"status": status})
        return blocks[0].id if blocks else None

    def end(self, reply: Json, thinking: str | None) -> None:
        if not self.blocks:
            self.stream("thinking", thinking)
            self.stream("text", reply.get("content") or reply.get("refusal"))
        self.run.transcript.record_reply(
            reply, record=self.is_recorded, block_id=self.close_blocks("completed")
        )


class _ChatCall(ModelCall):
    def begin(self) -> None:
        self.text_chunks: list[str] = []
        self.calls: dict[int, Json] = {}
        messages = [as_json(message) for message in self.request["messages"]]
        tools = [as_json(tool) for tool in self.request.get("tools") or ()] or None
        self.record_input(messages, tools)

    def record_chunk(self, chunk: Json) -> None:
        self._add_usage(chunk)
        for choice in (each for each in chunk.get("choices", ()) if not each.get("index")):
            delta = choice.get("delta", {})
            self.stream("thinking", delta.get("reasoning_content") or delta.get("reasoning"))
            self.stream("text", delta.get("content"))
            self.text_chunks.append(delta.get("content", ""))
            for part in delta.get("tool_calls", ()):
                call = self.calls.setdefault(part.get("index", len(self.calls)), function_call("", "", ""))
                call["id"] = part.get("id") or call["id"]
                call["function"]["name"] = part.get("function", {}).get("name") or call["function"]["name"]
                call["function"]["arguments"] += part.get("function", {}).get("arguments", "")
            if choice.get("finish_reason") and self.text_chunks:
                calls = {"tool_calls": list(self.calls.values())} if self.calls else {}
                reply = {"role": "assistant", "content": "".join(self.text_chunks) or None} | calls
                self.text_chunks, self.calls = [], {}
                self.end(reply, None)

    def record_response(self, response: Json) -> None:
        self._add_usage(response)
        message = response["choices"][0]["message"]
        reply = {"role": "assistant", "content": message.get("content")}
        functions = [call for call in message.get("tool_calls", ()) if "function" in call]
        if functions:
            reply["tool_calls"] = [
                function_call(call["id"], call["function"]["name"], call["function"]["arguments"])
                for call in functions
            ]
        if message.get("refusal"):
            reply["refusal"] = message["refusal"]
        self.end(reply, message.get("reasoning_content") or message.get("reasoning"))

    def _add_usage(self, response: Json) -> None:
        usage = response.get("usage", {})
        self.run.add_usage(usage.get("prompt_tokens"), usage.get("completion_tokens"))


class _ResponsesCall(ModelCall):
    def begin(self) -> None:
        messages = to_chat(self.request.get("input") or [], self.request.get("instructions") or None)
        tools = to_chat_tools(self.request.get("tools") or ()) or None
        # When the provider keeps the history, the input holds only the new messages.
        is_continuation = bool(self.request.get("previous_response_id") or self.request.get("conversation"))
        self.record_input(messages, tools, only_new=is_continuation)

    def record_chunk(self, chunk: Json) -> None:
        if chunk["type"] == "response.output_text.delta":
            self.stream("text", chunk["delta"])
        elif chunk["type"] in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.stream("thinking", chunk["delta"])
        elif chunk["type"] in ("response.completed", "response.incomplete"):
            self.record_response(chunk["response"])

    def record_response(self, response: Json) -> None:
        usage = response.get("usage", {})
        self.run.add_usage(usage.get("input_tokens"), usage.get("output_tokens"))
        thinking: str | None = reasoning_text(response["output"])
        for reply in to_chat(response["output"]):
            self.end(reply, thinking)
            thinking = None


class _RecordedStream:
    """Wraps the SDK's sync or async stream and records each chunk that passes through."""

    def __init__(self, stream: Any, model_call: ModelCall) -> None:
        self._stream, self._model_call = stream, model_call

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _record(self, chunk: Any) -> Any:
        with log_failure("a model's stream"):
            self._model_call.record_chunk(as_json(chunk))
        return chunk

    def __next__(self) -> Any:
        return self._record(next(self._stream))

    async def __anext__(self) -> Any:
        return self._record(await anext(self._stream))

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from map(self._record, self._stream)
        finally:
            self._model_call.close_blocks("aborted")  # A stream that reached its end has none open.

    async def __aiter__(self) -> AsyncIterator[Any]:
        try:
            async for chunk in self._stream:
                yield self._record(chunk)
        finally:
            self._model_call.close_blocks("aborted")

    def __enter__(self) -> "_RecordedStream":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()

    async def __aenter__(self) -> "_RecordedStream":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stream.close()


def record(client: Any) -> None:
    if hasattr(client.copy, "sayso_records"):
        return
    for resource, kind in ((client.chat.completions, _ChatCall), (client.responses, _ResponsesCall)):
        for name in ("create", "parse"):
            setattr(resource, name, _recorded(getattr(resource, name), kind))
    # These views are cached, and one that was made earlier holds the methods that do not record.
    for owner in (client, client.chat, client.chat.completions, client.responses):
        for view in ("with_raw_response", "with_streaming_response"):
            vars(owner).pop(view, None)
    client.copy = client.with_options = _recording_copies(client.copy)


def _recording_copies(copy: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(copy)
    def recorded_copy(**options: Any) -> Any:
        record(client := copy(**options))
        return client

    recorded_copy.sayso_records = True  # type: ignore[attr-defined]
    return recorded_copy


def _recorded(method: Callable[..., Any], kind: type[ModelCall]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **request: Any) -> Any:
        run = current_run.get()
        if run is None or is_reported_by_adapter.get():
            return method(*arguments, **request)
        # An iterator can be read only once, and both the SDK and the recorder read the arguments.
        request = {
            name: list(value) if isinstance(value, Iterator) else value for name, value in request.items()
        }
        model_call = kind(run, request)
        with log_failure("a model's input"):
            model_call.begin()
        response = method(*arguments, **request)
        return (
            _record_awaited(response, model_call)
            if inspect.isawaitable(response)
            else _record_result(response, model_call)
        )

    return call


async def _record_awaited(response: Awaitable[Any], model_call: ModelCall) -> Any:
    return _record_result(await response, model_call)


def _record_result(response: Any, model_call: ModelCall) -> Any:
    if hasattr(response, "__next__") or hasattr(response, "__anext__"):
        return _RecordedStream(response, model_call)
    with log_failure("a model's reply"):
        if hasattr(response, "model_dump"):
            model_call.record_response(as_json(response))
        elif hasattr(response, "http_response"):
            _record_raw(response, model_call)
    return response


def _record_raw(response: Any, model_call: ModelCall) -> None:
    """For `with_raw_response` and `with_streaming_response`. An unread body is left for the caller."""
    parse = response.parse
    recorded: list[Any] = []

    def record_once(parsed: Any) -> Any:
        if not recorded:
            recorded.append(_record_result(parsed, model_call))
        return recorded[0]

    async def record_awaited(parsed: Awaitable[Any]) -> Any:
        return record_once(await parsed)

    def recording_parse(**options: Any) -> Any:
        parsed = parse(**options)
        if options:  # The caller wants a type of its own.
            return parsed
        return record_awaited(parsed) if inspect.isawaitable(parsed) else record_once(parsed)

    response.parse = recording_parse
    if response.http_response.is_closed and not inspect.iscoroutinefunction(parse):
        response.parse()
