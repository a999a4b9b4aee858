"""One execution of a graph, and the run that it reports to."""

import threading
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import convert_to_openai_messages
from langchain_core.runnables import ensure_config
from langgraph.types import Command

from sayso_client.adapters.guidance import GuidanceHistory
from sayso_client.adapters.langchain.models import Recorder, current_recorder, guidance_history
from sayso_client.adapters.shared import ToolGate, current_or_own_run, holding
from sayso_client.client import Sayso
from sayso_client.decisions import json_equal
from sayso_client.encoding import Json, describe, plain
from sayso_client.permissions import Permission
from sayso_client.recording import is_reported_by_adapter
from sayso_client.runs import BaseRun, current_run
from sayso_client.transcript import message_text

current_execution: ContextVar["Execution | None"] = ContextVar("sayso_langchain", default=None)
current_gate: ContextVar[ToolGate | None] = ContextVar("sayso_langchain_gate", default=None)


class Execution:
    def __init__(self, run: BaseRun) -> None:
        self.run = run
        self.guidance: GuidanceHistory[Any] = guidance_history(run)
        self._recorder = Recorder(run)
        self._spent: list[Permission] = []  # Approvals that an interrupt spent, until their tools start.
        self._lock = threading.Lock()

    @contextmanager
    def active(self) -> Iterator[None]:
        with (
            holding(current_execution, self),
            holding(current_run, self.run),
            holding(current_recorder, self._recorder),
            holding(is_reported_by_adapter, True),
        ):
            yield

    def keep(self, permission: Permission) -> None:
        with self._lock:
            self._spent.append(permission)

    def take(self, name: str, arguments: Json, call_id: str | None) -> Permission | None:
        """The spent approval for exactly this call, so that nobody is asked about it twice."""
        with self._lock:
            matching = [
                each
                for each in self._spent
                if each.block.name == name and json_equal(each.arguments, plain(arguments))
                if not each.block.has_ended
            ]
            matching.sort(key=lambda each: each.block.call_id != call_id)
            if matching:
                self._spent.remove(matching[0])
            return next(iter(matching), None)

    @contextmanager
    def settling(self) -> Iterator[None]:
        """Report the approvals that a node acted on without a tool: their outcome is the graph's."""
        try:
            yield
        except Exception as error:
            for permission in self._spent:
                permission.result(describe(error), is_error=True)
            raise
        for permission in self._spent:
            permission.result(None)


@contextmanager
def executing(graph: Any, input: Any, config: Any) -> Iterator[Execution]:
    if run := current_run.get():
        with (execution := Execution(run)).settling():
            yield execution
    else:
        with Sayso().run(**_start(graph, input, config)), executing(graph, input, config) as execution:
            yield execution


@asynccontextmanager
async def aexecuting(graph: Any, input: Any, config: Any) -> AsyncIterator[Execution]:
    async with current_or_own_run(**_start(graph, input, config)) as run:
        with (execution := Execution(run)).settling():
            yield execution


def thread_of(config: Any) -> str | None:
    thread_id = ensure_config(config)["configurable"].get("thread_id")
    return None if thread_id is None else str(thread_id)


def _start(graph: Any, input: Any, config: Any) -> Json:
    thread = thread_of(config)
    return {
        "agent": graph.name,
        "input": None if isinstance(input, Command) else _input_text(input),
        "session_id": thread,
        "take_over": bool(thread and graph.checkpointer),
    }


def _input_text(input: Any) -> Any:
    messages = input.get("messages") if isinstance(input, dict) else input
    if not messages:
        return input
    try:
        return message_text(
            convert_to_openai_messages(messages if isinstance(messages, list) else [messages])[-1]
        )
    except (ValueError, NotImplementedError):  # The state is not a conversation.
        return input
