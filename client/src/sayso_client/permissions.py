"""`run.permission`: ask about one tool call, spend the approval, and report the result."""

from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Any

from typing_extensions import Self

from sayso_client.blocks import ToolCall
from sayso_client.connection import Flow
from sayso_client.decisions import Decision
from sayso_client.encoding import Json, as_text
from sayso_client.requests import Permit

if TYPE_CHECKING:
    from sayso_client.runs import BaseRun

# Set by an adapter, while the framework runs the tool.
running_permission: ContextVar["Permission | None"] = ContextVar("sayso_running_permission", default=None)


class Permission:
    """Entering, with `with` or `async with`, returns only if the call may run now, with `arguments`.

    Where a framework runs the tool between two callbacks, use `start` or `astart`, and then `result`.
    """

    def __init__(self, run: "BaseRun", block: ToolCall, body: Json) -> None:
        self.run, self.block = run, block
        self.arguments: Json = body["arguments"]
        self.decision: Decision | None = None  # It stays None for an ungated call that no rule stopped.
        self.inner_permits: list[Permit] = []  # Those of the gated functions that the tool called.
        self._connection = run.connection
        self._permit = Permit(run.connection, run, body, block)
        self._is_open = self._is_decided = self._is_started = False

    @property
    def is_edited(self) -> bool:
        return self.decision is not None and self.decision.outcome == "edited"

    @property
    def request(self) -> Decision | None:
        """The request as it last stood, or None until it is open."""
        return self._permit.decision if self._permit.latest else None

    def start(self) -> Self:
        """Wait for the decision and spend the approval, or raise `Denied`."""
        self._connection.perform(self.starting())
        return self

    async def astart(self) -> Self:
        await self._connection.aperform(self.starting())
        return self

    def result(self, output: Any, *, is_error: bool = False) -> None:
        """Report what the call did. Only the first result counts."""
        self.block.result(output, is_error=is_error)

    def explain(self, result: Any) -> str:
        """The result as text for a model, followed by what the reviewer changed or said."""
        return self.decision.explain(result) if self.decision else as_text(result)

    def opening(self) -> Flow[None]:
        """The first step of `start`: put the request in the inbox, without waiting."""
        if not self._is_open:
            with self._permit.refusal_shown():
                # If nobody is asked, a gated function inside the tool may still take this block.
                self.block.is_claimed = yield from self._permit.open()
            self._is_open = True

    def deciding(self) -> Flow[None]:
        """The second step: wait for the decision. Until the third, an approval can still be withdrawn."""
        if self._is_decided:
            return
        yield from self.opening()
        if self._permit.latest:
            self.decision = yield from self._permit.obtain()
            self.arguments = self.decision.arguments or {}
        self._is_decided = True

    def withdrawing(self, reason: str) -> Flow[None]:
        """Take back a request that waits, or an approval that is not spent."""
        if self._permit.latest:
            yield from self._permit.cancel(reason)

    def starting(self) -> Flow[None]:
        if self._is_started:
            raise RuntimeError("A permission is for one call. Ask again with `run.permission(...)`.")
        yield from self.deciding()
        if self.decision:
            yield from self._permit.spend()
        else:
            self.block.begin()
        self._is_started = True

    def _ending(self, error: BaseException | None) -> Flow[None]:
        if error:
            yield from self._permit.report_failure(error)
        else:
            yield from self._permit.report(None)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._connection.perform(self._ending(error))

    async def __aenter__(self) -> Self:
        return await self.astart()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._connection.aperform(self._ending(error))
