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

from sayso_client.connection import Busy, Call, Connection, Flow, poll_delay
from sayso_client.encoding import Json, log_failure, logger, plain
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
    path: str  # An API path if it starts with a slash, otherwise relative to the run's path.
    body: str


class Reporter:
    """Pass either the `run_id` of an existing run, or the request body that will `start` a new one."""

    def __init__(
        self, connection: Connection, *, run_id: str | None = None, start: Json | None = None
    ) -> None:
        self.connection, self.run_id = connection, run_id
        self.started: Json = {}
        self.has_ended = False  # The server ended the run, for example because a person aborted it.
        self.failure: SaysoError | None = None  # Why nothing more can be sent.
        self._outage: tuple[float, Unreachable] | None = None
        self._reports: deque[_Report] = deque()
        self._bytes = self._queued = self._sent = self._dropped = self._polls = 0
        self._is_closed = self._is_flushing = self._is_stalled = self._is_throttled = False
        self._changed = threading.Condition()
        _active.add(self)
        threading.Thread(target=self._run_thread, args=(start,), name="sayso-reporter", daemon=True).start()

    @property
    def is_disconnected(self) -> bool:
        return self._outage is not None or self.failure is not None

    def put(self, path: str, body: object, *, essential: bool = False) -> None:
        """Queue a report. While the buffer is full and not draining, only essential reports are kept."""
        with log_failure(path):
            report = _Report(path, json.dumps(plain(body)))
            with self._changed:
                if self not in _active:
                    return
                if not essential and not self._wait_for_room():
                    self._dropped += 1
                    return
                if self._dropped:
                    self._append(self._loss_report())
                self._append(report)

    def _wait_for_room(self) -> bool:
        # An agent that outruns a healthy server is slowed down so that no event is lost.
        while self._bytes >= BUFFER_BYTES and not (self.is_disconnected or self._is_stalled):
            self._is_stalled = not (self._changed.wait(STALL_SECONDS) or self._is_throttled)
        return self._bytes < BUFFER_BYTES

    def _append(self, report: _Report) -> None:
        self._reports.append(report)
        self._bytes += len(report.body)
        self._queued += 1
        if len(self._reports) == 1:
            self._changed.notify_all()

    def _loss_report(self) -> _Report:
        message = f"{self._dropped:,} reports were dropped here: Sayso was down and the buffer was full."
        logger.warning(message)
        self._dropped = 0
        data = {"code": "reports_dropped", "message": message, "recoverable": True}
        return _Report(
            EVENTS, json.dumps({"block_id": f"lost-{self._queued}", "kind": "error", "data": data})
        )

    def flush(self) -> Flow[None]:
        """Wait until the server has every report queued so far."""
        with self._changed:
            target, self._is_flushing = self._queued, True
            self._changed.notify_all()
        # Even in a long outage, allow time for one more attempt: the server may be back.
        began = time.monotonic()
        earliest_failure = began + min(2.0, self.connection.retry_for)
        while self in _active and (self.run_id is None or self._sent < target):
            outage = self._outage
            if outage and time.monotonic() > max(outage[0] + self.connection.retry_for, earliest_failure):
                raise outage[1]
            yield poll_delay(began)
        if self.failure:
            raise self.failure

    @contextmanager
    def polling(self) -> Iterator[None]:
        """Suspend heartbeats during a long poll, which already tells the server that the run is alive."""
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
        """Flush without raising. The thread keeps retrying unsent reports while the process lives."""
        self.close_when_sent()
        try:
            yield from self.flush()
        except Unreachable as error:
            logger.warning("%d reports are not sent yet. %s", len(self._reports), error)
        except Refused:
            pass  # The thread has logged it.

    def _run_thread(self, start: Json | None) -> None:
        try:
            self.connection.perform(self._send_all(start))
        except Exception as error:
            logger.warning("This run is not reported to Sayso. %s", error)
            self.failure = error if isinstance(error, SaysoError) else Unreachable(str(error))
        finally:
            with self._changed:
                _active.discard(self)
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
                self._sent += len(batch)
                self._is_stalled = False
                self._changed.notify_all()

    def _start(self, body: Json) -> Flow[Json]:
        try:
            return (yield from self._retry_until_answered(Call("/invocations", body)))
        except Refused as error:
            if error.code != "session_busy":
                raise
        logger.warning("The session has an unfinished run, so this run gets a new session.")
        return (
            yield from self._retry_until_answered(
                Call("/invocations", body | {"session_id": None, "take_over": False})
            )
        )

    def _next_batch(self) -> list[_Report] | None:
        """Wait for reports to send. Return [] when a heartbeat is due, and None once closed and drained."""
        with self._changed:
            if not self._reports:
                while not self._changed.wait_for(lambda: self._reports or self._is_closed, HEARTBEAT_SECONDS):
                    if not self._polls:
                        break
                self._changed.wait_for(lambda: self._is_flushing or self._is_closed, LINGER_SECONDS)
            self._is_flushing = False
            if not self._reports and self._is_closed:
                _active.discard(self)  # Under the lock, so that nothing is queued with no thread to send it.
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
            yield from self._retry_until_answered(Call(path, body) if batch else Call(path, body, key=""))
        except Refused as error:
            if error.code == "ended":
                self.has_ended = True
            elif len(batch) > 1 and error.status in (400, 413, 422):
                # A batch is refused whole. Halving it finds the bad event, and saves the others.
                yield from self._deliver(batch[: len(batch) // 2])
                yield from self._deliver(batch[len(batch) // 2 :])
            elif batch:
                logger.warning("A report was dropped. %s", error)

    def _retry_until_answered(self, call: Call) -> Flow[Json]:
        """Retry with the same idempotency key, so that a server restart loses and duplicates nothing."""
        began = time.monotonic()
        while True:
            self._is_throttled = False
            try:
                reply: Json = yield call
            except Unreachable as error:
                if isinstance(error, Busy) and time.monotonic() - began < self.connection.outlast:
                    yield from self._wait_while_busy(error)
                else:
                    yield from self._wait_in_outage(error)
            except Refused:
                self._outage = None
                raise
            else:
                self._outage = None
                return reply

    def _wait_while_busy(self, busy: Busy) -> Flow[None]:
        """A 429 does not count as an outage: the agent is slowed down and no report is dropped."""
        with self._changed:
            self._outage, self._is_stalled, self._is_throttled = None, False, True
        yield busy.pause
        with self._changed:
            self._changed.notify_all()  # The next attempt gets its full time to be answered.

    def _wait_in_outage(self, error: Unreachable) -> Flow[None]:
        with self._changed:
            self._outage = (self._outage[0] if self._outage else time.monotonic(), error)
            self._changed.notify_all()  # Wake an agent that waits for room: the buffer will not drain.
        outage_seconds = time.monotonic() - self._outage[0]
        if self._is_closed and outage_seconds > max(self.connection.outlast, self.connection.retry_for):
            raise error
        yield min(0.05 + outage_seconds / 4, 1.0)


_active: set[Reporter] = set()  # Reporters whose thread is running.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_active.clear)


@atexit.register
def _flush_at_exit() -> None:
    for reporter in list(_active):
        with suppress(SaysoError):
            reporter.connection.perform(reporter.flush())
