"""`Sayso` and `AsyncSayso`, the classes that a program starts from."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any, Generic, Literal, TypeVar, overload
from urllib.parse import urlsplit

from sayso_client import recording, requests
from sayso_client.connection import Connection
from sayso_client.decisions import Decision
from sayso_client.encoding import Json, as_text, plain, without_none
from sayso_client.errors import SaysoError
from sayso_client.gates import Gate
from sayso_client.runs import AsyncRun, Run

F = TypeVar("F", bound=Callable[..., Any])
C = TypeVar("C")
R = TypeVar("R", Run, AsyncRun)
Risk = Literal["low", "medium", "high", "critical"]


class _Client(Generic[R]):
    _run_class: type[R]

    def __init__(
        self, url: str | None = None, token: str | None = None, *, retry_for: float = 20, outlast: float = 600
    ) -> None:
        """`url` and `token` default to SAYSO_URL and SAYSO_TOKEN.

        A server that does not answer is retried for `retry_for` seconds, or for `outlast` seconds once a
        request is open.
        """
        url = (url or os.environ.get("SAYSO_URL") or "http://127.0.0.1:8000").rstrip("/")
        token = (token or os.environ.get("SAYSO_TOKEN", "")).strip()
        if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
            raise SaysoError(f"SAYSO_URL must look like https://sayso.example.com, not '{url}'.")
        if not (token and token.isascii() and token.isprintable()):
            raise SaysoError("Set SAYSO_TOKEN to a token, such as `sayso token --agent NAME` prints.")
        self.connection = Connection(url, token, retry_for, outlast)

    @overload
    def gate(self, function: F) -> F: ...

    @overload
    def gate(
        self,
        *,
        risk: Risk | None = None,
        message: str | None = None,
        name: str | None = None,
        agent: str | None = None,
        key: Callable[..., object] | None = None,
        wait: bool = True,
        expires_in: float | None = None,
        hide: Collection[str] = (),
    ) -> Callable[[F], F]: ...

    def gate(self, function: Any = None, **options: Any) -> Any:
        """Make a function, plain or async, wait for approval and then run with the approved arguments.

        `key` takes the arguments by name. Calls with the same key, in any process, share one request, and
        only one of them runs. With `wait=False` a call raises `Pending` instead of waiting.
        """
        gate = Gate(connection=self.connection, **options)
        return gate if function is None else gate(function)

    @property
    def last_decision(self) -> Decision | None:
        """The decision on the latest request made by this thread or task."""
        return requests.last_decision.get()

    def record(self, openai_client: C) -> C:
        """Record the calls that this `OpenAI` or `AsyncOpenAI` client makes inside a run."""
        recording.record(openai_client)
        return openai_client

    def run(
        self,
        agent: str,
        input: str | None = None,
        *,
        session_id: str | None = None,
        metadata: Json | None = None,
        tools: Sequence[Json] | None = None,
        take_over: bool = False,
    ) -> R:
        """A run, as a context manager. Gated calls inside the block belong to the run, which ends with it.

        With `take_over`, continue the session's unfinished run, if it has this agent and no other input.
        """
        text = None if input is None else as_text(input)
        start = without_none(
            input=text,
            session_id=None if session_id is None else str(session_id),
            take_over=take_over or None,
            metadata=plain(metadata),
            tools=plain(tools),
        )
        return self._run_class(self.connection, {"agent": agent, "external": True} | start)


class Sayso(_Client[Run]):
    """The client for blocking code: `with sayso.run(...)`."""

    _run_class = Run


class AsyncSayso(_Client[AsyncRun]):
    """The client for asyncio: `async with sayso.run(...)`."""

    _run_class = AsyncRun
