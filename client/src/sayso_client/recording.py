"""Recording an `openai` client's calls into the current run."""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from functools import wraps
from typing import Any

from sayso_client.blocks import Block
from sayso_client.encoding import Json, only_logged
from sayso_client.responses import as_json, thinking_in, to_chat, to_chat_tools
from sayso_client.runs import BaseRun, current_run
from sayso_client.transcript import function_call


class _Turn:
    """One call to a model. A subclass reads one of OpenAI's two wire formats."""

    def __init__(self, run: BaseRun, request: Json) -> None:
        self.run, self.request = run, request
        self.is_recorded = False
        self.blocks: dict[str, Block] = {}

    def begin(self) -> None:
        raise NotImplementedError

    def take_piece(self, piece: Json) -> None:
        raise NotImplementedError

    def take_whole(self, response: Json) -> None:
        raise NotImplementedError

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
        self.run.transcript.say(reply, record=self.is_recorded, block_id=self.close_blocks("completed"))


class _ChatTurn(_Turn):
    def begin(self) -> None:
        self.words: list[str] = []
        self.calls: dict[int, Json] = {}
        given = [as_json(message) for message in self.request["messages"]]
        tools = [as_json(tool) for tool in self.request.get("tools") or ()] or None
        self.is_recorded = self.run.transcript.hear(given, model=self.request.get("model"), tools=tools)

    def take_piece(self, piece: Json) -> None:
        self._count(piece)
        for choice in (each for each in piece.get("choices", ()) if not each.get("index")):
            delta = choice.get("delta", {})
            self.stream("thinking", delta.get("reasoning_content") or delta.get("reasoning"))
            self.stream("text", delta.get("content"))
            self.words.append(delta.get("content", ""))
            for part in delta.get("tool_calls", ()):
                call = self.calls.setdefault(part.get("index", len(self.calls)), function_call("", "", ""))
                call["id"] = part.get("id") or call["id"]
                call["function"]["name"] = part.get("function", {}).get("name") or call["function"]["name"]
                call["function"]["arguments"] += part.get("function", {}).get("arguments", "")
            if choice.get("finish_reason") and self.words:
                calls = {"tool_calls": list(self.calls.values())} if self.calls else {}
                reply = {"role": "assistant", "content": "".join(self.words) or None} | calls
                self.words, self.calls = [], {}
                self.end(reply, None)

    def take_whole(self, response: Json) -> None:
        self._count(response)
        said = response["choices"][0]["message"]
        reply = {"role": "assistant", "content": said.get("content")}
        functions = [call for call in said.get("tool_calls", ()) if "function" in call]
        if functions:
            reply["tool_calls"] = [
                function_call(call["id"], call["function"]["name"], call["function"]["arguments"])
                for call in functions
            ]
        if said.get("refusal"):
            reply["refusal"] = said["refusal"]
        self.end(reply, said.get("reasoning_content") or said.get("reasoning"))

    def _count(self, response: Json) -> None:
        usage = response.get("usage", {})
        self.run.add_usage(usage.get("prompt_tokens"), usage.get("completion_tokens"))


class _ResponsesTurn(_Turn):
    def begin(self) -> None:
        given = to_chat(self.request.get("input") or [], self.request.get("instructions") or None)
        tools = to_chat_tools(self.request.get("tools") or ()) or None
        # With the history kept by the provider, the input is only what is new.
        goes_on = bool(self.request.get("previous_response_id") or self.request.get("conversation"))
        hear = self.run.transcript.hear
        self.is_recorded = hear(given, model=self.request.get("model"), tools=tools, only_new=goes_on)

    def take_piece(self, piece: Json) -> None:
        if piece["type"] == "response.output_text.delta":
            self.stream("text", piece["delta"])
        elif piece["type"] in ("response.reasoning_summary_text.delta", "response.reasoning_text.delta"):
            self.stream("thinking", piece["delta"])
        elif piece["type"] in ("response.completed", "response.incomplete"):
            self.take_whole(piece["response"])

    def take_whole(self, response: Json) -> None:
        usage = response.get("usage", {})
        self.run.add_usage(usage.get("input_tokens"), usage.get("output_tokens"))
        thinking: str | None = thinking_in(response["output"])
        for reply in to_chat(response["output"]):
            self.end(reply, thinking)
            thinking = None


class _WatchedStream:
    """The SDK's stream, sync or async, with each piece shown to a turn on its way."""

    def __init__(self, stream: Any, turn: _Turn) -> None:
        self._stream, self._turn = stream, turn

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def _pass_on(self, piece: Any) -> Any:
        with only_logged("a model's stream"):
            self._turn.take_piece(as_json(piece))
        return piece

    def __next__(self) -> Any:
        return self._pass_on(next(self._stream))

    async def __anext__(self) -> Any:
        return self._pass_on(await anext(self._stream))

    def __iter__(self) -> Iterator[Any]:
        try:
            yield from map(self._pass_on, self._stream)
        finally:
            self._turn.close_blocks("aborted")  # A stream that reached its end has none open.

    async def __aiter__(self) -> AsyncIterator[Any]:
        try:
            async for piece in self._stream:
                yield self._pass_on(piece)
        finally:
            self._turn.close_blocks("aborted")

    def __enter__(self) -> "_WatchedStream":
        return self

    def __exit__(self, *exception: object) -> None:
        self._stream.close()

    async def __aenter__(self) -> "_WatchedStream":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._stream.close()


def record(client: Any) -> None:
    for resource, kind in ((client.chat.completions, _ChatTurn), (client.responses, _ResponsesTurn)):
        for name in ("create", "parse"):
            if not hasattr(getattr(resource, name), "sayso_records"):
                setattr(resource, name, _recorded(getattr(resource, name), kind))


def _recorded(method: Callable[..., Any], kind: type[_Turn]) -> Callable[..., Any]:
    @wraps(method)
    def call(*arguments: Any, **request: Any) -> Any:
        run = current_run.get()
        if run is None:
            return method(*arguments, **request)
        # An iterator can be read only once, and both the SDK and the turn read these.
        request = {
            name: list(value) if isinstance(value, Iterator) else value for name, value in request.items()
        }
        turn = kind(run, request)
        with only_logged("a model's input"):
            turn.begin()
        response = method(*arguments, **request)
        return _when_ready(response, turn) if inspect.isawaitable(response) else _watch(response, turn)

    call.sayso_records = True  # type: ignore[attr-defined]
    return call


async def _when_ready(response: Awaitable[Any], turn: _Turn) -> Any:
    return _watch(await response, turn)


def _watch(response: Any, turn: _Turn) -> Any:
    if hasattr(response, "__next__") or hasattr(response, "__anext__"):
        return _WatchedStream(response, turn)
    if hasattr(response, "model_dump"):  # Not so for `with_raw_response`, whose body is the caller's to read.
        with only_logged("a model's reply"):
            turn.take_whole(as_json(response))
    return response
