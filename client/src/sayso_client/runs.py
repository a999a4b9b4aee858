"""A run: one execution of an agent, reported to its page in Sayso."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextvars import ContextVar
from types import TracebackType
from typing import Any
from urllib.parse import urlencode

from typing_extensions import Self

from sayso_client.blocks import Block, ToolCall
from sayso_client.connection import Call, Connection, Flow, poll_delay, send
from sayso_client.decisions import Decision
from sayso_client.encoding import Json, describe, log_failure, logger, plain, without_none
from sayso_client.errors import Aborted, Pending, Refused, Unreachable, denial
from sayso_client.permissions import Permission
from sayso_client.reporter import EVENTS, Reporter
from sayso_client.requests import PAUSE_SECONDS, Request, keyed_id
from sayso_client.transcript import Transcript

current_run: ContextVar["BaseRun | None"] = ContextVar("sayso_run", default=None)


class Guidance(str):
    """Text sent to a running agent. `message` is the text for a model, labelled with its kind of sender."""

    by: str
    is_from_token: bool
    message: str

    @classmethod
    def from_json(cls, sent: Json) -> Self:
        guidance = cls(sent["text"])
        guidance.by, guidance.message = sent["by"], sent["message"]
        guidance.is_from_token = sent["is_from_token"]
        return guidance


class BaseRun:
    """What `Run` and `AsyncRun` share. Reporting methods only queue: they never raise or await a reply."""

    def __init__(self, connection: Connection, start: Json) -> None:
        self.connection = connection
        self.output: Any = None
        self.error: Any = None  # Set it to end the run as failed without raising.
        self.usage: dict[str, float] = {}
        self.collectable: dict[str, bool] = {}  # By `hitl_id`: whether another process can still use it.
        self.transcript = Transcript(self)
        self.is_taken_over = False  # Another process began this run.
        self._start = start
        self._reporter: Reporter | None = None
        self._outer: BaseRun | None = None
        self._guidance_call: Call | None = None

    @property
    def reporter(self) -> Reporter:
        if self._reporter is None:
            raise RuntimeError("Enter the run first: `with sayso.run(...) as run:`.")
        return self._reporter

    @property
    def id(self) -> str | None:
        """None, like `session_id` and `url`, if the run could not be created on the server."""
        return self.reporter.started.get("id")

    @property
    def session_id(self) -> str | None:
        return self.reporter.started.get("session_id")

    @property
    def url(self) -> str | None:
        return self.reporter.started.get("url")

    @property
    def aborted(self) -> bool:
        """True within a few seconds of the run being ended on the server."""
        return self.reporter.has_ended

    def text(self, content: str = "", *, parent: Block | None = None) -> Block:
        """To stream: `with run.text() as text: text.write(chunk)`."""
        return self.block("text", {"content": content}, parent=parent)

    def thinking(self, content: str = "", *, parent: Block | None = None) -> Block:
        return self.block("thinking", {"content": content}, parent=parent)

    def block(self, kind: str, data: Json | None = None, *, parent: Block | None = None) -> Block:
        return Block(self.reporter, kind, data or {}, parent=parent)

    def tool(
        self, name: str, arguments: Any = None, *, call_id: str | None = None, parent: Block | None = None
    ) -> ToolCall:
        """Show a call that needs no approval: `with run.tool(name, arguments) as call: call.result(...)`."""
        return self.transcript.call(name, {} if arguments is None else arguments, call_id, parent=parent)

    def permission(
        self,
        name: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        call_id: str | None = None,
        gated: bool = True,
        risk: str | None = None,
        message: str | None = None,
        schema: Json | None = None,
        editable: bool = True,
        decisions: Sequence[str] | None = None,
        key: object = None,
        hitl_id: str | None = None,
        expires_in: float | None = None,
        metadata: Json | None = None,
        block: ToolCall | None = None,
    ) -> Permission:
        """`with run.permission(name, arguments) as call: call.result(tool(**call.arguments))`.

        With `gated=False`, only a rule can stop the call. Calls with the same `key` or `hitl_id`, in any
        process, share one request. `block` is the call's block, if it is on the page already.
        """
        shown = plain(dict(arguments or {}))
        if block is None:
            transcript = self.transcript
            block = transcript.call(name, shown, call_id) if call_id else transcript.claim(name, shown, shown)
        block.is_claimed = True
        body = without_none(
            hitl_id=hitl_id if key is None else keyed_id(name, key),
            tool_name=name,
            arguments=shown,
            gated=None if gated else False,
            schema=plain(schema),
            editable=editable,
            decisions=plain(decisions),
            data=without_none(message=message, risk_level=risk),
            expires_in=expires_in,
            metadata=plain(metadata),
        )
        return Permission(self, block, body)

    def emit(self, event: Mapping[str, Any]) -> None:
        """Send a block event as it is."""
        self.reporter.put(EVENTS, event)

    def messages(self, messages: Iterable[Any]) -> None:
        """Append messages in OpenAI's chat form, for labelling and export."""
        with log_failure("messages"):
            self.transcript.append([plain(message) for message in messages])

    def add_usage(self, input_tokens: int | None = None, output_tokens: int | None = None) -> None:
        for name, count in without_none(input_tokens=input_tokens, output_tokens=output_tokens).items():
            self.usage[name] = self.usage.get(name, 0) + count

    def _enter(self) -> Flow[None]:
        self._reporter = Reporter(self.connection, start=self._start)
        began = time.monotonic()
        while self.id is None and not self.reporter.is_disconnected:
            yield poll_delay(began)
        if self.id and self._start.get("take_over"):
            yield from self._restore()
        self._outer = current_run.get()
        current_run.set(self)

    def _restore(self) -> Flow[None]:
        with log_failure("a run that was taken over"):
            messages = yield from self._read_all(f"/invocations/{self.id}/messages?")
            self.is_taken_over = bool(
                messages or (yield from self._read_all(f"/requests?invocation_id={self.id}&"))
            )
            if self.is_taken_over:
                self.transcript.restore(
                    messages, (yield from self._read_all(f"/invocations/{self.id}/blocks?"))
                )

    def _read_all(self, path: str) -> Flow[list[Json]]:
        items: list[Json] = []
        query = "limit=1000"
        while True:
            page = yield from send(Call(path + query), self.connection.retry_for)
            items += page["items"]
            if not page["next"]:
                return items
            query = urlencode({"limit": 1000, "cursor": page["next"]})

    def check_not_aborted(self) -> Flow[None]:
        """A request that was cancelled may mean that its run was aborted."""
        run = yield from send(Call(f"/invocations/{self.id}"), self.connection.retry_for)
        if run["ended_at"]:
            raise Aborted(f"The run has ended ({run['state']}).")

    def _exit(self, error: BaseException | None) -> Flow[None]:
        current_run.set(self._outer)
        if isinstance(error, Pending) or (isinstance(error, SystemExit) and not error.code):
            error = None
        if error is None:
            state = "completed" if self.error is None else "failed"
        else:
            is_failure = isinstance(error, Exception | SystemExit) and not isinstance(error, Aborted)
            state = "failed" if is_failure else "aborted"
        result = {
            "state": state,
            "output": plain(self.transcript.last_reply_text if self.output is None else self.output),
            "error": describe(error) if error else plain(self.error),
            "usage": self.usage,
            "when_settled": any(self.collectable.values()),
        }
        self.reporter.put("finish", result, essential=True)
        yield from self.reporter.close()

    def request_decision(self, hitl_type: str, data: Json, **fields: Any) -> Flow[Decision]:
        body = without_none(hitl_type=hitl_type, data=plain(without_none(**data)), **fields)
        return Request(self.connection, self, body).decide()

    def _ask(
        self, question: str, options: Sequence[str] | None, context: str | None, **fields: Any
    ) -> Flow[Any]:
        data = {"message": question, "options": options and list(options), "context": context}
        decision = yield from self.request_decision("ask_user", data, **fields)
        if decision.outcome != "replied":
            raise denial(decision)
        return decision.value

    def _confirm(
        self, action: str, details: str | None, risk: str | None, expires_in: float | None
    ) -> Flow[bool]:
        data = {"action": action, "details": details, "risk_level": risk}
        decision = yield from self.request_decision("confirm", data, expires_in=expires_in)
        if decision.outcome not in ("approved", "denied"):
            raise denial(decision)
        return decision.outcome == "approved"

    def collect_guidance(self) -> Flow[list[Guidance]]:
        guidance: list[Guidance] = []
        is_paused = False
        while is_paused or not self.reporter.is_disconnected:
            # Reuse the call until it is answered: for the same key, the server resends a lost reply.
            self._guidance_call = call = self._guidance_call or Call(f"/invocations/{self.id}/guidance", {})
            try:
                reply = yield call
            except Unreachable:
                pass
            except Refused as error:
                if error.code == "ended":
                    self.reporter.has_ended = True
                    raise Aborted(error.message) from None
                logger.warning("Could not collect guidance. %s", error)
                break
            else:
                self._guidance_call = None
                guidance += map(Guidance.from_json, reply["guidance"])
                is_paused = reply["state"] == "paused"
            if not is_paused:
                break
            yield PAUSE_SECONDS
        return guidance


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
        """Return the reviewer's reply, or with `schema` the form's values. Otherwise raise `Denied`."""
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
        """Return whether the reviewer approved. Without an answer, raise `Expired` or `Cancelled`."""
        return self.connection.perform(self._confirm(action, details, risk, expires_in))

    def guidance(self) -> list[Guidance]:
        """Return new guidance. Block while the run is paused, and raise `Aborted` after an abort."""
        return self.connection.perform(self.collect_guidance())

    def flush(self) -> None:
        """Wait until all reports so far are on the server, or raise `Unreachable`."""
        self.connection.perform(self.reporter.flush())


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
        return await self.connection.aperform(self.collect_guidance())

    async def flush(self) -> None:
        await self.connection.aperform(self.reporter.flush())
