"""HTTP calls to the server, with retries.

Each exchange is written once, as a generator that yields a `Call` to make or seconds to sleep. `Connection`
performs it either blocking or with `await`.
"""

import asyncio
import json
import random
import time
import uuid
from collections.abc import Generator
from dataclasses import dataclass, field
from functools import cached_property
from ssl import SSLContext
from typing import Any, TypeVar

import httpx

from sayso_client import ctrl_c
from sayso_client.encoding import Json, describe
from sayso_client.errors import Refused, Unreachable

T = TypeVar("T")

REPLY_SECONDS = 30.0
LONGEST_RETRY_AFTER = 30


class Busy(Unreachable):
    """A 429: the server is up, did nothing, and asks for the same call after a pause."""

    def __init__(self, message: str, retry_after: float = 1, retry_for: float = 0) -> None:
        super().__init__(message)
        self.retry_after, self.retry_for = retry_after, retry_for

    @property
    def pause(self) -> float:
        """`retry_after` with jitter, so that refused clients do not all retry together."""
        return self.retry_after * random.uniform(1, 1.5)


@dataclass(frozen=True)
class Call:
    """A GET, or a POST if it has a body. `key` is its idempotency key, which makes a retry safe."""

    path: str
    body: Json | str | None = None
    key: str = field(default_factory=lambda: uuid.uuid4().hex)
    timeout: float = REPLY_SECONDS


Flow = Generator[Call | float, Any, T]


def poll_delay(began: float) -> float:
    """Seconds to sleep between checks on the reporter's thread. The delay grows while the server is slow."""
    return min(0.002 + (time.monotonic() - began) / 10, 0.25)


def send(call: Call, retry_for: float) -> Flow[Json]:
    """Return the reply. Retry an unreachable server for `retry_for` seconds, and a busy one for longer."""
    down_since, began, pause = None, time.monotonic(), 0.05
    while True:
        try:
            reply: Json = yield call
            return reply
        except Busy as busy:
            if not retry_for or time.monotonic() >= began + max(retry_for, busy.retry_for):
                raise
            down_since, seconds = None, busy.pause
        except Unreachable:
            down_since = down_since or time.monotonic()
            if time.monotonic() >= down_since + retry_for:
                raise
            seconds = pause * random.uniform(0.5, 1)
        yield seconds
        pause = min(pause * 2, 1.0)


@dataclass(frozen=True)
class Connection:
    url: str
    token: str = field(repr=False)
    retry_for: float = field(compare=False)
    outlast: float = field(compare=False)

    @cached_property
    def _tls(self) -> SSLContext:
        return httpx.create_ssl_context()  # Cached: this is the slow part of creating a client.

    def perform(self, flow: Flow[T]) -> T:
        listener = ctrl_c.Listener()
        with httpx.Client(verify=self._tls) as http:
            outcome: Any = None
            while True:
                try:
                    step = _resume(flow, outcome)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                try:
                    if isinstance(step, Call):
                        outcome = self._read(listener.call(http.request, **self._options(step)))
                    else:
                        outcome = None
                        listener.call(time.sleep, step)
                except BaseException as error:  # Ctrl-C too: the flow may have a request to cancel.
                    outcome = self._translate(error)

    async def aperform(self, flow: Flow[T]) -> T:
        async with httpx.AsyncClient(verify=self._tls) as http:
            outcome: Any = None
            while True:
                try:
                    step = _resume(flow, outcome)
                except StopIteration as end:
                    return end.value  # type: ignore[no-any-return]
                try:
                    if isinstance(step, Call):
                        outcome = self._read(await http.request(**self._options(step)))
                    else:
                        outcome = None
                        await asyncio.sleep(step)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    outcome = self._translate(error)

    def _options(self, call: Call) -> Json:
        headers = {"Authorization": f"Bearer {self.token}"}
        options = {"url": f"{self.url}/api/v1{call.path}", "timeout": httpx.Timeout(call.timeout, connect=5)}
        if call.body is None:
            return options | {"method": "GET", "headers": headers}
        headers["Content-Type"] = "application/json"
        if call.key:
            headers["Idempotency-Key"] = call.key
        content = call.body if isinstance(call.body, str) else json.dumps(call.body)
        return options | {"method": "POST", "headers": headers, "content": content}

    def _read(self, response: httpx.Response) -> Any:
        status = response.status_code
        if status == 429:
            retry_after = response.headers.get("Retry-After", "")
            seconds = min(max(float(retry_after), 0.1), LONGEST_RETRY_AFTER) if retry_after.isdecimal() else 1
            raise Busy(f"Sayso at {self.url} is busy: it answered 429.", seconds, self.outlast)
        if status >= 500 or status == 408:
            raise Unreachable(f"Sayso at {self.url} is not available: it answered {status}.")
        if status == 204:
            return None
        try:
            reply = response.json()
            if response.is_success:
                return reply
            code, message = reply["error"]["code"], reply["error"]["message"]
        except (ValueError, KeyError, TypeError):
            code, message = "unexpected_reply", f"{self.url} does not answer like Sayso. Check SAYSO_URL."
        raise Refused(status, code, message)

    def _translate(self, error: BaseException) -> BaseException:
        if isinstance(error, httpx.RequestError):
            return Unreachable(f"Sayso at {self.url} cannot be reached ({describe(error)}).")
        return error


def _resume(flow: Flow[Any], outcome: Any) -> Call | float:
    return flow.throw(outcome) if isinstance(outcome, BaseException) else flow.send(outcome)
