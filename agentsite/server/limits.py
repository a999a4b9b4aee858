"""Daphne, with limits. Plain Daphne accepts a body of any size, and buffers forever for a stalled reader."""

import asyncio
import hashlib
import time
from collections import OrderedDict
from contextlib import suppress
from http import HTTPStatus
from typing import Any
from weakref import WeakKeyDictionary

from autobahn.exception import Disconnected
from daphne.http_protocol import HTTPFactory, WebRequest
from daphne.server import Server
from django.conf import settings
from django.db import DatabaseError
from twisted.internet import reactor as installed_reactor
from twisted.web.http import HTTPChannel

from runs.api import traces
from runs.api.base import error_response
from runs.consumers.base import user_of_session
from runs.live.database import in_thread
from runs.models import Membership
from runs.protocol import limits
from runs.protocol.errors import Refused, TooLarge, TooMany

reactor: Any = installed_reactor

UPLOAD_PATH = b"/runs/import/"
UPLOAD_BYTES = 2**30
BURST_SECONDS = 5
LINGER_SECONDS = 5
STALLED_SECONDS = 30
SLOWEST_BYTES_PER_SECOND = 16_384


class RateLimiter:
    """A token bucket for each API token that this process saw recently."""

    def __init__(self, per_second: float) -> None:
        self.per_second = per_second
        self.buckets: OrderedDict[bytes, tuple[float, float]] = OrderedDict()

    def take(self, token: bytes, now: float) -> bool:
        key, full = hashlib.sha256(token).digest(), max(1.0, self.per_second * BURST_SECONDS)
        left, at = self.buckets.pop(key, (full, now))
        left = min(full, left + (now - at) * self.per_second)
        self.buckets[key] = (left - 1 if left >= 1 else left, now)
        if len(self.buckets) > 10_000:
            self.buckets.popitem(last=False)
        return left >= 1


class FlowControl:
    """A Twisted push producer. It is paused when the send buffer fills, and resumed once that is empty."""

    def __init__(self) -> None:
        self.writable = asyncio.Event()
        self.writable.set()
        self.last_write_bytes = 0

    def pauseProducing(self) -> None:
        self.writable.clear()

    def resumeProducing(self) -> None:
        self.writable.set()

    stopProducing = resumeProducing  # The connection is gone, so Twisted discards what is written.

    async def wait_to_write(self, size: int) -> None:
        """Raise TimeoutError if the reader has stalled. A large write gets more time to drain."""
        while not self.writable.is_set():
            async with asyncio.timeout(STALLED_SECONDS + self.last_write_bytes / SLOWEST_BYTES_PER_SECOND):
                await self.writable.wait()
        self.last_write_bytes = size


def _is_member(session_key: str) -> bool:
    user = user_of_session(session_key)
    return user is not None and (user.is_superuser or Membership.objects.filter(user=user).exists())


class LimitedRequest(WebRequest):
    is_upload = False
    is_trace = False
    is_refused = False
    received = 0
    limit = limits.BODY_BYTES

    def gotLength(self, length: int | None) -> None:
        """Called with the headers, before any of the body."""
        if self.channel.transport not in self.server.flow_controls:
            # On the channel, which stays the transport's producer after an upgrade to a websocket.
            flow_control = self.server.flow_controls[self.channel.transport] = FlowControl()
            self.channel.registerProducer(flow_control, True)
        headers = {name.lower(): values[0] for name, values in self.requestHeaders.getAllRawHeaders()}
        session_key = self.received_cookies.get(settings.SESSION_COOKIE_NAME.encode())
        may_be_large = length is None or length > self.limit
        if session_key and may_be_large and self.is_upload:
            self.limit = UPLOAD_BYTES
            self._checking = asyncio.ensure_future(
                self._check_uploader(session_key.decode("latin-1"), length)
            )
        token = headers.get(b"authorization", b"").rpartition(b" ")[2]
        if (length or 0) > self.limit:
            self._refuse_size()
        elif token and not self.server.rate_limiter.take(token, time.monotonic()):
            self._refuse(
                TooMany(f"A token may make {settings.SAYSO_TOKEN_RATE:g} requests a second. Slow down.")
            )
        elif b"upgrade" in headers and self.server.count_sockets() >= settings.SAYSO_SOCKETS:
            self._refuse(TooMany(f"This process already has its {settings.SAYSO_SOCKETS:,} open sockets."))
        super().gotLength(0 if self.is_refused else length)

    async def _check_uploader(self, session_key: str, length: int | None) -> None:
        """Only a member gets the upload's limit. No more of the body is read until that is known."""
        transport = self.channel.transport
        transport.pauseProducing()
        is_member = False
        with suppress(DatabaseError):
            is_member = await in_thread(_is_member, session_key)
        if not is_member:
            self.limit = limits.BODY_BYTES
        if self.channel is not None:  # The sender may have gone.
            if not self.is_refused and max(length or 0, self.received) > self.limit:
                self._refuse_size()
            transport.resumeProducing()

    def handleContentChunk(self, data: bytes) -> None:
        self.received += len(data)
        if self.received > self.limit and not self.is_refused:
            self._refuse_size()
        if not self.is_refused:
            super().handleContentChunk(data)

    def requestReceived(self, *line: bytes) -> None:
        if not self.is_refused:
            super().requestReceived(*line)

    def _refuse_size(self) -> None:
        self._refuse(TooLarge(f"is larger than {self.limit // 2**20:,} MiB", field="body"))

    def _refuse(self, error: Refused) -> None:
        self.is_refused = True
        request_type = (self.getHeader(b"content-type") or b"").decode("latin-1")
        refusal = traces.refusal(error, request_type) if self.is_trace else error_response(error)
        retry = "Retry-After: 1\r\n" if isinstance(error, TooMany) else ""
        head = f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\n"
        head += f"Content-Type: {refusal['Content-Type']}\r\nConnection: close\r\n{retry}"
        transport = self.channel.transport
        transport.write(f"{head}Content-Length: {len(refusal.content)}\r\n\r\n".encode() + refusal.content)
        # Closing with the body unread would reset the connection, and the sender would never see why.
        self.requestHeaders.removeHeader(b"expect")
        self.channel.dataReceived = lambda data: None
        reactor.callLater(LINGER_SECONDS, transport.abortConnection)


class LimitedChannel(HTTPChannel):
    def lineReceived(self, line: bytes) -> None:
        """Twisted gives a request its path only after the body, which is too late to choose a limit."""
        earlier = len(self.requests)
        super().lineReceived(line)
        if len(self.requests) > earlier:  # The line began a request: "POST /path HTTP/1.1".
            path = line.partition(b" ")[2]
            self.requests[-1].is_upload = path.startswith(UPLOAD_PATH)
            self.requests[-1].is_trace = path.startswith(traces.PATH.encode())


class LimitedFactory(HTTPFactory):
    protocol = LimitedChannel

    def buildProtocol(self, address: Any) -> Any:
        protocol = super().buildProtocol(address)
        protocol.requestFactory = LimitedRequest
        return protocol


class LimitedServer(Server):
    def __init__(self, application: Any, listener: Any) -> None:
        super().__init__(
            application,
            endpoints=["adopted"],
            ready_callable=self._adopt_listener,
            websocket_timeout=-1,
            proxy_forwarded_address_header=settings.SAYSO_CLIENT_IP_HEADER or None,
            server_name="sayso",
        )
        self.endpoints: list[str] = []  # Daphne's own endpoints only log a failure to listen.
        self.listener = listener
        self.flow_controls: WeakKeyDictionary[Any, FlowControl] = WeakKeyDictionary()  # By transport.
        self.rate_limiter = RateLimiter(settings.SAYSO_TOKEN_RATE)

    def _adopt_listener(self) -> None:
        reactor.adoptStreamPort(self.listener.fileno(), self.listener.family, LimitedFactory(self))

    def count_sockets(self) -> int:
        return self.ws_factory.countConnections

    async def handle_reply(self, protocol: Any, message: dict[str, Any]) -> None:
        transport: Any = getattr(getattr(protocol, "channel", None) or protocol, "transport", None)
        if transport and (flow_control := self.flow_controls.get(transport)):
            try:
                await flow_control.wait_to_write(len(message.get("text") or message.get("body") or ""))
            except TimeoutError:
                transport.abortConnection()
                return
        with suppress(Disconnected):
            await super().handle_reply(protocol, message)
