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
    invocation: Invocation  # As it was claimed. `held` gives its present state.
    attempt: int
    lost: threading.Event = field(default_factory=threading.Event)  # Set within half a second.
    draining: threading.Event = field(default_factory=threading.Event)  # The process is stopping.
    news: threading.Event = field(default_factory=threading.Event)  # Set with `lost`, and while `woken`.


def lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=settings.SAYSO_LEASE_SECONDS)


@transaction.atomic
def claim(invocation_id: UUID | str) -> Lease | None:
    """Of any number of wake-ups for a queued run, one gets the lease."""
    queued = fast_sql.row(Invocation, id=invocation_id, state=State.QUEUED)
    if queued is None or (invocation := lock(queued)).state != State.QUEUED:
        return None
    invocation.state, invocation.lease_until, invocation.woken = State.RUNNING, lease_end(), False
    invocation.attempt += 1
    save_run(invocation, "state", "lease_until", "woken", "attempt")
    return Lease(invocation, invocation.attempt)


@contextmanager
def held(lease: Lease) -> Iterator[Invocation]:
    """A transaction with the run locked. Every write by a driver is inside one, so a stale worker's fail."""
    with transaction.atomic():
        try:
            invocation = lock(lease.invocation)
        except NotFound:
            raise LeaseLost from None
        if invocation.attempt != lease.attempt or invocation.state != State.RUNNING:
            lease.lost.set()
            lease.news.set()
            raise LeaseLost
        yield invocation


def note_progress(invocation: Invocation) -> None:
    """A step was completed, so earlier lapses were not a crash loop."""
    if invocation.lapses:
        invocation.lapses = 0
        invocation.save(update_fields=["lapses"])


def stop_at_boundary(lease: Lease) -> bool:
    """Between steps: give the run up if a person paused it or the process is stopping."""
    with held(lease) as invocation:
        if invocation.pause_requested or lease.draining.is_set():
            release(invocation)
            return True
    return False


def suspend(lease: Lease) -> bool:
    """Leave the run as rows only. False means that news came meanwhile, and the driver must look again."""
    with held(lease) as invocation:
        if invocation.woken:
            invocation.woken = False
            invocation.save(update_fields=["woken"])
            return False
        park(invocation)
        return True


def park(invocation: Invocation) -> None:
    """Suspend a locked run whose driver has looked for news under this same lock."""
    note_progress(invocation)
    _park(invocation, State.PAUSED if invocation.pause_requested else State.SUSPENDED)


def complete(lease: Lease, output: Any) -> bool:
    """End well. False means that guidance came meanwhile, and the agent must take another turn."""
    with held(lease) as invocation:
        if invocation.guidance.filter(delivered_at=None).exists():
            return False
        end_run(invocation, State.COMPLETED, output=output)
        return True


def fail(lease: Lease, cause: str) -> None:
    with held(lease) as invocation:
        end_run(invocation, State.FAILED, error=cause)


def release(invocation: Invocation) -> None:
    """Take a locked, running run from its worker, for any worker to pick up."""
    invocation.attempt += 1
    invocation.save(update_fields=["attempt"])
    if invocation.pause_requested:
        _park(invocation, State.PAUSED)
    else:
        enqueue(invocation)


@transaction.atomic
def recover(invocation: Invocation) -> None:
    """Hand on a run whose worker stopped renewing its lease."""
    invocation = lock(invocation)
    if (
        invocation.state != State.RUNNING
        or not invocation.lease_until
        or invocation.lease_until > timezone.now()
    ):
        return
    invocation.lapses += 1
    invocation.save(update_fields=["lapses"])
    audit("run.lease_lapsed", invocation.agent, by=Caller.system(invocation.project), run=invocation.id)
    if invocation.lapses < limits.LAPSES_IN_A_ROW:
        release(invocation)
    else:
        cause = f"Its worker died or froze {invocation.lapses} times in a row. See the server's log."
        end_run(invocation, State.FAILED, error=cause)


def _park(invocation: Invocation, state: State) -> None:
    invocation.state, invocation.lease_until = state, None
    save_run(invocation, "state", "lease_until")
