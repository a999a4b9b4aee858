"""One execution of an agent, as its page shows it."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import Any

from typing_extensions import Self

from sayso_client.blocks import Block, ToolCall
from sayso_client.connection import Call, Connection, Flow, pause_after
from sayso_client.decisions import Decision
from sayso_client.encoding import Json, describe, logger, only_logged, plain, stated
from sayso_client.errors import Aborted, Pending, Refused, SaysoError, Unreachable, denial
from sayso_client.guidance import Guidance
from sayso_client.reporter import EVENTS, Outbox
from sayso_client.requests import PAUSE_SECONDS, Request
from sayso_client.transcript import Transcript

current_run: ContextVar["BaseRun | None"] = ContextVar("sayso_run", default=None)


class BaseRun:
    """The methods here only queue a report: they do not wait for the server, and never raise."""

    def __init__(self, connection: Connection, start: Json) -> None:
        self.connection = connection
        self.output: Any = None
        self.error: Any = None  # Set it to end the run as failed without raising.
        self.usage: dict[str, float] = {}
        self.keeps_open: dict[str, bool] = {}  # By `hitl_id`: whether another process may yet collect it.
        self.transcript = Transcript(self)
        self._start = start
        self._outbox: Outbox | None = None
        self._outer: BaseRun | None = None
        self._guidance_call: Call | None = None

    @property
    def outbox(self) -> Outbox:
        if self._outbox is None:
            raise RuntimeError("Enter the run first: `with sayso.run(...) as run:`.")
        return self._outbox

    @property
    def id(self) -> str | None:
        """None if the server could not be told of the run. So are `session_id` and `url`."""
        return self.outbox.started.get("id")

    @property
    def session_id(self) -> str | None:
        return self.outbox.started.get("session_id")

    @property
    def url(self) -> str | None:
        return self.outbox.started.get("url")

    @property
    def aborted(self) -> bool:
        """True within a few seconds of the run being ended on the server."""
        return self.outbox.has_ended

    def text(self, content: str = "", *, parent: Block | None = None) -> Block:
        """To stream: `with run.text() as text: text.write(piece)`."""
        return self.block("text", {"content": content}, parent=parent)

    def thinking(self, content: str = "", *, parent: Block | None = None) -> Block:
        return self.block("thinking", {"content": content}, parent=parent)

    def block(self, kind: str, data: Json | None = None, *, parent: Block | None = None) -> Block:
        return Block(self.outbox, kind, data or {}, parent=parent)

    def tool(
        self, name: str, arguments: Any = None, *, call_id: str | None = None, parent: Block | None = None
    ) -> ToolCall:
        """Show a call that needs no approval: `with run.tool(name, arguments) as call: call.result(...)`."""
        return self.transcript.call(name, {} if arguments is None else arguments, call_id, parent=parent)

    def emit(self, event: Mapping[str, Any]) -> None:
        """Send a block event as it is."""
        self.outbox.put(EVENTS, event)

    def messages(self, messages: Iterable[Any]) -> None:
        """Append messages in OpenAI's chat form, for labelling and export."""
        with only_logged("messages"):
            self.transcript.append([plain(message) for message in messages])

    def add_usage(self, input_tokens: int | None = None, output_tokens: int | None = None) -> None:
        for name, count in stated(input_tokens=input_tokens, output_tokens=output_tokens).items():
            self.usage[name] = self.usage.get(name, 0) + count

    def _enter(self) -> Flow[None]:
        self._outbox = Outbox(self.connection, start=self._start)
        began = time.monotonic()
        while self.id is None and not self.outbox.is_cut_off:
            yield pause_after(began)
        self._outer = current_run.get()
        current_run.set(self)

    def _exit(self, error: BaseException | None) -> Flow[None]:
        current_run.set(self._outer)
        if isinstance(error, Pending) or (isinstance(error, SystemExit) and not error.code):
            error = None
        if error is None:
            state = "completed" if self.error is None else "failed"
        else:
            is_failure = isinstance(error, Exception | SystemExit) and not isinstance(error, Aborted)
            state = "failed" if is_failure else "aborted"
        ending = {
            "state": state,
            "output": plain(self.transcript.last_words if self.output is None else self.output),
            "error": describe(error) if error else plain(self.error),
            "usage": self.usage,
            "when_settled": any(self.keeps_open.values()),
        }
        self.outbox.put("finish", ending, essential=True)
        yield from self.outbox.close()

    def asking(self, hitl_type: str, data: Json, **fields: Any) -> Flow[Decision]:
        body = stated(hitl_type=hitl_type, data=plain(stated(**data)), **fields)
        return Request(self.connection, self, body).decide()

    def _ask(
        self, question: str, options: Sequence[str] | None, context: str | None, **fields: Any
    ) -> Flow[Any]:
        data = {"message": question, "options": options and list(options), "context": context}
        decision = yield from self.asking("ask_user", data, **fields)
        if decision.outcome != "replied":
            raise denial(decision)
        return decision.value

    def _confirm(
        self, action: str, details: str | None, risk: str | None, expires_in: float | None
    ) -> Flow[bool]:
        data = {"action": action, "details": details, "risk_level": risk}
        decision = yield from self.asking("confirm", data, expires_in=expires_in)
        if decision.outcome not in ("approved", "denied"):
            raise denial(decision)
        return decision.outcome == "approved"

    def collecting_guidance(self) -> Flow[list[Guidance]]:
        texts: list[Guidance] = []
        is_paused = False
        while is_paused or not self.outbox.is_cut_off:
            # The call is kept until it is answered: with the same key, a lost reply is sent again.
            self._guidance_call = call = self._guidance_call or Call(f"/invocations/{self.id}/guidance", {})
            try:
                reply = yield call
            except Unreachable:
                pass
            except Refused as error:
                if error.code == "ended":
                    self.outbox.has_ended = True
                    raise Aborted(error.message) from None
                logger.warning("Could not collect guidance. %s", error)
                break
            else:
                self._guidance_call = None
                texts += map(Guidance.of, reply["guidance"])
                is_paused = reply["state"] == "paused"
            if not is_paused:
                break
            yield PAUSE_SECONDS
        return texts


class Run(BaseRun):
    def __enter__(self) -> Self:
        self.connection.perform(self._enter())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.connection.perform(self._exit(error))

    def ask(
        self,
        question: str,
        options: Sequence[str] | None = None,
        *,
        context: str | None = None,
        schema: Json | None = None,
        expires_in: float | None = None,
    ) -> Any:
        """The person's reply; with `schema`, the form that they filled. Otherwise it raises `Denied`."""
        return self.connection.perform(
            self._ask(question, options, context, schema=schema, expires_in=expires_in)
        )

    def confirm(
        self,
        action: str,
        details: str | None = None,
        *,
        risk: str | None = None,
        expires_in: float | None = None,
    ) -> bool:
        """Yes or no. Without an answer it raises `Expired` or `Cancelled`."""
        return self.connection.perform(self._confirm(action, details, risk, expires_in))

    def guidance(self) -> list[Guidance]:
        """What was sent since the last call. It waits out a pause, and raises `Aborted` after an abort."""
        return self.connection.perform(self.collecting_guidance())

    def flush(self) -> None:
        """Wait until all reports so far are on the server, or raise `Unreachable`."""
        self.connection.perform(self.outbox.flush())


class AsyncRun(BaseRun):
    """`Run`, with `async with` and `await`."""

    async def __aenter__(self) -> Self:
        await self.connection.aperform(self._enter())
        return self

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self.connection.aperform(self._exit(error))

    async def ask(
        self,
        question: str,
        options: Sequence[str] | None = None,
        *,
        context: str | None = None,
        schema: Json | None = None,
        expires_in: float | None = None,
    ) -> Any:
        flow = self._ask(question, options, context, schema=schema, expires_in=expires_in)
        return await self.connection.aperform(flow)

    async def confirm(
        self,
        action: str,
        details: str | None = None,
        *,
        risk: str | None = None,
        expires_in: float | None = None,
    ) -> bool:
        return await self.connection.aperform(self._confirm(action, details, risk, expires_in))

    async def guidance(self) -> list[Guidance]:
        return await self.connection.aperform(self.collecting_guidance())

    async def flush(self) -> None:
        await self.connection.aperform(self.outbox.flush())


def require_run() -> BaseRun:
    if run := current_run.get():
        return run
    raise SaysoError("This must run inside `async with sayso.run(...)`.")
