"""Creating a request, waiting for its decision, and spending an approval."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from pydantic_core import to_jsonable_python

from sayso_client.blocks import ToolCall
from sayso_client.connection import REPLY_SECONDS, Call, Connection, Flow, send
from sayso_client.decisions import Decision, json_equal
from sayso_client.encoding import Json, describe, plain
from sayso_client.errors import Aborted, AlreadyStarted, Pending, Refused, SaysoError, denial
from sayso_client.reporter import Reporter

if TYPE_CHECKING:
    from sayso_client.runs import BaseRun

POLL_SECONDS = 50  # Below the 60 s for which nginx and most load balancers keep an idle connection.
PAUSE_SECONDS = 1.0

last_decision: ContextVar[Decision | None] = ContextVar("sayso_last_decision", default=None)


class Request:
    """If `body` sets a `hitl_id`, the request outlives this process and another can collect the answer."""

    decision: Decision

    def __init__(self, connection: Connection, run: "BaseRun | None", body: Json) -> None:
        self.connection, self.run, self.body = connection, run, body
        self.latest: Json = {}  # The request as the server last returned it.
        self.on_pending: Callable[[Decision], None] | None = None

    @property
    def path(self) -> str:
        return f"/requests/{quote(self.decision.hitl_id, safe='')}"

    def open(self) -> Flow[bool]:
        """Return False if the call is not `gated` and no rule stops it. There is then no request."""
        last_decision.set(None)
        body = self.body
        if self.run:
            # Flush first, so that the reviewer sees the steps that led here.
            yield from self.run.reporter.flush()
            body = body | {"invocation_id": self.run.reporter.run_id}
        yield from self._call(Call("/requests", body), self.connection.retry_for)
        if not self.latest and self.body.get("gated", True):
            raise Refused(204, "unexpected_reply", "The server opened no request. Check SAYSO_URL.")
        return bool(self.latest)

    def decide(self, *, wait: bool = True) -> Flow[Decision]:
        if not self.latest:
            yield from self.open()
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
        # A request that was found by its key may belong to another run.
        is_own = self.run and self.run.reporter.run_id == self.latest["invocation_id"]
        with self.run.reporter.polling() if self.run and is_own else nullcontext():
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
            self.latest = yield from send(call, retry_for)
        except Refused as error:
            if error.code == "ended":
                raise Aborted(error.message) from None
            raise
        if not self.latest:
            return
        self.decision = Decision.from_request(self.latest)
        last_decision.set(self.decision)
        if self.run and "hitl_id" in self.body:
            is_usable = self.decision.outcome in ("pending", "approved", "edited")
            self.run.collectable[self.decision.hitl_id] = is_usable and not self.latest["call"]


class Permit(Request):
    """The permission for one tool call: `obtain` it, `spend` it, run the tool, then `report`."""

    def __init__(
        self, connection: Connection, run: "BaseRun | None", body: Json, call: ToolCall | None = None
    ) -> None:
        block_fields = {"block_id": call.id, "tool_call_id": call.call_id} if call else {}
        super().__init__(connection, run, {"hitl_type": "permission"} | block_fields | body)
        self.call = call
        self._own_reporter: Reporter | None = None
        self._is_reported = False

    def obtain(self, *, wait: bool = True) -> Flow[Decision]:
        """Return an unspent approval. Raise for any other outcome."""
        if self.call:
            self.call.patch({"status": "waiting"})
        with self.refusal_shown():
            yield from self.decide(wait=wait)
            self._check_unspent()
        return self.decision

    def _check_unspent(self) -> None:
        if call := self.latest["call"]:
            raise AlreadyStarted(self.decision, call["outcome"], call["output"])
        if self.decision.outcome == "pending":
            raise Pending(self.decision)
        if self.decision.outcome not in ("approved", "edited"):
            raise denial(self.decision)

    def withdraw(self, reason: str) -> Flow[None]:
        """Cancel an approval that cannot be used, and raise `Cancelled`."""
        with self.refusal_shown():
            yield from self._call(Call(f"{self.path}/cancel", {"reason": reason}), self.connection.retry_for)
            raise denial(self.decision)

    def spend(self, *, wait: bool = True, shown: Json | None = None) -> Flow[None]:
        """Use up the approval: only one caller succeeds. `shown` replaces edited arguments on the page."""
        with self.refusal_shown():
            yield from self._spend(wait)
        if not self.run or self.run.reporter.run_id != self.latest["invocation_id"]:
            # The request belongs to another run, which needs heartbeats while the tool runs.
            self._own_reporter = Reporter(self.connection, run_id=self.latest["invocation_id"])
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
                    if wait:  # Restoring a backup reopens a request whose approval was unspent.
                        yield from self._wait_for_answer()
                    self._check_unspent()
                    if error.code == "not_approved" and json_equal(self.decision.arguments, approved):
                        continue
                if error.code != "paused":
                    raise
            if not wait:
                raise Pending(self.decision)
            yield PAUSE_SECONDS

    def report(self, output: Any, *, is_error: bool = False) -> Flow[None]:
        """Report the tool's result. Never raises, because the tool has already run."""
        if self.call and not self.call.has_ended:
            self.call.result(output, is_error=is_error)
        else:
            self._queue_result(output, is_error)
        if self._own_reporter:
            yield from self._own_reporter.close()

    def report_failure(self, error: BaseException) -> Flow[None]:
        if isinstance(error, Exception):
            yield from self.report(describe(error), is_error=True)
        elif self._own_reporter:  # Interrupted: the tool may have partly run, so the outcome stays unknown.
            yield from self._own_reporter.close()

    def _queue_result(self, output: Any, is_error: bool) -> None:
        if self._is_reported or not self.latest:
            return
        self._is_reported = True
        result = {"output": plain(output), "is_error": is_error}
        if self._own_reporter:
            self._own_reporter.put(f"{self.path}/result", result, essential=True)
            self._own_reporter.close_when_sent()
        elif self.run:
            self.run.reporter.put(f"{self.path}/result", result, essential=True)

    @contextmanager
    def refusal_shown(self) -> Iterator[None]:
        """If the tool will not run, end its block with the reason."""
        try:
            yield
        except Pending:
            raise
        except SaysoError as error:
            if self.call:
                self.call.refuse(error)
            raise


def keyed_id(tool_name: str, key: object) -> str:
    """A request id for the key that is the same in every process and safe in a URL."""
    if key is None:
        raise ValueError(f"The key for {tool_name} is None, which would make all its calls one request.")
    digest = hashlib.sha256(json.dumps([tool_name, to_jsonable_python(key)], sort_keys=True).encode())
    return f"{re.sub(r'[^A-Za-z0-9_-]', '_', tool_name)[:60]}-{digest.hexdigest()[:32]}"
