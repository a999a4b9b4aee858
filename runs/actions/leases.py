"""A worker's exclusive, renewable right to advance a run."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from runs.actions.audit import audit
from runs.actions.locks import lock, save_run
from runs.actions.runs import end_run
from runs.actions.scheduling import enqueue
from runs.models import Caller, Invocation, State, fast_sql
from runs.protocol import limits
from runs.protocol.errors import NotFound


class LeaseLost(BaseException):
    """The run was aborted or handed to another worker. No `except Exception` may swallow this."""


@dataclass(eq=False)
class Lease:
    invocation: Invocation  # As it was when claimed. `held` gives its current state.
    attempt: int
    lost: threading.Event = field(default_factory=threading.Event)  # Set within half a second.
    draining: threading.Event = field(default_factory=threading.Event)  # The process is stopping.
    wake_up: threading.Event = field(default_factory=threading.Event)  # Set with `lost`, and while `woken`.


def lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.SAYSO_LEASE_SECONDS)


@transaction.atomic
def claim(invocation_id: UUID | str) -> Lease | None:
    """Take the lease on a queued run. Returns None if the run is not queued, as when another worker won."""
    queued = fast_sql.row(Invocation, id=invocation_id, state=State.QUEUED)
    if queued is None or (run := lock(queued)).state != State.QUEUED:
        return None
    run.state, run.lease_until, run.woken = State.RUNNING, lease_end(), False
    run.attempt += 1
    save_run(run, "state", "lease_until", "woken", "attempt")
    return Lease(run, run.attempt)


@contextmanager
def held(lease: Lease) -> Iterator[Invocation]:
    """Lock the run in a transaction, or raise `LeaseLost`. A driver must make every write inside one."""
    with transaction.atomic():
        try:
            run = lock(lease.invocation)
        except NotFound:
            raise LeaseLost from None
        if run.attempt != lease.attempt or run.state != State.RUNNING:
            lease.lost.set()
            lease.wake_up.set()
            raise LeaseLost
        yield run


def note_progress(run: Invocation) -> None:
    """Reset a locked run's count of expired leases: a step finished, so the run is not in a crash loop."""
    if run.lapses:
        run.lapses = 0
        fast_sql.save(run, "lapses")


def stop_at_boundary(lease: Lease) -> bool:
    """Call it between steps. Releases the run and returns True if it is paused or the process is stopping."""
    with held(lease) as run:
        if run.pause_requested or lease.draining.is_set():
            release(run)
            return True
    return False


def suspend(lease: Lease) -> bool:
    """Suspend the run. Returns False if it was woken meanwhile, and the driver must check it again."""
    with held(lease) as run:
        if run.woken:
            run.woken = False
            fast_sql.save(run, "woken")
            return False
        suspend_locked(run)
        return True


def suspend_locked(run: Invocation) -> None:
    """Suspend a locked run. Its driver must have checked for new answers under the same lock."""
    note_progress(run)
    _end_lease(run, State.PAUSED if run.pause_requested else State.SUSPENDED)


def complete(lease: Lease, output: Any) -> bool:
    """Complete the run. Returns False if guidance arrived meanwhile, and the agent must take another turn."""
    with held(lease) as run:
        if run.guidance.filter(delivered_at=None).exists():
            return False
        end_run(run, State.COMPLETED, output=output)
        return True


def fail(lease: Lease, cause: str) -> None:
    with held(lease) as run:
        end_run(run, State.FAILED, error=cause)


def release(run: Invocation) -> None:
    """Take a locked, running run from its worker, for any worker to pick up."""
    run.attempt += 1
    fast_sql.save(run, "attempt")
    if run.pause_requested:
        _end_lease(run, State.PAUSED)
    else:
        enqueue(run)


@transaction.atomic
def recover(run: Invocation) -> None:
    """Requeue a run whose lease has expired, or fail it if that has happened too many times in a row."""
    run = lock(run)
    if run.state != State.RUNNING or not run.lease_until or run.lease_until > timezone.now():
        return
    run.lapses += 1
    fast_sql.save(run, "lapses")
    audit("run.lease_lapsed", run.agent, by=Caller.system(run.project), run=run.id)
    if run.lapses < limits.EXPIRED_LEASES_IN_A_ROW:
        release(run)
    else:
        cause = f"Its worker died or froze {run.lapses} times in a row. See the server's log."
        end_run(run, State.FAILED, error=cause)


def _end_lease(run: Invocation, state: State) -> None:
    run.state, run.lease_until = state, None
    save_run(run, "state", "lease_until")
