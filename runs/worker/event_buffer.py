"""A driver's events, batched: a stream costs one transaction about every 50 ms."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import groupby
from typing import Self

from django.db import DataError, Error, connection, transaction

from runs.actions.events import show
from runs.actions.leases import Lease, LeaseLost, held
from runs.models import Event, Invocation
from runs.protocol.errors import Refused
from runs.protocol.events import BlockEvent
from runs.protocol.merge import fold

logger = logging.getLogger(__name__)

FLUSH_SECONDS, LONGEST_BACKOFF_SECONDS = 0.05, 1.0
# The wait after a flush, as a multiple of its duration, so that a busy process makes fewer, larger flushes.
BACKOFF_FACTOR = 8


def release_connection() -> None:
    """Return a pooled connection before a long wait. An idle SQLite connection blocks nothing."""
    if connection.vendor != "sqlite":
        connection.close()


@dataclass(eq=False)
class _Batch:
    """Events that were taken for a transaction, which may yet be rolled back."""

    events: list[BlockEvent]
    last_row: tuple[int, datetime] | None = None  # The `seq` and time of the last that was written.
    is_committed: bool = False

    def confirm(self) -> None:
        self.is_committed = True

    def is_stored(self, run: Invocation) -> bool:
        """Only the database can tell: a commit that reported an error may still have happened."""
        if self.is_committed or self.last_row is None:
            return self.is_committed
        seq, at = self.last_row
        return Event.objects.filter(invocation=run.id, seq=seq, at=at).exists()


class EventBuffer:
    """Use it as a context manager. Any thread may `add`; events are stored in the order of adding.

    An event is kept until its transaction has committed, so a database error only delays it.
    """

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self._events: deque[BlockEvent] = deque()
        self._unconfirmed: list[_Batch] = []
        self._filled, self._closed = threading.Event(), threading.Event()
        self._flusher = threading.Thread(target=self._keep_flushing, name="event-buffer", daemon=True)
        self._first_use = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._closed.set()
        self._filled.set()
        if self._flusher.is_alive():
            self._flusher.join()
        if isinstance(error, Exception):  # The run is about to fail, and its page must show how far it got.
            self._flush()

    def add(self, *events: BlockEvent) -> None:
        if not self._closed.is_set():
            self._events.extend(events)
            self._filled.set()
            if self._first_use.acquire(blocking=False):
                self._flusher.start()

    @contextmanager
    def held(self) -> Iterator[Invocation]:
        """As `leases.held`, with all that was added stored first."""
        with held(self.lease) as run:
            self.write(run)
            yield run

    def write(self, run: Invocation) -> None:
        """Store the buffered events on a locked run. Taking them only under the lock keeps them in order."""
        unconfirmed = [batch for batch in self._unconfirmed if not batch.is_committed]
        rolled_back = [batch for batch in unconfirmed if not batch.is_stored(run)]
        events = [event for batch in rolled_back for event in batch.events]
        events += [self._events.popleft() for _ in range(len(self._events))]
        self._unconfirmed = [batch for batch in unconfirmed if batch not in rolled_back]
        if not events:
            return
        batch, seq_before = _Batch(events), run.seq
        self._unconfirmed.append(batch)
        events = _coalesce(events)
        if not _try_to_show(run, events):
            for event in events:
                _try_to_show(run, [event])
        if run.seq > seq_before:
            batch.last_row = (run.seq, run.active_at)
            transaction.on_commit(batch.confirm)
        else:
            batch.confirm()  # All were transient or refused.

    def _keep_flushing(self) -> None:
        try:
            while self._filled.wait() and not self._closed.is_set():
                self._filled.clear()
                began = time.monotonic()
                self._flush()
                backoff = (time.monotonic() - began) * BACKOFF_FACTOR
                self._closed.wait(min(max(FLUSH_SECONDS, backoff), LONGEST_BACKOFF_SECONDS))
        except LeaseLost:
            self._closed.set()
        finally:
            connection.close()

    def _flush(self) -> None:
        if not self._events and all(batch.is_committed for batch in self._unconfirmed):
            return
        try:
            with self.held():
                pass
            release_connection()
        except Error as error:
            logger.warning("Events of run %s wait for the database: %s", self.lease.invocation.id, error)
            connection.close()
            self._filled.set()


def _try_to_show(run: Invocation, events: list[BlockEvent]) -> bool:
    try:
        with transaction.atomic():
            show(run, *events)
    except (Refused, DataError) as error:
        logger.warning("An event of run %s was refused: %s", run.id, error)
        return False
    return True


def _coalesce(events: Sequence[BlockEvent]) -> list[BlockEvent]:
    """Join neighbouring deltas of text, and of neighbouring patches to the same paths keep the last."""
    joined = []
    for (_, op, _, _, is_text), group in groupby(events, _coalescing_key):
        alike = list(group)
        if op == "delta" and is_text:
            joined.append(replace(alike[0], data=fold("", {}, ((op, event.data) for event in alike))))
        elif op == "patch":
            joined.append(replace(alike[0], data=alike[-1].data))
        else:
            joined.extend(alike)
    return joined


def _coalescing_key(event: BlockEvent) -> tuple[str, str, bool, list[str], bool]:
    is_text = all(isinstance(value, str) for value in event.data.values())
    return event.block_id, event.op, event.transient, list(event.data), is_text
