"""`SaysoMiddleware`, for `create_agent`."""

from collections.abc import Collection
from typing import Any

from langchain.agents.middleware import AgentMiddleware
from langchain_core.messages import HumanMessage

from sayso_client.adapters.langchain import interception
from sayso_client.adapters.langchain.execution import Execution, current_execution, current_gate
from sayso_client.adapters.shared import ToolGate, holding, is_sub_agent
from sayso_client.connection import Flow
from sayso_client.encoding import Json
from sayso_client.errors import SaysoError
from sayso_client.runs import BaseRun


class SaysoMiddleware(AgentMiddleware):
    """Reports the agent's run, and asks before the tools named in `gate` and those that a rule stops."""

    def __init__(
        self, gate: Collection[str] = (), *, risk: str | None = None, expires_in: float | None = None
    ) -> None:
        super().__init__()
        self.gate = ToolGate(gate, risk, expires_in)
        interception.install()

    @property
    def name(self) -> str:
        return interception.MIDDLEWARE_NAME

    def before_model(self, state: Any, runtime: Any) -> Json | None:
        run = _execution().run
        return run.connection.perform(_guidance_as_update(run))

    async def abefore_model(self, state: Any, runtime: Any) -> Json | None:
        run = _execution().run
        return await run.connection.aperform(_guidance_as_update(run))

    def wrap_tool_call(self, request: Any, handler: Any) -> Any:
        with holding(current_gate, self._gate()):
            return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Any) -> Any:
        with holding(current_gate, self._gate()):
            return await handler(request)

    def _gate(self) -> ToolGate:
        _execution()  # Without one, the tool would run ungated.
        return self.gate.under(current_gate.get())


def _execution() -> Execution:
    if execution := current_execution.get():
        return execution
    raise SaysoError(
        "SaysoMiddleware cannot find its run. Start the agent with `invoke` or `ainvoke` from "
        "`sayso_client.adapters.langchain`. Async agents need Python 3.11 or later."
    )


def _guidance_as_update(run: BaseRun) -> Flow[Json | None]:
    """In the agent's state, guidance stays with the thread after this run."""
    guidance = [] if is_sub_agent(run) else (yield from run.collect_guidance())
    return {"messages": [HumanMessage(each.message) for each in guidance]} if guidance else None
