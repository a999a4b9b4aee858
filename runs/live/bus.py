"""Wake-ups between processes, over the channel layer.

A notice only says that something changed: the database holds the data, and a notice may be lost. Whoever
waits must therefore subscribe first, then read, and read again at least every `HEARTBEAT_SECONDS`.
"""

import asyncio
import json
import logging
import threading
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from channels.layers import get_channel_layer
from django.db import transaction

from runs.protocol import strict_json
from runs.protocol.strict_json import Json

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 3.0
_LAYER_SECONDS = 2.0

_loop: asyncio.AbstractEventLoop | None = None
_loop_lock = threading.Lock()
_sending: set[asyncio.Task[None]] = set()


def project_topic(project_id: int) -> str:
    """Carries `{"about": name}`, such as `requests` or `runs`."""
    return f"project.{project_id}"


def access_topic(project_id: int) -> str:
    """Announces that someone's role changed or ended."""
    return f"access.{project_id}"


def user_topic(user_id: Any) -> str:
    """Announces that a user signed out somewhere, or that their account changed."""
    return f"user.{user_id}"


def run_topic(run_id: Any) -> str:
    """Carries `{"invocation": id, "transient": [events]?}` of a run and, for a root, of its descendants."""
    return f"run.{run_id}"


def use_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Send from the server's loop. The in-memory layer wakes readers promptly only from their own loop."""
    global _loop
    _loop = loop


def publish(topic: str, notice: Json) -> None:
    """Send once the transaction commits. It never blocks and never fails."""
    transaction.on_commit(
        lambda: _sender_loop().call_soon_threadsafe(_start_send, topic, notice), robust=True
    )


def _sender_loop() -> asyncio.AbstractEventLoop:
    global _loop
    with _loop_lock:
        if _loop is None or _loop.is_closed():
            _loop = asyncio.new_event_loop()
            threading.Thread(target=_loop.run_forever, name="bus", daemon=True).start()
        return _loop


def _start_send(topic: str, notice: Json) -> None:
    task = asyncio.create_task(_send(topic, notice))
    _sending.add(task)
    task.add_done_callback(_sending.discard)


async def _send(topic: str, notice: Json) -> None:
    try:
        async with asyncio.timeout(_LAYER_SECONDS):
            # As text, because the layer's own encoding refuses large integers and lone surrogates.
            await get_channel_layer().group_send(topic, {"type": "notice", "json": strict_json.dumps(notice)})
    except Exception as error:
        logger.debug("A notice on %s was dropped: %r", topic, error)


class Subscription:
    """One reader's notices. A reader that falls behind loses the oldest."""

    def __init__(self) -> None:
        self._notices: deque[Json] = deque(maxlen=1000)
        self._arrived = asyncio.Event()

    def put(self, notice: Json) -> None:
        self._notices.append(notice)
        self._arrived.set()

    async def take(self, timeout: float = HEARTBEAT_SECONDS) -> list[Json]:
        """Wait for notices and return all of them, or return an empty list after `timeout`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._arrived.wait()
        self._arrived.clear()
        notices = list(self._notices)
        self._notices.clear()
        return notices


class _Relay:
    """A process's one channel for a topic, shared by all its readers."""

    def __init__(self, topic: str) -> None:
        self.readers: set[Subscription] = set()
        self.tried = asyncio.Event()
        self.task = asyncio.create_task(self._keep_listening(topic))

    async def _keep_listening(self, topic: str) -> None:
        while True:
            try:
                await self._listen(topic)
            except Exception as error:
                logger.debug("Listening on %s failed: %r", topic, error)
                self.tried.set()
                await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _listen(self, topic: str) -> None:
        layer = get_channel_layer()
        async with asyncio.timeout(_LAYER_SECONDS):
            channel = await layer.new_channel()
            await layer.group_add(topic, channel)
        self.tried.set()
        try:
            while True:
                notice = json.loads((await layer.receive(channel))["json"])
                for reader in self.readers:
                    reader.put(notice)
        finally:
            with suppress(Exception):
                await layer.group_discard(topic, channel)


_relays: dict[str, _Relay] = {}


@asynccontextmanager
async def subscribe(*topics: str) -> AsyncIterator[Subscription]:
    """Listen on the server's loop. It holds no thread and no database connection."""
    subscription = Subscription()
    distinct = set(topics)
    for topic in distinct:
        if topic not in _relays:
            _relays[topic] = _Relay(topic)
        _relays[topic].readers.add(subscription)
    try:
        for topic in distinct:
            await _relays[topic].tried.wait()
        yield subscription
    finally:
        for topic in distinct:
            _relays[topic].readers.discard(subscription)
            if not _relays[topic].readers:
                _relays.pop(topic).task.cancel()
