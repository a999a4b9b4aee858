"""SQLite, with connections that are reused, and the writers of one process queued on a lock.

SQLite makes a blocked writer sleep and retry, for up to 100 ms at a time and in no order, so under load an
answer could wait for seconds behind streaming runs.
"""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from django.db import OperationalError
from django.db.backends.sqlite3 import base

IDLE_CONNECTIONS = 8

_writing = threading.Lock()
# Each request has a new thread, and a new connection would first have to read the whole schema. Closing the
# last one would also checkpoint the whole log.
_idle: dict[str, list[sqlite3.Connection]] = defaultdict(list)


class DatabaseWrapper(base.DatabaseWrapper):
    is_writing = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.execute_wrappers.append(self._queue_lone_write)

    def _queue_lone_write(self, execute: Callable[..., Any], sql: str, *arguments: Any) -> Any:
        """A write outside a transaction, such as a lease's renewal, queues for the lock too."""
        if self.is_writing or not sql.startswith(("INSERT", "UPDATE", "DELETE")):
            return execute(sql, *arguments)
        self._start_writing()
        try:
            return execute(sql, *arguments)
        finally:
            self._stop_writing()

    def get_new_connection(self, conn_params: dict[str, Any]) -> Any:
        try:
            return _idle[str(self.settings_dict["NAME"])].pop()
        except IndexError:
            return super().get_new_connection(conn_params)

    def _start_transaction_under_autocommit(self) -> None:
        self._start_writing()
        try:
            super()._start_transaction_under_autocommit()  # type: ignore[misc]
        except BaseException:
            self._stop_writing()
            raise

    def _commit(self) -> Any:
        super()._commit()  # type: ignore[misc]
        self._stop_writing()  # After a failed commit, Django rolls back.

    def _rollback(self) -> Any:
        try:
            super()._rollback()  # type: ignore[misc]
        finally:
            self._stop_writing()

    def _close(self) -> Any:
        idle = _idle[str(self.settings_dict["NAME"])]
        try:
            if (
                self.connection
                and len(idle) < IDLE_CONNECTIONS
                and not (self.in_atomic_block or self.connection.in_transaction)
            ):
                idle.append(self.connection)
            else:
                super()._close()  # type: ignore[misc]
        finally:
            self._stop_writing()

    def _start_writing(self) -> None:
        if not _writing.acquire(timeout=self.settings_dict["OPTIONS"]["timeout"]):
            raise OperationalError("database is locked")
        self.is_writing = True

    def _stop_writing(self) -> None:
        if self.is_writing:
            self.is_writing = False
            _writing.release()
