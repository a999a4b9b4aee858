"""The OpenAI Agents SDK: call `run_agent` in place of `Runner.run`."""

import asyncio
import inspect
from dataclasses import replace
from typing import Any

from agents import FunctionTool, RunConfig, RunHooks, Runner
from agents.run_config import ModelInputData

from sayso_client.adapters.guidance import GuidanceHistory
from sayso_client.encoding import Json, log_failure, plain, without_none
from sayso_client.errors import Aborted, SaysoError
from sayso_client.requests import Permit
from sayso_client.responses import as_json, reasoning_text, to_chat
from sayso_client.runs import BaseRun, require_run
from sayso_client.transcript import parse_arguments

_TOOL_FAILED = "An error occurred while running the tool"  # The SDK's text for a tool's exception.


async def run_agent(
    agent: Any, input: Any, *, risk: str | None = None, expires_in: float | None = None, **options: Any
) -> Any:
    """Run to the end inside the current run, asking in Sayso's inbox about each call that `needs_approval`.

    `options` are those of `Runner.run`. The result is its `RunResult`.
    """
    run = require_run()
    hooks = _ReportingHooks(run, options.pop("hooks", None) or RunHooks())
    config = options.pop("run_config", None) or RunConfig()
    config = RunConfig(**config) if isinstance(config, dict) else config
    hooks.user_filter = config.call_model_input_filter
    options |= {"hooks": hooks, "run_config": replace(config, call_model_input_filter=hooks.add_guidance)}
    result = await Runner.run(agent, input, **options)
    while result.interruptions:
        state = result.to_state()
        permits = [_permit_for(run, item, risk, expires_in) for item in result.interruptions]
        obtained = [run.connection.aperform(permit.obtain()) for permit in permits]
        outcomes = await asyncio.gather(*obtained, return_exceptions=True)
        # Spent only now that all are decided, so that an approval can be withdrawn until its tool runs.
        for item, permit, outcome in zip(result.interruptions, permits, outcomes, strict=True):
            try:
                if isinstance(outcome, BaseException):
                    raise outcome
                await run.connection.aperform(permit.spend())
            except Aborted:
                raise
            except SaysoError as error:
                state.reject(item, rejection_message=str(error))
            else:
                state.approve(item)
        options.pop("context", None)  # The state holds it, along with the approvals.
        result = await Runner.run(agent, state, **options)
    run.output = result.final_output
    return result


def _permit_for(run: BaseRun, item: Any, risk: str | None, expires_in: float | None) -> Permit:
    raw = as_json(item.raw_item)
    arguments = parse_arguments(raw["arguments"]) if isinstance(raw.get("arguments"), str) else None
    if not isinstance(arguments, dict):  # Shell, patch and computer calls each have a shape of their own.
        arguments = {
            key: value for key, value in raw.items() if key not in ("id", "call_id", "status", "type")
        }
    name = item.name or raw["type"]
    tool = next((each for each in _function_tools(item.agent) if each.name == name), None)
    body = without_none(
        tool_name=name,
        arguments=arguments,
        editable=False,  # The SDK runs the call that the model wrote, or nothing.
        data=without_none(risk_level=risk),
        schema=tool and _for_display(tool.params_json_schema),
        expires_in=expires_in,
    )
    return Permit(
        run.connection, run, body, run.transcript.call(name, arguments, raw.get("call_id") or raw.get("id"))
    )


def _for_display(schema: Json) -> Json:
    # Strict mode lists every parameter as required, yet the SDK fills in defaults for those a model omits.
    defaulted = {name for name, each in schema.get("properties", {}).items() if "default" in each}
    return schema | {"required": [name for name in schema.get("required", ()) if name not in defaulted]}


def _function_tools(agent: Any) -> list[Any]:
    return [tool for tool in agent.tools if isinstance(tool, FunctionTool)]


def _chat_tool(tool: Any) -> Json:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.params_json_schema}
    return {"type": "function", "function": plain(function)}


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
        if call.agent is not self.agent:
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
            tools = [_chat_tool(tool) for tool in _function_tools(agent)]
            model = agent.model if isinstance(agent.model, str) else getattr(agent.model, "model", None)
            self.is_recorded = self.run.transcript.record_input(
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
        if call := self.run.transcript.calls.get(getattr(context, "tool_call_id", "")):
            call.begin()
        await self.user_hooks.on_tool_start(context, agent, tool)

    async def on_tool_end(self, context: Any, agent: Any, tool: Any, result: object) -> None:
        if call := self.run.transcript.calls.get(getattr(context, "tool_call_id", "")):
            call.result(result, is_error=str(result).startswith(_TOOL_FAILED))
        await self.user_hooks.on_tool_end(context, agent, tool, result)
