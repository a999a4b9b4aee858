"""Where the adapter enters LangChain: a graph's start, a model's call and a tool's call."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from functools import cache
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.tools import BaseTool
from langchain_core.tracers.context import register_configure_hook
from langgraph.pregel import Pregel

from sayso_client import ctrl_c
from sayso_client.adapters.langchain.execution import aexecuting, current_execution, executing
from sayso_client.adapters.langchain.models import current_recorder
from sayso_client.adapters.langchain.tools import arun_tool, run_tool
from sayso_client.adapters.shared import intercept, is_sub_agent
from sayso_client.runs import current_run

MIDDLEWARE_NAME = "SaysoMiddleware"
_END = object()


@cache
def install() -> None:
    register_configure_hook(current_recorder, inheritable=True)
    intercept(BaseTool, "run", run_tool)
    intercept(BaseTool, "arun", arun_tool)
    intercept(BaseChatModel, "generate_prompt", _generate)
    intercept(BaseChatModel, "agenerate_prompt", _agenerate)
    # Middleware has no hook around a whole execution, and its last one does not run after an error.
    intercept(Pregel, "stream", _for_agents_with_the_middleware(_stream))
    intercept(Pregel, "astream", _for_agents_with_the_middleware(_astream))


def _for_agents_with_the_middleware(stream: Any) -> Any:
    def start(original: Any, graph: Any, input: Any, config: Any = None, **options: Any) -> Any:
        items = original(graph, input, config, **options)
        if current_execution.get() or f"{MIDDLEWARE_NAME}.before_model" not in graph.nodes:
            return items
        return stream(items, graph, input, config)

    return start


def _stream(items: Any, graph: Any, input: Any, config: Any) -> Iterator[Any]:
    outer = current_run.get()
    with executing(graph, input, config) as execution, closing(items):
        current_run.set(outer)  # The caller's own code, between two items, is not part of this run.
        while True:
            with execution.active(), ctrl_c.relayed():
                item = next(items, _END)
            if item is _END:
                return
            yield item


async def _astream(items: Any, graph: Any, input: Any, config: Any) -> AsyncIterator[Any]:
    outer = current_run.get()
    async with aexecuting(graph, input, config) as execution, aclosing(items):
        current_run.set(outer)
        while True:
            with execution.active():
                item = await anext(items, _END)
            if item is _END:
                return
            yield item


def _generate(original: Any, model: Any, prompts: Any, *args: Any, **options: Any) -> Any:
    """Gives guidance, pause and abort to a graph that does not have the middleware."""
    if (execution := current_execution.get()) and len(prompts) == 1 and not is_sub_agent(execution.run):
        messages = execution.run.connection.perform(execution.guidance.merging(prompts[0].to_messages()))
        prompts = [ChatPromptValue(messages=messages)]
    return original(model, prompts, *args, **options)


async def _agenerate(original: Any, model: Any, prompts: Any, *args: Any, **options: Any) -> Any:
    if (execution := current_execution.get()) and len(prompts) == 1 and not is_sub_agent(execution.run):
        prompts = [ChatPromptValue(messages=await execution.guidance.merge_into(prompts[0].to_messages()))]
    return await original(model, prompts, *args, **options)
