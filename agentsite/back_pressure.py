"""People's requests go first: agents' reports are handled a few at a time, and the rest wait or get a 429.

Python threads share one core and SQLite has one writer, so more reports at once would add no throughput,
and each would delay an answer. A report waits here on the event loop, before Django gives it a thread.
"""

import asyncio
import re
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack
from typing import Any

from runs.api import traces
from runs.api.base import error_response
from runs.protocol import limits
from runs.protocol.errors import TooMany

Message = dict[str, Any]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Any, Any, Any], Awaitable[None]]

# Reports are recognised by route, since a token's role needs a query. Cancelling is left out, because an
# exiting client does not retry it.
_REPORT = re.compile(
    r"POST /api/v1/(invocations(/[^/]+/(events|messages|guidance|finish))?|requests(/[^/]+/(start|result))?)"
    r"|GET /api/v1/requests/[^/]+"
    rf"|POST {traces.PATH}"
)


class ReportQueue:
    """First come, first served. While any other request is being handled, one report runs at a time."""

    def __init__(self, at_once: int) -> None:
        self.at_once = at_once
        self.reports = self.others = 0
        self._waiting: deque[asyncio.Future[None]] = deque()

    async def begin_report(self) -> bool:
        """Wait for a slot. Return False if the queue is full or the wait times out."""
        if len(self._waiting) >= limits.WAITING_REPORTS:
            return False
        slot = asyncio.get_running_loop().create_future()
        self._waiting.append(slot)
        self._admit()
        try:
            if not slot.done():
                await asyncio.wait([slot], timeout=limits.REPORT_WAIT_SECONDS)
        except asyncio.CancelledError:
            if slot.done():
                self.end_report()
            raise
        finally:
            if not slot.done():
                self._waiting.remove(slot)
        return slot.done()

    def end_report(self) -> None:
        self.reports -= 1
        self._admit()

    def end_other(self) -> None:
        self.others -= 1
        self._admit()

    def _admit(self) -> None:
        while self._waiting and self.reports < (1 if self.others else self.at_once):
            self.reports += 1
            self._waiting.popleft().set_result(None)


class PeopleFirst:
    """ASGI middleware. A slot is freed when the response starts, so slow readers and streams hold none."""

    def __init__(self, application: Application, reports_at_once: int) -> None:
        self.application, self.queue = application, ReportQueue(reports_at_once)

    async def __call__(self, scope: Message, receive: Any, send: Send) -> None:
        if not _REPORT.fullmatch(f"{scope['method']} {scope['path']}"):
            self.queue.others += 1
            await self._handle(scope, receive, send, self.queue.end_other)
        elif await self.queue.begin_report():
            await self._handle(scope, receive, send, self.queue.end_report)
        else:
            await _refuse(scope, send)

    async def _handle(self, scope: Message, receive: Any, send: Send, end: Callable[[], None]) -> None:
        with ExitStack() as slot:
            slot.callback(end)

            async def end_and_send(message: Message) -> None:
                slot.close()
                await send(message)

            await self.application(scope, receive, end_and_send)


async def _refuse(scope: Message, send: Send) -> None:
    error = TooMany("Sayso is busy with other agents. Send this again.", code="busy")
    if scope["path"] == traces.PATH:
        refusal = traces.refusal(error, dict(scope["headers"]).get(b"content-type", b"").decode("latin-1"))
    else:
        refusal = error_response(error)
    headers = [
        (b"content-type", refusal["Content-Type"].encode()),
        (b"content-length", b"%d" % len(refusal.content)),
        (b"retry-after", b"1"),
    ]
    await send({"type": "http.response.start", "status": refusal.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": refusal.content})
