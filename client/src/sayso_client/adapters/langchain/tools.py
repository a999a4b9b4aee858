"""The gate. It sits in `BaseTool.run`, below all middleware, so what was approved is what runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.types import Command

from sayso_client.adapters.langchain.execution import Execution, current_execution, current_gate
from sayso_client.adapters.shared import ToolGate, running_tool, text_for_model, with_note
from sayso_client.connection import Flow
from sayso_client.encoding import Json, describe, plain
from sayso_client.errors import SaysoError


def run_tool(original: Any, tool: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
    if (execution := current_execution.get()) is None:
        return original(tool, tool_input, *args, **options)
    call = _Call(execution, tool, tool_input, options)
    try:
        approved = execution.run.connection.perform(call.start())
        with call.running():
            return call.finish(original(tool, approved, *args, **options))
    except SaysoError as error:
        return call.refusal(error)


async def arun_tool(original: Any, tool: Any, tool_input: Any, *args: Any, **options: Any) -> Any:
    if (execution := current_execution.get()) is None:
        return await original(tool, tool_input, *args, **options)
    call = _Call(execution, tool, tool_input, options)
    try:
        approved = await execution.run.connection.aperform(call.start())
        with call.running():
            return call.finish(await original(tool, approved, *args, **options))
    except SaysoError as error:
        return call.refusal(error)


class _Call:
    def __init__(self, execution: Execution, tool: Any, tool_input: Any, options: Json) -> None:
        self.execution, self.name, self.input = execution, tool.name, tool_input
        self.call_id: str | None = options.get("tool_call_id")
        given = tool_input if isinstance(tool_input, dict) else {next(iter(tool.args), "input"): tool_input}
        # The graph's state, its store and the like: the model did not write them, and nobody edits them.
        arguments = tool._filter_injected_args(given)
        self.injected = {name: value for name, value in given.items() if name not in arguments}
        self.spent = execution.take(tool.name, arguments, self.call_id)
        self.permission = self.spent or (current_gate.get() or ToolGate()).permission(
            execution.run,
            tool.name,
            arguments,
            call_id=self.call_id,
            schema=convert_to_openai_tool(tool).get("function", {}).get("parameters"),
            editable=isinstance(tool_input, dict),
            key=self._key(options.get("config"), arguments),
        )

    def _key(self, config: Any, arguments: Json) -> object:
        """The same after a restart from the checkpoint, because the namespace holds the task's id."""
        where = ensure_config(config)["configurable"]
        if not (self.call_id and where.get("__pregel_checkpointer")):
            return None
        return plain([where.get("thread_id"), where.get("checkpoint_ns"), self.call_id, arguments])

    def start(self) -> Flow[Any]:
        """Return the input that the tool may run with."""
        if self.spent:
            return self.input
        yield from self.permission.starting()
        return self.permission.arguments | self.injected if self.permission.is_edited else self.input

    @contextmanager
    def running(self) -> Iterator[None]:
        try:
            with running_tool(self.permission):
                yield
        except GraphInterrupt:  # The graph will call the tool again, with the answer.
            if self.permission.decision:
                self.execution.keep(self.permission)
            raise
        except ParentCommand:
            self.permission.result("Handed over to the parent graph.")
            raise
        except Exception as error:
            self.permission.result(describe(error), is_error=True)
            raise

    def finish(self, output: Any) -> Any:
        update = output.update if isinstance(output, Command) and isinstance(output.update, dict) else {}
        candidates = [output, *update.get("messages", ())]
        message = next((each for each in candidates if isinstance(each, ToolMessage)), None)
        if message is None:
            self.permission.result(output)
            return output if isinstance(output, Command) else with_note(self.permission, output)
        self.permission.result(message.content, is_error=message.status == "error")
        message.content = with_note(self.permission, message.content)
        return output

    def refusal(self, error: SaysoError) -> Any:
        text = text_for_model(error)
        if self.call_id is None:
            return text
        return ToolMessage(text, tool_call_id=self.call_id, name=self.name, status="error")
