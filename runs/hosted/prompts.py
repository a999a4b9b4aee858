"""What the model is offered at a step: the system text and the tools."""

import asyncio
import inspect
import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.utils import timezone

from runs.agent.agents import Agent, Context, Step
from runs.agent.tools import Tool, as_tools
from runs.conversation.history import Exchange, History, bodies, entries_of
from runs.conversation.values import json_text
from runs.hosted import builtins, memory, registry
from runs.hosted.workspace.tools import tools_for
from runs.models import Invocation
from runs.protocol import state_keys, strict_json

DEFAULT_INSTRUCTIONS = (
    "You are a careful assistant. Use your tools where they help, and never claim to have done what you have "
    "not. A person may review your actions: follow their decisions and guidance. Today is {current_date}."
)


class ProviderFailed(Exception):
    """A context provider raised an exception, or returned the wrong type."""


@dataclass(frozen=True)
class Offer:
    system: str
    tools: dict[str, Tool]


def fill(text: str, values: Mapping[str, Any]) -> str:
    """Replace each known `{name}`. All other braces stay as they are."""

    def replace(match: re.Match[str]) -> str:
        return json_text(values[match[1]]) if match[1] in values else match[0]

    return re.sub(r"\{\{\w+\}\}|\{(\w+)\}", replace, text)


def clock_at(now: datetime) -> dict[str, str]:
    return {
        "current_date": f"{now:%Y-%m-%d}",
        "current_time": f"{now:%H:%M:%S} UTC",
        "current_datetime": f"{now:%Y-%m-%d %H:%M:%S} UTC",
    }


def instructions_for(agent: Agent, run: Invocation) -> str:
    text = run.driver_state.get(state_keys.INSTRUCTIONS) or agent.instructions.strip() or DEFAULT_INSTRUCTIONS
    return fill(text, clock_at(timezone.now()) | (run.vars or {}))


def _static_tools(agent: Agent, run: Invocation) -> dict[str, Tool]:
    """The tools that need no context provider. On a name clash, the agent's own tool wins."""
    others = list(tools_for(agent.workspace)) if agent.workspace else []
    if agent.ask_user:
        others.append(builtins.ask_user)
    if agent.confirm:
        others.append(builtins.confirm)
    if team := list(filter(None, map(registry.find, agent.sub_agent_names))):
        others.append(builtins.delegate_to(tuple((each.name, each.description) for each in team)))
    others.extend(map(builtins.client_tool, run.driver_state.get(state_keys.CLIENT_TOOLS) or []))
    tools = dict(agent.own_tools)
    for each in others:
        tools.setdefault(each.name, each)
    return tools


def offer_for(agent: Agent, run: Invocation, number: int, exchanges: list[Exchange]) -> Offer:
    """Build the prompt and tools for step `number`, which follows `exchanges`."""
    parts = [instructions_for(agent, run), run.driver_state.get(state_keys.EXTRA_INSTRUCTIONS)]
    tools = _static_tools(agent, run)
    for provider in _providers(agent):
        step = Step(
            number=number,
            run_id=str(run.id),
            session_id=str(run.session_id),
            project=run.project.slug,
            agent=agent.name,
            input=run.input,
            vars=strict_json.clone(run.vars or {}),
            messages=strict_json.clone(bodies(entries_of(exchanges))),
        )
        try:
            context = _as_context(provider(step))
            parts.append(context.system)
            for each in as_tools(context.tools):
                tools.setdefault(each.name, each)
        except Exception as error:
            name = getattr(provider, "__name__", type(provider).__name__)
            cause = f"The context provider '{name}' failed. {type(error).__name__}: {error}"
            raise ProviderFailed(cause) from error
    return Offer("\n\n".join(filter(None, parts)), tools)


def tools_of_open_turn(agent: Agent, run: Invocation) -> dict[str, Tool]:
    """The tools of the run's latest step, for a process that did not take that step itself."""
    tools = _static_tools(agent, run)
    others = run.tool_calls.filter(is_reported=False).exclude(name__in=tools)
    if _providers(agent) and others.exists():
        earlier = History(run).refresh().exchanges[:-1]
        return offer_for(agent, run, run.steps, earlier).tools
    return tools


def _providers(agent: Agent) -> list[Callable[[Step], Any]]:
    return [*agent.context, memory.recall] if agent.memory else list(agent.context)


def _as_context(given: Any) -> Context:
    if inspect.isawaitable(given):
        given = asyncio.run(_awaited(given))
    context = given if isinstance(given, Context) else Context("" if given is None else given)
    if not isinstance(context.system, str):
        raise TypeError(f"it must return text, a Context or None, not a {type(context.system).__name__}")
    return context


async def _awaited(awaitable: Awaitable[Any]) -> Any:
    return await awaitable
