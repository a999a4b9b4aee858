"""Putting a request to a person, and spending an approval."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import quote

from sayso_client.blocks import ToolCall
from sayso_client.connection import REPLY_SECONDS, Call, Connection, Flow, send
from sayso_client.decisions import Decision, same
from sayso_client.encoding import Json, describe, plain
from sayso_client.errors import Aborted, AlreadyStarted, Pending, Refused, SaysoError, denial
from sayso_client.reporter import Outbox

if TYPE_CHECKING:
    from sayso_client.runs import BaseRun

T = TypeVar("T")

POLL_SECONDS = 25  # Below the idle limit of common proxies.
PAUSE_SECONDS = 1.0

last_decision: ContextVar[Decision | None] = ContextVar("sayso_last_decision", default=None)


class Request:
    """One request. If `body` names its `hitl_id`, it outlives this process for another to collect."""

    decision: Decision

    def __init__(self, connection: Connection, run: "BaseRun | None", body: Json) -> None:
        self.connection, self.run, self.body = connection, run, body
        self.shown: Json = {}
        self.on_pending: Callable[[Decision], None] | None = None

    @property
    def path(self) -> str:
        return f"/requests/{quote(self.decision.hitl_id, safe='')}"

    def decide(self, *, wait: bool = True) -> Flow[Decision]:
        last_decision.set(None)
        body = self.body
        if self.run:
            # First, so that the reviewer sees the steps that led here.
            yield from self.run.outbox.flush()
            body = body | {"invocation_id": self.run.outbox.run_id}
        yield from self._call(Call("/requests", body), self.connection.retry_for)
        if self.decision.outcome == "pending" and self.on_pending:
            self.on_pending(self.decision)
        try:
            if wait:
                yield from self._wait_for_answer()
        except GeneratorExit:
            raise
        except BaseException as error:
            if "hitl_id" not in self.body:  # Nobody could ever collect its answer.
                yield from self.cancel(f"The agent stopped waiting ({type(error).__name__}).")
            raise
        return self.decision

    def _wait_for_answer(self) -> Flow[None]:
        # A request that was met again by its key may belong to another run.
        is_own = self.run and self.run.outbox.run_id == self.shown["invocation_id"]
        with self.run.outbox.polling() if self.run and is_own else nullcontext():
            while self.decision.outcome == "pending":
                poll = Call(f"{self.path}?wait={POLL_SECONDS}", timeout=POLL_SECONDS + REPLY_SECONDS)
                yield from self._call(poll, self.connection.outlast)
                if self.decision.outcome == "pending":
                    yield 0.1  # Whatever cut the poll short, this must not become a busy loop.

    def cancel(self, reason: str) -> Flow[None]:
        with suppress(SaysoError):
            yield from self._call(Call(f"{self.path}/cancel", {"reason": reason}, timeout=5), 0)

    def _call(self, call: Call, retry_for: float) -> Flow[None]:
        try:
            self.shown = yield from send(call, retry_for)
        except Refused as error:
            if error.code == "ended":
                raise Aborted(error.message) from None
            raise
        self.decision = Decision.of(self.shown)
        last_decision.set(self.decision)
        if self.run and "hitl_id" in self.body:
            self.run.keeps_open[self.decision.hitl_id] = self._is_worth_keeping()

    def _is_worth_keeping(self) -> bool:
        return self.decision.outcome in ("pending", "approved", "edited") and not self.shown["call"]


class Permit(Request):
    """The permission for one tool call: `obtain` it, `spend` it, run the tool, then `report`."""

    def __init__(
        self, connection: Connection, run: "BaseRun | None", body: Json, call: ToolCall | None = None
    ) -> None:
        place = {"block_id": call.id, "tool_call_id": call.call_id} if call else {}
        super().__init__(connection, run, {"hitl_type": "permission"} | place | body)
        self.call = call
        self._own_outbox: Outbox | None = None

    def obtain(self, *, wait: bool = True) -> Flow[Decision]:
        """An approval that nobody has spent. Anything else is raised."""
        if self.call:
            self.call.patch({"status": "waiting"})
        yield from self._shown_on_call(self._obtain(wait))
        return self.decision

    def _obtain(self, wait: bool) -> Flow[None]:
        yield from self.decide(wait=wait)
        self._check_unspent()

    def _check_unspent(self) -> None:
        if call := self.shown["call"]:
            raise AlreadyStarted(self.decision, call["outcome"], call["output"])
        if self.decision.outcome == "pending":
            raise Pending(self.decision)
        if self.decision.outcome not in ("approved", "edited"):
            raise denial(self.decision)

    def withdraw(self, reason: str) -> Flow[None]:
        """Give back an approval that turns out to be of no use, and raise `Cancelled`."""
        yield from self._shown_on_call(self._withdraw(reason))

    def _withdraw(self, reason: str) -> Flow[None]:
        yield from self._call(Call(f"{self.path}/cancel", {"reason": reason}), self.connection.retry_for)
        raise denial(self.decision)

    def spend(self, *, wait: bool = True, shown: Json | None = None) -> Flow[None]:
        """Of all who try, one returns. `shown` stands in for edited arguments on the run's page."""
        yield from self._shown_on_call(self._spend(wait))
        if not self.run or self.run.outbox.run_id != self.shown["invocation_id"]:
            # Its heartbeats keep the request's own run looking alive while the tool works.
            self._own_outbox = Outbox(self.connection, run_id=self.shown["invocation_id"])
        if self.call:
            if self.decision.outcome == "edited":
                edited = self.decision.arguments if shown is None else shown
                self.call.patch({"arguments": edited, "original_arguments": self.decision.original_arguments})
            self.call.on_result = self._queue_result
            self.call.begin()

    def _spend(self, wait: bool) -> Flow[None]:
        approved = self.decision.arguments
        while True:
            try:
                return (yield from self._call(Call(f"{self.path}/start", {}), self.connection.outlast))
            except Refused as error:
                if error.code in ("already_started", "not_approved"):
                    yield from self._call(Call(self.path), self.connection.retry_for)
                    if wait:  # A restore of the server asks about an unspent approval again.
                        yield from self._wait_for_answer()
                    self._check_unspent()
                    if error.code == "not_approved" and same(self.decision.arguments, approved):
                        continue
                if error.code != "paused":
                    raise
            if not wait:
                raise Pending(self.decision)
            yield PAUSE_SECONDS

    def report(self, output: Any, *, is_error: bool = False) -> Flow[None]:
        """It never raises: by now the tool has run."""
        if self.call and not self.call.is_over:
            self.call.result(output, is_error=is_error)
        else:
            self._queue_result(output, is_error)
        if self._own_outbox:
            yield from self._own_outbox.close()

    def report_failure(self, error: BaseException) -> Flow[None]:
        if isinstance(error, Exception):
            yield from self.report(describe(error), is_error=True)
        elif self._own_outbox:  # Interrupted: nobody knows how far it got, so the outcome stays unknown.
            yield from self._own_outbox.close()

    def _queue_result(self, output: Any, is_error: bool) -> None:
        result = {"output": plain(output), "is_error": is_error}
        if self._own_outbox:
            self._own_outbox.put(f"{self.path}/result", result, essential=True)
            self._own_outbox.close_when_sent()
        elif self.run:
            self.run.outbox.put(f"{self.path}/result", result, essential=True)

    def _shown_on_call(self, flow: Flow[T]) -> Flow[T]:
        try:
            return (yield from flow)
        except Pending:
            raise
        except SaysoError as error:
            if self.call:
                self.call.refuse(error)
            raise
