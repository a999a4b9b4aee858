"""Iteration for sweep jobs, in which a row that fails does not delay the others."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple, TypeVar

from django.db import InterfaceError, OperationalError
from django.db.models import Model, QuerySet

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=Model)

FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 2.0, 300.0


class _Failure(NamedTuple):
    delay: float
    retry_at: float


class Failures:
    """The rows on which a job has failed in this process. Each is retried with exponential backoff."""

    def __init__(self, job: str) -> None:
        self.job = job
        self._by_key: dict[Any, _Failure] = {}

    def __len__(self) -> int:
        return len(self._by_key)

    def ready(self, due: list[Any]) -> list[Any]:
        """The due keys that are not backing off. Failures of keys that are no longer due are forgotten."""
        failed = self._by_key = {key: each for key in due if (each := self._by_key.get(key))}
        return [key for key in due if key not in failed or failed[key].retry_at <= time.monotonic()]

    @contextmanager
    def caught(self, key: Any) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            earlier = self._by_key.get(key)
            delay = min(earlier.delay * 2, LONGEST_DELAY_SECONDS) if earlier else FIRST_DELAY_SECONDS
            self._by_key[key] = _Failure(delay, time.monotonic() + delay)
            if isinstance(error, OperationalError | InterfaceError):
                raise  # The database may be down. If it is not, the next sweep skips this row.
            logger.exception("Could not %s %s. The next try is in %g s.", self.job, key, delay)


failures_of = cache(Failures)


def for_each_due(job: str, due: QuerySet[M], handle: Callable[[M], object], *, limit: int) -> None:
    """Call `handle` with up to `limit` rows. `job` completes the log's "Could not ..."."""
    failures = failures_of(job)
    # Only keys are listed, because even reading a damaged row can fail.
    keys = list(due.values_list("pk", flat=True)[: limit + len(failures)])
    for key in failures.ready(keys)[:limit]:
        with failures.caught(key):
            for row in due.filter(pk=key):
                handle(row)
