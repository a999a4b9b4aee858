"""One POST to a remote agent, and the events that answer it."""

import asyncio
import queue
import ssl
import threading
import time
from collections.abc import AsyncIterator, Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

import httpx2

from runs.agui.remote.errors import NotAccepted, RemoteFailure, Unreachable
from runs.protocol import strict_json
from runs.protocol.strict_json import Json

CONNECT_SECONDS = 10.0
EXCHANGE_SECONDS = 3600.0
EVENT_BYTES = 16 * 2**20
STREAM_BYTES = 512 * 2**20
TICK_SECONDS = 0.05
_BACKLOG = 64
_HEADERS = {"Accept": "text/event-stream", "Accept-Encoding": "identity", "Content-Type": "application/json"}


@dataclass(frozen=True)
class Endpoint:
    url: str
    headers: dict[str, str]
    timeout: float

    def redact(self, text: str) -> str:
        """Servers quote a refused credential in their errors, and errors are shown to every member."""
        for value in self.headers.values():
            for secret in (value, value.split()[-1]):
                text = text.replace(secret, "[hidden]") if len(secret) >= 6 else text
        return text


def post(endpoint: Endpoint, body: Json) -> Generator[str | None, None, None]:
    """The data of each event, and None at each tick without one. Closing it closes the connection.

    A blocking read cannot be interrupted, so the socket is read by a task in a thread of its own.
    """
    arrived: queue.SimpleQueue[str | Exception] = queue.SimpleQueue()
    hang_up = threading.Event()
    content = strict_json.dumps(body).encode()

    async def relay() -> None:
        try:
            async for data in _exchange(endpoint, content):
                arrived.put(data)
                while arrived.qsize() > _BACKLOG:
                    await asyncio.sleep(0.002)
            arrived.put(EOFError())
        except Exception as error:
            arrived.put(error)

    async def until_hung_up() -> None:
        task = asyncio.create_task(relay())
        while not task.done() and not hang_up.is_set():
            await asyncio.wait([task], timeout=2 * TICK_SECONDS)

    threading.Thread(target=lambda: asyncio.run(until_hung_up()), name="agui", daemon=True).start()
    deadline = time.monotonic() + EXCHANGE_SECONDS
    try:
        while time.monotonic() < deadline:
            item = None
            with suppress(queue.Empty):
                item = arrived.get(timeout=TICK_SECONDS)
            if isinstance(item, EOFError):
                return
            if isinstance(item, Exception):
                raise item
            yield item
        raise RemoteFailure(f"The agent's stream had not ended after {EXCHANGE_SECONDS:g} seconds.")
    finally:
        hang_up.set()


async def _exchange(endpoint: Endpoint, content: bytes) -> AsyncIterator[str]:
    timeout = httpx2.Timeout(endpoint.timeout, connect=CONNECT_SECONDS)
    try:
        async with (
            httpx2.AsyncClient(timeout=timeout, verify=_certificates(), follow_redirects=False) as client,
            client.stream(
                "POST", endpoint.url, content=content, headers=endpoint.headers | _HEADERS
            ) as response,
        ):
            async for data in events_in(response):
                yield data
    except httpx2.InvalidURL as error:
        raise NotAccepted(f"The agent's URL is not valid: {error}") from None
    except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
        host = httpx2.URL(endpoint.url).netloc.decode()
        cause = str(error) or "it timed out"
        raise Unreachable(f"Could not connect to the agent at {host} ({cause}). Check its URL.") from None
    except httpx2.TimeoutException:
        cause = f"The agent's stream stalled: it timed out after {endpoint.timeout:g} seconds of silence."
        raise RemoteFailure(cause) from None
    except httpx2.RequestError as error:
        raise RemoteFailure(f"The connection to the agent broke before its run finished: {error!r}") from None


async def events_in(response: httpx2.Response) -> AsyncIterator[str]:
    response.encoding = "utf-8-sig"  # Event streams are UTF-8 whatever their header says.
    status, media = response.status_code, response.headers.get("Content-Type", "").partition(";")[0].strip()
    answered = f"The agent answered HTTP {status} {response.reason_phrase}".rstrip()
    if 300 <= status < 400:
        # A 303 says that the POST was acted on.
        failure = RemoteFailure if status == 303 else NotAccepted
        target = response.headers.get("Location", "nowhere")[:200]
        raise failure(
            f"{answered}, a redirect to {target}. Redirects are not followed: register the final URL."
        )
    if not response.is_success:
        advice = {401: " Check its headers.", 403: " Check its headers.", 404: " Check its URL."}
        failure = NotAccepted if status < 500 and status not in (408, 499) else RemoteFailure
        raise failure(f"{answered}.{advice.get(status, '')}{await _excerpt(response)}")
    if media.lower() != "text/event-stream":
        cause = f"The agent sent {media or 'no content type'} in place of an event stream. Check its URL."
        raise RemoteFailure(cause + await _excerpt(response))
    try:
        async for event in httpx2.EventSource(response, max_event_size=EVENT_BYTES):
            if response.num_bytes_downloaded > STREAM_BYTES:
                raise RemoteFailure(f"The agent's stream passed the limit of {STREAM_BYTES / 2**20:g} MiB.")
            yield event.data
    except httpx2.SSEError:
        raise RemoteFailure(
            f"The agent sent a line or event longer than the limit of {EVENT_BYTES / 2**20:g} MiB."
        ) from None


async def _excerpt(response: httpx2.Response) -> str:
    with suppress(httpx2.RequestError, TimeoutError):
        async with asyncio.timeout(2):
            async for text in response.aiter_text(16_384):
                return f" It said: {' '.join(text.split())}"
    return ""


@cache
def _certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()
