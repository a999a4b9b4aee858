"""The background threads of a process that works: one keeps its leases, one sweeps."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db import connection

from runs import hooks
from runs.actions.leases import Lease, LeaseLost, held, lease_end, release
from runs.models import Invocation, State

logger = logging.getLogger(__name__)

WATCH_SECONDS = 0.4
SWEEP_SECONDS = 1.0

_leases: set[Lease] = set()
_stopping = threading.Event()
_renewed_at = 0.0


def start() -> None:
    for name, seconds, job in (("leases", WATCH_SECONDS, _watch_leases), ("sweep", SWEEP_SECONDS, sweep)):
        threading.Thread(target=_repeat, args=(seconds, job), name=name, daemon=True).start()


@contextmanager
def keeping(lease: Lease) -> Iterator[None]:
    _leases.add(lease)
    try:
        yield
    finally:
        _leases.discard(lease)


def is_stopping() -> bool:
    return _stopping.is_set()


def drain(seconds: float) -> None:
    """Let runs reach a boundary, then give up the rest, so that no other worker waits for their leases."""
    _stopping.set()
    deadline = time.monotonic() + seconds
    while _leases and time.monotonic() < deadline:
        for lease in list(_leases):
            lease.draining.set()
        time.sleep(0.05)
    for lease in list(_leases):
        with suppress(LeaseLost), held(lease) as run:
            release(run)


def sweep() -> None:
    for job in hooks.sweep.functions:
        if not is_stopping():
            _attempt(job)


def _watch_leases() -> None:
    global _renewed_at
    leases = list(_leases)
    if not leases:
        return
    running = Invocation.objects.filter(state=State.RUNNING)
    ours = running.filter(id__in=[each.invocation.id for each in leases])
    woken = {(run_id, attempt): flag for run_id, attempt, flag in ours.values_list("id", "attempt", "woken")}
    due = time.monotonic() - _renewed_at > settings.SAYSO_LEASE_SECONDS / 4
    for lease in leases:
        is_woken = woken.get((lease.invocation.id, lease.attempt))
        if is_woken is None:
            lease.lost.set()
        if is_woken is not False:
            lease.news.set()
        if due and is_woken is not None:
            # One row at a time: a statement that locks several could deadlock with a tree's lock order.
            running.filter(id=lease.invocation.id, attempt=lease.attempt).update(lease_until=lease_end())
    if due:
        _renewed_at = time.monotonic()


def _repeat(seconds: float, job: Callable[[], object]) -> None:
    while True:
        _attempt(job)
        connection.close()
        time.sleep(seconds)


def _attempt(job: Callable[[], object]) -> None:
    try:
        job()
    except Exception:
        logger.exception("%s failed, and will be tried again", job.__name__)
        connection.close()
