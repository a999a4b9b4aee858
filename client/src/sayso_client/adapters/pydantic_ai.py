"""pydantic-ai: call `run_agent` in place of `agent.run`."""

import asyncio
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any

from pydantic_ai import Agent, ApprovalRequired, CallDeferred, DeferredToolResults, ToolApproved, ToolDenied
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import UserPromptPart

from sayso_client.adapters.shared import (
    ToolGate,
    current_or_own_run,
    holding,
    intercept,
    is_sub_agent,
    running_tool,
    text_for_model,
    with_note,
)
from sayso_client.encoding import Json, as_text, describe, log_failure
from sayso_client.errors import SaysoError
from sayso_client.permissions import Permission
from sayso_client.recording import is_reported_by_adapter
from sayso_client.runs import BaseRun, current_run
from sayso_client.transcript import function_call, function_tool

_gate: ContextVar[ToolGate | None] = ContextVar("sayso_pydantic_ai_gate", default=None)


async def run_agent(
    agent: Any,
    prompt: Any = None,
    *,
    gate: Collection[str] = (),
    risk: str | None = None,
    expires_in: float | None = None,
    **options: Any,
) -> Any:
    """Run to the end, asking in Sayso's inbox about each call that requires approval or is named in `gate`.

    `options` are those of `agent.run`, and so is the result.
    """
    _join_every_agent()
    tool_gate = ToolGate(gate, risk, expires_in).under(_gate.get())
    session_id = options.get("conversation_id")
    async with current_or_own_run(agent.name or "pydantic-ai", prompt, session_id=session_id) as run:
        with holding(_gate, tool_gate), holding(is_reported_by_adapter, True):
            result = await agent.run(prompt, **options)
        if not is_sub_agent(run):
            run.output = result.output
        return result


@cache
def _join_every_agent() -> None:
    def start(original: Any, *args: Any, **options: Any) -> Any:
        if (gate := _gate.get()) and (run := current_run.get()):
            options["capabilities"] = [*(options.get("capabilities") or ()), _Sayso(run, gate)]
        return original(*args, **options)

    intercept(Agent, "iter", start)


class _Sayso(AbstractCapability):
    """Gates and reports one agent's run."""

    def __init__(self, run: BaseRun, gate: ToolGate) -> None:
        super().__init__()
        self.run, self.gate = run, gate
        self.is_top = not is_sub_agent(run)
        self.is_recorded = False
        self.schemas: dict[str, Json] = {}
        self.decided: dict[str, Permission] = {}  # By call id, until the tool starts.

    async def process_history(self, ctx: Any, messages: list[Any]) -> list[Any]:
        if self.is_top and (guidance := await self.run.connection.aperform(self.run.collect_guidance())):
            parts = [*messages[-1].parts, *(UserPromptPart(each.message) for each in guidance)]
            return [*messages[:-1], replace(messages[-1], parts=parts)]
        return messages

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        parameters = request_context.model_request_parameters
        definitions = [*parameters.function_tools, *parameters.output_tools]
        self.schemas = {each.name: each.parameters_json_schema for each in definitions}
        self.run.transcript.tool_names.update(self.schemas)
        with log_failure("the model's input"):
            if self.is_top:
                instructions = "\n\n".join(part.content for part in parameters.instruction_parts or ())
                messages = [{"role": "system", "content": instructions}] if instructions else []
                messages += [chat for each in request_context.messages for chat in _to_chat(each)]
                tools = [
                    function_tool(each.name, each.description, each.parameters_json_schema)
                    for each in definitions
                ]
                self.is_recorded = self.run.transcript.record_input(
                    messages, model=request_context.model.model_name, tools=tools
                )
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        with log_failure("the model's reply"):
            self.run.add_usage(response.usage.input_tokens, response.usage.output_tokens)
            if response.thinking:
                self.run.thinking(response.thinking)
            self.run.transcript.record_reply(next(_to_chat(response)), record=self.is_recorded)
        return response

    async def handle_deferred_tool_calls(self, ctx: Any, *, requests: Any) -> Any:
        async def answer(call: Any) -> Any:
            permission = self.decided.pop(call.tool_call_id, None) or self._permission(
                call, is_marked=True, metadata=requests.metadata.get(call.tool_call_id)
            )
            try:
                await self.run.connection.aperform(permission.deciding())
            except SaysoError as error:
                return ToolDenied(text_for_model(error))
            self.decided[call.tool_call_id] = permission
            return ToolApproved(override_args=permission.arguments if permission.is_edited else None)

        answers = await asyncio.gather(*map(answer, requests.approvals))
        call_ids = [call.tool_call_id for call in requests.approvals]
        return DeferredToolResults(approvals=dict(zip(call_ids, answers, strict=True))) if answers else None

    async def wrap_tool_execute(self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any) -> Any:
        is_approved = ctx.tool_call_approved
        permission = self.decided.pop(call.tool_call_id, None) or self._permission(
            call, editable=not is_approved
        )
        try:
            await self.run.connection.aperform(permission.deciding())
            if permission.decision and not is_approved:
                # Go through pydantic-ai's own approval, which validates an edit and tells the tool.
                self.decided[call.tool_call_id] = permission
                raise ApprovalRequired
            await permission.astart()
            with running_tool(permission):
                result = await handler(args)
        except (ApprovalRequired, CallDeferred):
            raise
        except Exception as error:
            permission.result(describe(error), is_error=True)
            if isinstance(error, SaysoError):
                return text_for_model(error)
            raise
        permission.result(result)
        return with_note(permission, result)

    def _permission(self, call: Any, **options: Any) -> Permission:
        name = call.tool_name
        options |= {"call_id": call.tool_call_id, "schema": self.schemas.get(name)}
        return self.gate.permission(self.run, name, call.args_as_dict(), **options)


def _to_chat(message: Any) -> Iterator[Json]:
    if message.kind == "response":
        calls = [
            function_call(call.tool_call_id, call.tool_name, call.args_as_json_str())
            for call in message.tool_calls
        ]
        yield {"role": "assistant", "content": message.text} | ({"tool_calls": calls} if calls else {})
        return
    for part in message.parts:
        if part.part_kind in ("system-prompt", "user-prompt"):
            yield {"role": part.part_kind.removesuffix("-prompt"), "content": as_text(part.content)}
        elif part.part_kind in ("tool-return", "retry-prompt"):
            text = part.model_response_str() if part.part_kind == "tool-return" else part.model_response()
            sender = (
                {"role": "tool", "tool_call_id": part.tool_call_id} if part.tool_name else {"role": "user"}
            )
            yield sender | {"content": text}
