"""The thread that renews a worker process's leases, and the release of those leases at shutdown."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from django.conf import settings
from django.db import connection

from runs.actions.leases import Lease, LeaseLost, held, lease_end, release
from runs.models import Invocation, State

logger = logging.getLogger(__name__)

WATCH_SECONDS = 0.4

_leases: set[Lease] = set()
_stopping = threading.Event()
_renewed_at = 0.0


def start() -> None:
    start_thread("leases", WATCH_SECONDS, check_leases)


@contextmanager
def renewing(lease: Lease) -> Iterator[None]:
    _leases.add(lease)
    try:
        yield
    finally:
        _leases.discard(lease)


def is_stopping() -> bool:
    return _stopping.is_set()


def drain(seconds: float) -> None:
    """Give runs `seconds` to finish their step, then release the others so that any worker can take them."""
    _stopping.set()
    deadline = time.monotonic() + seconds
    while _leases and time.monotonic() < deadline:
        for lease in list(_leases):
            lease.draining.set()
        time.sleep(0.05)
    for lease in list(_leases):
        with suppress(LeaseLost), held(lease) as run:
            release(run)


def check_leases() -> None:
    """Signal the leases whose runs were lost or woken, and renew the others when they are due."""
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
            lease.wake_up.set()
        if due and is_woken is not None:
            # One row at a time: a statement that locks several could deadlock with a tree's lock order.
            running.filter(id=lease.invocation.id, attempt=lease.attempt).update(lease_until=lease_end())
    if due:
        _renewed_at = time.monotonic()


def start_thread(name: str, seconds: float, job: Callable[[], object]) -> None:
    """Repeat `job` for as long as the process lives, with a pause of `seconds` after each call."""

    def repeat() -> None:
        while True:
            run_logging_errors(job)
            connection.close()
            time.sleep(seconds)

    threading.Thread(target=repeat, name=name, daemon=True).start()


def run_logging_errors(job: Callable[[], object]) -> None:
    try:
        job()
    except Exception:
        logger.exception("%s failed, and will be tried again", job.__name__)
        connection.close()
