"""A run's reports, sent in order by a background thread."""

import atexit
import json
import os
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, takewhile

from sayso_client.connection import Busy, Call, Connection, Flow, pause_after
from sayso_client.encoding import Json, logger, only_logged, plain
from sayso_client.errors import Refused, SaysoError, Unreachable

BUFFER_BYTES = 32 * 2**20
BATCH_BYTES = 2 * 2**20
BATCH_EVENTS = 1000
LINGER_SECONDS = 0.05
HEARTBEAT_SECONDS = 5.0
STALL_SECONDS = 5.0

EVENTS = "events"


@dataclass(frozen=True)
class _Report:
    path: str  # Absolute, or a route of the run.
    body: str


class Outbox:
    """Give it either the `run_id` to report on, or the body that will `start` a run."""

    def __init__(
        self, connection: Connection, *, run_id: str | None = None, start: Json | None = None
    ) -> None:
        self.connection, self.run_id = connection, run_id
        self.started: Json = {}
        self.has_ended = False  # On the server, as when a person aborts the run.
        self.failure: SaysoError | None = None  # Why nothing more can be sent.
        self._outage: tuple[float, Unreachable] | None = None
        self._reports: deque[_Report] = deque()
        self._bytes = self._queued = self._done = self._dropped = self._polls = 0
        self._is_closed = self._is_awaited = self._is_stalled = False
        self._is_told_to_wait = False
        self._changed = threading.Condition()
        _open.add(self)
        threading.Thread(target=self._work, args=(start,), name="sayso-outbox", daemon=True).start()

    @property
    def is_cut_off(self) -> bool:
        return self._outage is not None or self.failure is not None

    def put(self, path: str, body: object, *, essential: bool = False) -> None:
        """Queue a report. While the buffer is full and not draining, only an essential one is kept."""
        with only_logged(path):
            report = _Report(path, json.dumps(plain(body)))
            with self._changed:
                if self not in _open:
                    return
                if not essential and not self._wait_for_room():
                    self._dropped += 1
                    return
                if self._dropped:
                    self._append(self._note_loss())
                self._append(report)

    def _wait_for_room(self) -> bool:
        # An agent that outruns a healthy server is slowed down rather than made to lose events.
        while self._bytes >= BUFFER_BYTES and not (self.is_cut_off or self._is_stalled):
            self._is_stalled = not (self._changed.wait(STALL_SECONDS) or self._is_told_to_wait)
        return self._bytes < BUFFER_BYTES

    def _append(self, report: _Report) -> None:
        self._reports.append(report)
        self._bytes += len(report.body)
        self._queued += 1
        if len(self._reports) == 1:
            self._changed.notify_all()

    def _note_loss(self) -> _Report:
        message = (
            f"{self._dropped:,} reports were dropped here: Sayso was away and the client's buffer was full."
        )
        logger.warning(message)
        self._dropped = 0
        data = {"code": "reports_dropped", "message": message, "recoverable": True}
        return _Report(
            EVENTS, json.dumps({"block_id": f"lost-{self._queued}", "kind": "error", "data": data})
        )

    def flush(self) -> Flow[None]:
        """Wait until all that is queued so far is on the server."""
        with self._changed:
            mark, self._is_awaited = self._queued, True
            self._changed.notify_all()
        # However old an outage is, the next attempt may find it over.
        began = time.monotonic()
        soonest = began + min(2.0, self.connection.retry_for)
        while self in _open and (self.run_id is None or self._done < mark):
            outage = self._outage
            if outage and time.monotonic() > max(outage[0] + self.connection.retry_for, soonest):
                raise outage[1]
            yield pause_after(began)
        if self.failure:
            raise self.failure

    @contextmanager
    def polling(self) -> Iterator[None]:
        """A long poll on one of the run's requests is its sign of life, so no heartbeat is sent meanwhile."""
        with self._changed:
            self._polls += 1
        try:
            yield
        finally:
            with self._changed:
                self._polls -= 1

    def close_when_sent(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def close(self) -> Flow[None]:
        """Flush, without ever raising. What cannot be sent now is still tried while the process lives."""
        self.close_when_sent()
        try:
            yield from self.flush()
        except Unreachable as error:
            logger.warning("%d reports are not sent yet. %s", len(self._reports), error)
        except Refused:
            pass  # The thread has logged it.

    def _work(self, start: Json | None) -> None:
        try:
            self.connection.perform(self._send_all(start))
        except Exception as error:
            logger.warning("This run is not reported to Sayso. %s", error)
            self.failure = error if isinstance(error, SaysoError) else Unreachable(str(error))
        finally:
            with self._changed:
                _open.discard(self)
                self._reports.clear()
                self._changed.notify_all()

    def _send_all(self, start: Json | None) -> Flow[None]:
        if start is not None:
            self.started = yield from self._start(start)
            self.run_id = self.started["id"]
        while (batch := self._next_batch()) is not None:
            yield from self._deliver(batch)
            with self._changed:
                for _ in batch:
                    self._bytes -= len(self._reports.popleft().body)
                self._done += len(batch)
                self._is_stalled = False
                self._changed.notify_all()

    def _start(self, body: Json) -> Flow[Json]:
        try:
            return (yield from self._insist(Call("/invocations", body)))
        except Refused as error:
            if error.code != "session_busy":
                raise
        logger.warning("The session has an unfinished run, so this run gets a new session.")
        return (yield from self._insist(Call("/invocations", body | {"session_id": None})))

    def _next_batch(self) -> list[_Report] | None:
        """Empty when it is time for a heartbeat, and None at the end."""
        with self._changed:
            if not self._reports:
                while not self._changed.wait_for(lambda: self._reports or self._is_closed, HEARTBEAT_SECONDS):
                    if not self._polls:
                        break
                self._changed.wait_for(lambda: self._is_awaited or self._is_closed, LINGER_SECONDS)
            self._is_awaited = False
            if not self._reports and self._is_closed:
                _open.discard(self)  # Under the lock, so that nothing is queued with no thread to send it.
                return None
            if not self._reports:
                return []
            batch, size = [], 0
            for report in takewhile(lambda each: each.path == EVENTS, islice(self._reports, BATCH_EVENTS)):
                size += len(report.body)
                if size > BATCH_BYTES:
                    break
                batch.append(report)
            return batch or [self._reports[0]]

    def _deliver(self, batch: list[_Report]) -> Flow[None]:
        path = batch[0].path if batch else EVENTS
        body = f'{{"events":[{",".join(each.body for each in batch)}]}}' if path == EVENTS else batch[0].body
        if not path.startswith("/"):
            if self.has_ended:
                return
            path = f"/invocations/{self.run_id}/{path}"
        try:
            yield from self._insist(Call(path, body) if batch else Call(path, body, key=""))
        except Refused as error:
            if error.code == "ended":
                self.has_ended = True
            elif len(batch) > 1 and error.status in (400, 413, 422):
                # A batch is refused whole. Halving it finds the bad event, and saves the others.
                yield from self._deliver(batch[: len(batch) // 2])
                yield from self._deliver(batch[len(batch) // 2 :])
            elif batch:
                logger.warning("A report was dropped. %s", error)

    def _insist(self, call: Call) -> Flow[Json]:
        """Repeat the very same call until it is answered, so that a restart loses and repeats nothing."""
        began = time.monotonic()
        while True:
            self._is_told_to_wait = False
            try:
                reply: Json = yield call
            except Unreachable as error:
                if isinstance(error, Busy) and time.monotonic() - began < self.connection.outlast:
                    yield from self._wait_for_turn(error)
                else:
                    yield from self._wait_out(error)
            except Refused:
                self._outage = None
                raise
            else:
                self._outage = None
                return reply

    def _wait_for_turn(self, busy: Busy) -> Flow[None]:
        """A busy server is no outage, so the agent is slowed down and nothing is dropped."""
        with self._changed:
            self._outage, self._is_stalled, self._is_told_to_wait = None, False, True
        yield busy.pause
        with self._changed:
            self._changed.notify_all()  # The next attempt gets its full time to be answered.

    def _wait_out(self, error: Unreachable) -> Flow[None]:
        with self._changed:
            self._outage = (self._outage[0] if self._outage else time.monotonic(), error)
            self._changed.notify_all()  # An agent that waits for room would now wait in vain.
        away_for = time.monotonic() - self._outage[0]
        if self._is_closed and away_for > max(self.connection.outlast, self.connection.retry_for):
            raise error
        yield min(0.05 + away_for / 4, 1.0)


_open: set[Outbox] = set()  # Those whose thread is at work.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)


@atexit.register
def _flush_at_exit() -> None:
    for outbox in list(_open):
        with suppress(SaysoError):
            outbox.connection.perform(outbox.flush())
