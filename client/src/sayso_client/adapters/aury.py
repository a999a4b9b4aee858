"""aury-agent: give the agent `SaysoMiddleware`, and read its events through `report`."""

import asyncio
import json
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Collection
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

from aury.agents.core.base import BaseAgent
from aury.agents.core.context import get_current_ctx
from aury.agents.llm import LLMMessage
from aury.agents.middleware import BaseMiddleware, HookResult, MiddlewareChain, MiddlewareConfig

from sayso_client.adapters.guidance import GuidanceHistory
from sayso_client.adapters.shared import ToolGate, current_or_own_run, is_for_model, with_note
from sayso_client.blocks import ToolCall
from sayso_client.encoding import Json, as_text, log_failure, without_none
from sayso_client.errors import Aborted, SaysoError, denial
from sayso_client.permissions import Permission
from sayso_client.runs import BaseRun, current_run
from sayso_client.transcript import function_call

_CATCH_UP_SECONDS = 2.0


class _State:
    """What the middleware and `report` share about one run."""

    def __init__(self, run: BaseRun) -> None:
        self.root: str | None = None
        self.guidance: GuidanceHistory[Any] = GuidanceHistory(
            run, lambda m: m.tool_call_id or str(m.content), LLMMessage.user
        )
        self.reported: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.calls: dict[str, ToolCall] = {}  # By block id.
        self.last_text_block: str | None = None
        self.chains: dict[Any, Any] = {}  # By sub-agent: its middleware, with its parent's gate added.
        self.failure: SaysoError | None = None  # aury would give a hook's exception to the model.


_states: dict[BaseRun | None, _State] = {}
# Of the tool call that this task runs. A sub-agent's task inherits them.
_gate: ContextVar[ToolGate | None] = ContextVar("sayso_aury_gate", default=None)
_permission: ContextVar[Permission | None] = ContextVar("sayso_aury_permission", default=None)


async def report(events: AsyncIterable[Any], *, agent: str = "aury") -> AsyncIterator[Any]:
    """Pass on the events of `agent.run(...)`, and show them in the current run or a new run of `agent`."""
    _gate_sub_agents()
    async with current_or_own_run(agent) as run:
        state = _states[run] = _State(run)
        try:
            async for event in events:
                if hasattr(event, "block_id"):
                    with log_failure("an event"):
                        _report_event(run, state, event.to_dict())
                yield event
        finally:
            del _states[run]
        if run.aborted:
            raise Aborted("The run was aborted.")
        if state.failure:
            raise state.failure


@cache
def _gate_sub_agents() -> None:
    """aury passes no middleware on, so add ours to any agent that a tool call starts inside `report`."""
    own_chain = BaseAgent.middleware.fget

    def middleware(agent: Any) -> Any:
        chain, state = own_chain(agent), _states.get(current_run.get())
        own = chain.middlewares if chain else []
        if not (state and _gate.get()) or any(isinstance(each, SaysoMiddleware) for each in own):
            return chain
        if agent not in state.chains:
            state.chains[agent] = MiddlewareChain([*own, SaysoMiddleware()])
        return state.chains[agent]

    BaseAgent.middleware = property(middleware)


def _report_event(run: BaseRun, state: _State, event: Json) -> None:
    data = event["data"] = dict(event["data"] or {})
    if event["kind"] == "tool_use":
        if event["op"] == "delta":
            data.pop("call_id", None)  # Each delta repeats it, and the merge would join the repeats.
        if (call := state.calls.get(event["block_id"])) and data.get("status") in ("success", "failed"):
            if "error" in data:  # A tool that raises or times out skips `on_tool_end`.
                call.result(data["error"], is_error=True)
            if call.has_ended:  # aury reports a skipped tool as a success.
                return
        if call and call.has_ended:
            data.pop("status", None)
        if data.get("status") == "ready":
            state.reported[data["call_id"]].set()
    elif not event["parent_id"] and event["kind"] == "error" and not data.get("recoverable"):
        run.error = data.get("message", "The agent failed.")
    elif not event["parent_id"] and event["kind"] == "text":
        state.last_text_block = event["block_id"]
    run.emit(event)


def _current() -> tuple[BaseRun, _State]:
    run = current_run.get()
    if run is None or run not in _states:
        raise SaysoError("Read the agent's events through `sayso_client.adapters.aury.report`.")
    return run, _states[run]


class SaysoMiddleware(BaseMiddleware):
    """Gates the tools named in `gate` and those with `requires_permission`, and handles aury's questions."""

    _config = MiddlewareConfig(priority=-1_000_000)  # First: a middleware that answers ends the chain.

    def __init__(
        self, gate: Collection[str] = (), *, risk: str | None = None, expires_in: float | None = None
    ):
        super().__init__()
        self.gate = ToolGate(gate, risk, expires_in)

    async def on_request(self, request: Json) -> Json:
        run, state = _current()
        if state.failure:
            raise state.failure
        context = get_current_ctx()
        state.root = state.root or context.invocation_id
        if context.invocation_id != state.root:
            run.transcript.tool_names.update(tool.name for tool in request.get("tools") or ())
            return request
        messages = await state.guidance.merge_into(request["messages"])
        with log_failure("the model's input"):
            tools = [tool.to_openai() for tool in request.get("tools") or ()]
            run.transcript.record_input(
                [_to_chat(each) for each in messages], model=context.llm.model, tools=tools
            )
        return request | {"messages": messages}

    async def on_response(self, response: Json) -> Json:
        run, state = _current()
        with log_failure("the model's reply"):
            usage = response.get("usage") or {}
            run.add_usage(usage.get("input_tokens"), usage.get("output_tokens"))
            # A reply with tool calls is read from the next request, since this hook only learns their number.
            if (
                get_current_ctx().invocation_id == state.root
                and response["text"]
                and not response["tool_calls"]
            ):
                reply = {"role": "assistant", "content": response["text"]}
                run.transcript.append([reply], block_ids=[state.last_text_block])
        return response

    async def on_tool_call(self, tool: Any, params: Json) -> Any:
        run, state = _current()
        # Read before the first await: parallel calls share the context, and each overwrites these.
        call_id, block_id = get_current_ctx().tool_call_id, get_current_ctx().tool_block_id
        with suppress(asyncio.TimeoutError):  # Events pass through a queue, and must reach the page first.
            await asyncio.wait_for(state.reported[call_id].wait(), _CATCH_UP_SECONDS)
        del state.reported[call_id]
        call = run.transcript.call(tool.name, params, call_id, exists=bool(block_id), block_id=block_id)
        state.calls[call.id] = call
        _gate.set(gate := self.gate.under(_gate.get()))
        _permission.set(None)
        try:
            if question := _question_of(tool, params):
                return HookResult.skip(await self._ask(run, call, *question))
            permission = await gate.permission(
                run,
                tool.name,
                params,
                is_marked=tool.config.requires_permission,
                block=call,
                schema=tool.parameters,
                message=tool.config.permission_message,
            ).astart()
        except SaysoError as error:
            if not call.has_ended:
                call.refuse(error)
            if not is_for_model(error):
                state.failure = error
            return HookResult.skip(str(error))  # `stop` would still run the tool.
        _permission.set(permission)
        if not permission.is_edited:
            return HookResult.proceed()
        if not permission.arguments:
            params.clear()  # aury takes empty arguments in `retry` for no change.
        return HookResult.retry(permission.arguments)

    async def _ask(self, run: BaseRun, call: ToolCall, hitl_type: str, data: Json) -> str:
        call.patch({"status": "waiting"})
        fields = {"block_id": call.id, "tool_call_id": call.call_id, "expires_in": self.gate.expires_in}
        decision = await run.connection.aperform(run.request_decision(hitl_type, data, **fields))
        if decision.outcome not in ("replied", "approved"):
            raise denial(decision)
        answer = as_text(decision.value) if decision.outcome == "replied" else decision.explain("Confirmed.")
        call.result(answer)
        return answer

    async def on_tool_end(self, tool: Any, result: Any) -> Any:
        if permission := _permission.get():
            permission.result(result.output, is_error=result.is_error)
            result.truncated_output = with_note(permission, result.truncated_output)
            result.output = with_note(permission, result.output)
        return HookResult.proceed()


def _question_of(tool: Any, params: Json) -> tuple[str, Json] | None:
    classes = {each.__name__ for each in type(tool).__mro__ if each.__module__.startswith("aury.")}
    if "AskUserTool" in classes:
        options = params.get("options") or params.get("choices")
        return "ask_user", {
            "message": params.get("question"),
            "options": options,
            "context": params.get("context"),
        }
    if "ConfirmTool" in classes:
        return "confirm", {name: params.get(name) for name in ("action", "details", "risk_level")}
    return None


def _to_chat(message: Any) -> Json:
    chat = without_none(role=message.role, content=message.content, tool_call_id=message.tool_call_id)
    if message.role == "assistant" and isinstance(message.content, list):
        parts = message.content
        chat["content"] = "".join(part["text"] for part in parts if part["type"] == "text") or None
        if uses := [part for part in parts if part["type"] == "tool_use"]:
            chat["tool_calls"] = [
                function_call(use["id"], use["name"], json.dumps(use["input"], ensure_ascii=False))
                for use in uses
            ]
    return chat
