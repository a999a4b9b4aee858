"""The OpenAI Agents SDK: call `run_agent` in place of `Runner.run`."""

import asyncio
import copy
import inspect
import json
from collections.abc import Collection
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any

from agents import (
    AgentBase,
    FunctionTool,
    RunConfig,
    RunHooks,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    UserError,
)
from agents.run_config import ModelInputData

from sayso_client.adapters.guidance import GuidanceHistory
from sayso_client.adapters.openai_agents_tools import BuiltInTools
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
from sayso_client.encoding import Json, describe, log_failure
from sayso_client.errors import SaysoError
from sayso_client.permissions import Permission
from sayso_client.recording import is_reported_by_adapter
from sayso_client.responses import as_json, reasoning_text, to_chat
from sayso_client.runs import BaseRun
from sayso_client.transcript import function_tool, parse_arguments

_TOOL_FAILED = "An error occurred while running the tool"  # The SDK's text for a tool's exception.
_ITEM_FIELDS = ("id", "call_id", "name", "status", "type")

_calls: ContextVar["_Calls | None"] = ContextVar("sayso_openai_agents", default=None)


async def run_agent(
    agent: Any,
    input: Any,
    *,
    gate: Collection[str] = (),
    risk: str | None = None,
    expires_in: float | None = None,
    **options: Any,
) -> Any:
    """Run to the end, asking in Sayso's inbox about each call that `needs_approval` or is named in `gate`.

    `options` are those of `Runner.run`. The result is its `RunResult`.
    """
    _gate_every_agent()
    parent = _calls.get()
    session_id = getattr(options.get("session"), "session_id", None)
    async with current_or_own_run(agent.name, input, session_id=session_id) as run:
        calls = _Calls(run, ToolGate(gate, risk, expires_in).under(parent.gate if parent else None))
        try:
            with holding(_calls, calls), holding(is_reported_by_adapter, True):
                result = await _run_to_end(calls, agent, input, options)
        except UserError as error:  # The SDK wraps whatever a tool's guardrail raises.
            if isinstance(error.__cause__, SaysoError):
                raise error.__cause__ from None
            raise
        if not is_sub_agent(run):
            run.output = result.final_output
        return result


async def _run_to_end(calls: "_Calls", agent: Any, input: Any, options: Json) -> Any:
    hooks = _ReportingHooks(calls.run, options.pop("hooks", None) or RunHooks())
    config = options.pop("run_config", None) or RunConfig()
    config = RunConfig(**config) if isinstance(config, dict) else config
    hooks.user_filter = config.call_model_input_filter
    options |= {"hooks": hooks, "run_config": replace(config, call_model_input_filter=hooks.add_guidance)}
    result = await Runner.run(agent, input, **options)
    while result.interruptions:
        state = result.to_state()
        await asyncio.gather(*(calls.decide(state, item) for item in result.interruptions))
        options.pop("context", None)  # The state holds it, along with the approvals.
        result = await Runner.run(agent, state, **options)
    return result


@cache
def _gate_every_agent() -> None:
    async def get_all_tools(original: Any, *args: Any, **kwargs: Any) -> Any:
        tools, calls = await original(*args, **kwargs), _calls.get()
        if calls:  # The SDK lists the tools before each model call.
            calls.built_in.raise_swallowed_error()
        return [calls.gated(tool) for tool in tools] if calls else tools

    intercept(AgentBase, "get_all_tools", get_all_tools)


class _Calls:
    """The permissions of one run's tool calls, those of its handoffs and sub-agents included."""

    def __init__(self, run: BaseRun, gate: ToolGate) -> None:
        self.run, self.gate = run, gate
        self.schemas: dict[str, Json] = {}
        self.decided: dict[tuple[str, str], Permission] = {}  # By tool name and call id, as is `started`.
        self.started: dict[tuple[str, str], Permission] = {}
        self.built_in = BuiltInTools(run, gate, self.decided)

    async def decide(self, state: Any, item: Any) -> None:
        """Answer one of the SDK's interruptions."""
        raw = as_json(item.raw_item)
        name, call_id = item.name or raw["type"], raw.get("call_id") or raw.get("id")
        is_function = raw.get("type") == "function_call"
        arguments = parse_arguments(raw["arguments"]) if isinstance(raw.get("arguments"), str) else None
        if not isinstance(arguments, dict):  # Shell, patch and computer calls each have a shape of their own.
            arguments = {key: raw[key] for key in raw if key not in _ITEM_FIELDS}
        permission = self._permission(name, arguments, call_id, is_marked=True, editable=is_function)
        try:
            # A function's approval is spent as it starts, and can be withdrawn until then.
            await self.run.connection.aperform(
                permission.deciding() if is_function else permission.starting()
            )
        except SaysoError as error:
            state.reject(item, rejection_message=text_for_model(error))
        else:
            self.decided[name, call_id] = permission
            state.approve(item)

    def gated(self, tool: Any) -> Any:
        """A copy that waits in a guardrail, where the wait does not count against the tool's timeout."""
        self.run.transcript.tool_names.add(tool.name)
        if not isinstance(tool, FunctionTool):
            return self.built_in.gated(tool)
        self.schemas[tool.name] = _for_display(tool.params_json_schema)
        gated = copy.copy(tool)
        gated.tool_input_guardrails = [*(tool.tool_input_guardrails or ()), ToolInputGuardrail(self._start)]
        gated.on_invoke_tool = invoker = _Invoker(self, gated)
        if callable(tool.needs_approval):
            gated.needs_approval = invoker.needs_approval
        return gated

    async def _start(self, data: Any) -> Any:
        context = data.context
        name, call_id = key = context.tool_name, context.tool_call_id
        arguments = parse_arguments(context.tool_arguments)
        if not isinstance(arguments, dict):
            return ToolGuardrailFunctionOutput.reject_content("The arguments must be a JSON object.")
        permission = self.decided.pop(key, None) or self._permission(name, arguments, call_id)
        try:
            self.started[key] = await permission.astart()
        except SaysoError as error:
            return ToolGuardrailFunctionOutput.reject_content(text_for_model(error))
        return ToolGuardrailFunctionOutput.allow()

    def _permission(self, name: str, arguments: Json, call_id: str, **options: Any) -> Permission:
        schema = self.schemas.get(name)
        return self.gate.permission(self.run, name, arguments, call_id=call_id, schema=schema, **options)


class _Invoker:
    """Runs a function tool with the approved arguments."""

    def __init__(self, calls: _Calls, tool: Any) -> None:
        self.calls, self.tool, self.invoke = calls, tool, tool.on_invoke_tool
        self.policy = tool.needs_approval

    async def needs_approval(self, context: Any, arguments: Json, call_id: str) -> Any:
        """As the SDK does for its own invoker: ask if the tool gets other values than the policy sees."""
        prepare = getattr(self.invoke, "prepare_arguments", None)
        prepared = prepare and prepare(json.dumps(arguments), self.tool.name)
        if prepared and not prepared.unchanged:
            return True
        verdict = self.policy(context, arguments, call_id)
        return await verdict if inspect.isawaitable(verdict) else verdict

    async def __call__(self, context: Any, arguments: str) -> Any:
        permission = self.calls.started[context.tool_name, context.tool_call_id]
        if permission.is_edited:
            arguments = context.tool_arguments = json.dumps(permission.arguments)
        try:
            with running_tool(permission):
                result = await self.invoke(context, arguments)
        except Exception as error:
            permission.result(describe(error), is_error=True)
            raise
        # An agent used as a tool returns nothing while one of its own calls waits, and is then called again.
        if result or not self.tool._is_agent_tool:
            permission.result(result, is_error=str(result).startswith(_TOOL_FAILED))
        return result if self.tool.output_json_schema else with_note(permission, result)


def _for_display(schema: Json) -> Json:
    # Strict mode lists every parameter as required, yet the SDK fills in defaults for those a model omits.
    defaulted = {name for name, each in schema.get("properties", {}).items() if "default" in each}
    return schema | {"required": [name for name in schema.get("required", ()) if name not in defaulted]}


def _item_key(item: Any) -> object:
    fields = as_json(item)
    return fields.get("type"), fields.get("call_id") or str(fields.get("content"))


class _ReportingHooks(RunHooks):
    """Reports the run, and forwards each hook to the caller's own hooks."""

    def __init__(self, run: BaseRun, user_hooks: Any) -> None:
        self.run, self.user_hooks = run, user_hooks
        self.user_filter: Any = None
        self.guidance: GuidanceHistory[Any] = GuidanceHistory(
            run, _item_key, lambda text: {"role": "user", "content": text}
        )
        self.agent: Any = None
        self.is_recorded = False

    async def add_guidance(self, call: Any) -> Any:
        model_input = self.user_filter(call) if self.user_filter else call.model_data
        model_input = await model_input if inspect.isawaitable(model_input) else model_input
        # An agent used as a tool shares the filter, but not the conversation.
        if call.agent is not self.agent or is_sub_agent(self.run):
            return model_input
        return ModelInputData(
            input=await self.guidance.merge_into(model_input.input), instructions=model_input.instructions
        )

    async def on_agent_start(self, context: Any, agent: Any) -> None:
        self.agent = agent
        await self.user_hooks.on_agent_start(context, agent)

    async def on_agent_end(self, context: Any, agent: Any, output: Any) -> None:
        await self.user_hooks.on_agent_end(context, agent, output)

    async def on_handoff(self, context: Any, from_agent: Any, to_agent: Any) -> None:
        await self.user_hooks.on_handoff(context, from_agent, to_agent)

    async def on_llm_start(
        self, context: Any, agent: Any, system_prompt: str | None, input_items: Any
    ) -> None:
        with log_failure("the model's input"):
            tools = [
                function_tool(tool.name, tool.description, tool.params_json_schema)
                for tool in agent.tools
                if isinstance(tool, FunctionTool)
            ]
            model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
            self.is_recorded = not is_sub_agent(self.run) and self.run.transcript.record_input(
                to_chat(input_items, system_prompt), model=model, tools=tools
            )
        await self.user_hooks.on_llm_start(context, agent, system_prompt, input_items)

    async def on_llm_end(self, context: Any, agent: Any, response: Any) -> None:
        with log_failure("the model's reply"):
            self.run.add_usage(response.usage.input_tokens, response.usage.output_tokens)
            if thinking := reasoning_text(response.output):
                self.run.thinking(thinking)
            for reply in to_chat(response.output):
                self.run.transcript.record_reply(reply, record=self.is_recorded)
        await self.user_hooks.on_llm_end(context, agent, response)

    async def on_tool_start(self, context: Any, agent: Any, tool: Any) -> None:
        await self.user_hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        await self.user_hooks.on_tool_end(context, agent, tool, result)
