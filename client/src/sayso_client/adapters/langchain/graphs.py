"""`invoke` and `ainvoke`: run a graph, and answer its interrupts from Sayso's inbox."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.types import Command

from sayso_client import ctrl_c
from sayso_client.adapters.langchain import interception
from sayso_client.adapters.langchain.execution import (
    Execution,
    aexecuting,
    current_gate,
    executing,
    thread_of,
)
from sayso_client.adapters.langchain.interrupts import Interrupt
from sayso_client.adapters.shared import ToolGate, holding
from sayso_client.connection import Flow
from sayso_client.encoding import Json, as_text, plain
from sayso_client.errors import SaysoError


def invoke(
    graph: Any,
    input: Any,
    config: Any = None,
    *,
    gate: Collection[str] = (),
    risk: str | None = None,
    expires_in: float | None = None,
    **options: Any,
) -> Any:
    """Run a graph to its end and return its state. `options` are those of `graph.invoke`."""
    tool_gate = ToolGate(gate, risk, expires_in)
    with executing(graph, input, config) as execution, _gated(execution, tool_gate), ctrl_c.relayed():
        if execution.run.is_taken_over and not isinstance(input, Command) and graph.get_state(config).next:
            input = None  # The same task, sent again after a restart: go on from the checkpoint.
        answers = _Answers(execution, graph, config)
        while interrupts := _interrupts_in(state := graph.invoke(input, config, **options)):
            input = execution.run.connection.perform(answers.resume(interrupts))
        return state


async def ainvoke(
    graph: Any,
    input: Any,
    config: Any = None,
    *,
    gate: Collection[str] = (),
    risk: str | None = None,
    expires_in: float | None = None,
    **options: Any,
) -> Any:
    """`invoke`, for asyncio."""
    async with aexecuting(graph, input, config) as execution:
        with _gated(execution, ToolGate(gate, risk, expires_in)):
            is_sent_again = execution.run.is_taken_over and not isinstance(input, Command)
            if is_sent_again and (await graph.aget_state(config)).next:
                input = None
            answers = _Answers(execution, graph, config)
            while interrupts := _interrupts_in(state := await graph.ainvoke(input, config, **options)):
                input = await execution.run.connection.aperform(answers.resume(interrupts))
            return state


@contextmanager
def _gated(execution: Execution, gate: ToolGate) -> Iterator[None]:
    interception.install()
    with execution.active(), holding(current_gate, gate.under(current_gate.get())):
        yield


def _interrupts_in(state: Any) -> Any:
    return state.get("__interrupt__") if isinstance(state, dict) else getattr(state, "interrupts", None)


class _Answers:
    def __init__(self, execution: Execution, graph: Any, config: Any) -> None:
        self.execution, self.graph, self.thread = execution, graph, thread_of(config)
        self.times_asked: Counter[str] = Counter()

    def resume(self, raised: Any) -> Flow[Any]:
        if not (self.graph.checkpointer and self.thread):
            raise SaysoError("The graph was interrupted, and needs a checkpointer and a thread_id to go on.")
        gate = current_gate.get() or ToolGate()
        taken: set[str] = set()
        interrupts = [Interrupt(self.execution, gate, each, self._key(each), taken) for each in raised]
        questions = [question for each in interrupts for question in each.questions]
        # All reach the inbox together. None is spent, and so each can be withdrawn, until all are decided.
        for question in questions:
            yield from question.open()
        for question in questions:
            yield from question.wait()
        resume: Json = {}
        for each in interrupts:
            resume[each.id] = yield from each.answer()
        return Command(resume=resume)

    def _key(self, interrupt: Any) -> list[Any]:
        """The same after a restart, and different when a node asks the same thing again."""
        identity = as_text([self.thread, interrupt.id, plain(interrupt.value)])
        self.times_asked[identity] += 1
        return [identity, self.times_asked[identity]]
