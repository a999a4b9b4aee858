"""Live updates. All viewers of one window in this process share a feed, which reads the database once."""

import asyncio
import json
from collections import deque
from collections.abc import Awaitable, Callable
from uuid import UUID

from runs.live import bus
from runs.live.database import in_thread
from runs.models import Invocation
from runs.protocol.strict_json import Json
from runs.run_page.frames import Frames, SentCursor
from runs.run_page.page import FACTS_SECONDS
from runs.run_page.window import Window

PIECE_CHARACTERS = 400_000  # Daphne refuses a message over 1 MiB, and escaping may double a piece.
BACKLOG_CHARACTERS = 8_000_000
FRAME_SECONDS = 0.05  # The pause after a frame, so that watching a busy run leaves time to store its events.


class Stalled(Exception):
    """The viewer fell too far behind. After reconnecting, it catches up from its cursor."""


class Viewer:
    """One socket's queue of unsent messages, so that a slow browser delays no other."""

    def __init__(self, cursor: SentCursor) -> None:
        self.cursor = cursor
        self._unsent: deque[str] = deque()
        self._unsent_characters = 0
        self._arrived = asyncio.Event()
        self._failure: Exception | None = None

    def put(self, messages: list[str]) -> None:
        if self._unsent_characters > BACKLOG_CHARACTERS:
            self.fail(Stalled())
        elif self._failure is None:
            self._unsent.extend(messages)
            self._unsent_characters += sum(map(len, messages))
            self._arrived.set()

    def fail(self, error: Exception) -> None:
        self._failure, self._unsent_characters = error, 0
        self._unsent.clear()
        self._arrived.set()

    async def take(self) -> str:
        while not self._unsent:
            if self._failure:
                raise self._failure
            self._arrived.clear()
            await self._arrived.wait()
        self._unsent_characters -= len(self._unsent[0])
        return self._unsent.popleft()


def encode(frame: Json) -> list[str]:
    text = json.dumps(frame, separators=(",", ":"))
    if len(text) <= PIECE_CHARACTERS:
        return [text]
    return [
        json.dumps({"piece": text[at : at + PIECE_CHARACTERS], "last": at + PIECE_CHARACTERS >= len(text)})
        for at in range(0, len(text), PIECE_CHARACTERS)
    ]


class Feed:
    def __init__(self, run: Invocation, start: int) -> None:
        self.frames = Frames(Window(run, start))
        self.viewers: set[Viewer] = set()
        self.joining: set[Viewer] = set()
        self._notices: bus.Subscription | None = None
        self.task = asyncio.create_task(self._run(run.tree_id))

    def join(self, viewer: Viewer) -> None:
        self.joining.add(viewer)
        if self._notices:
            self._notices.put({})

    async def _run(self, tree_id: UUID) -> None:
        try:
            async with bus.subscribe(bus.run_topic(tree_id)) as self._notices:
                notices: list[Json] = []
                while True:
                    await self._send_frame(notices)
                    await asyncio.sleep(FRAME_SECONDS)
                    has_stale_facts = self.frames.page.has_stale_facts
                    notices = await self._notices.take(
                        FACTS_SECONDS if has_stale_facts else bus.HEARTBEAT_SECONDS
                    )
        except Exception as error:
            for viewer in self.viewers | self.joining:
                viewer.fail(error)

    async def _send_frame(self, notices: list[Json]) -> None:
        # A viewer who joins during the read waits for the next one: their page may be newer than this frame.
        joining = set(self.joining)
        if joining:
            self.frames.page.expire_facts()
        messages = await in_thread(self._read, notices, bool(self.viewers))
        for viewer in self.viewers:
            viewer.put(messages)
        for viewer in joining & self.joining:
            self.joining.discard(viewer)
            self.viewers.add(viewer)
            viewer.put(encode(self.frames.catch_up(viewer.cursor)))

    def _read(self, notices: list[Json], is_watched: bool) -> list[str]:
        frame = self.frames.next(notices)
        return encode(frame) if is_watched else []


_feeds: dict[tuple[UUID, int], Feed] = {}


async def watch(
    run: Invocation, start: int, cursor: SentCursor, send: Callable[[str], Awaitable[None]]
) -> None:
    """Send frames until cancelled. Raises `Stalled`, or what stopped the feed, such as the run's deletion."""
    key, viewer = (run.id, start), Viewer(cursor)
    feed = _feeds.get(key)
    if feed is None or feed.task.done():
        feed = _feeds[key] = Feed(run, start)
    feed.join(viewer)
    try:
        while True:
            await send(await viewer.take())
    finally:
        feed.viewers.discard(viewer)
        feed.joining.discard(viewer)
        if not (feed.viewers or feed.joining):
            feed.task.cancel()
            if _feeds.get(key) is feed:
                del _feeds[key]
