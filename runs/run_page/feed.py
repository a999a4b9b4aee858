"""One reader of the database for all who watch a window of a run in this process."""

import asyncio
import json
import time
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
SHORTEST_REST, LONGEST_REST = 0.02, 1.0
REST_PER_WORK = 4  # So that watching a busy run takes little from storing it.


class Stalled(Exception):
    """The viewer fell too far behind. It catches up by its cursor when it connects again."""


class Viewer:
    """The messages that one socket has yet to send, so that a slow reader holds nobody else up."""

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
                work = 0.0  # Averaged, so that one costly frame does not delay the next.
                while True:
                    work += (await self._send_frame(notices) - work) / 5
                    await asyncio.sleep(min(LONGEST_REST, max(SHORTEST_REST, work * REST_PER_WORK)))
                    is_behind = self.frames.page.is_behind
                    notices = await self._notices.take(FACTS_SECONDS if is_behind else bus.HEARTBEAT_SECONDS)
        except Exception as error:
            for viewer in self.viewers | self.joining:
                viewer.fail(error)

    async def _send_frame(self, notices: list[Json]) -> float:
        # Only those who came before the read: a later one's page may be newer than what it finds.
        joining = set(self.joining)
        if joining:
            self.frames.page.recount()
        messages, work = await in_thread(self._read, notices, bool(self.viewers))
        for viewer in self.viewers:
            viewer.put(messages)
        for viewer in joining & self.joining:
            self.joining.discard(viewer)
            self.viewers.add(viewer)
            viewer.put(encode(self.frames.catch_up(viewer.cursor)))
        return work

    def _read(self, notices: list[Json], is_watched: bool) -> tuple[list[str], float]:
        began = time.thread_time()
        frame = self.frames.next(notices)
        return (encode(frame), time.thread_time() - began) if is_watched else ([], 0.0)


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
