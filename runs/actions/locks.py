"""Every change to a run, or to what belongs to it, happens under the run's lock."""

from uuid import UUID

from django.db import connection
from django.utils import timezone

from runs.live import bus
from runs.models import HitlRequest, Invocation, fast_sql
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json


def lock(run: Invocation) -> Invocation:
    """A fresh copy, locked until the transaction ends. A tree's root is locked first, against deadlocks."""
    if run.root_id:
        lock_by_id(run.root_id)
    return lock_by_id(run.id)


def lock_by_id(run_id: UUID) -> Invocation:
    # FOR NO KEY UPDATE, so that inserting a row that refers to the run does not wait for the lock.
    assert connection.in_atomic_block, "a lock lasts only as long as its transaction"
    if run := fast_sql.row(Invocation, id=run_id, lock=True):
        return run
    raise NotFound("The run has been deleted.")


def lock_request(hitl_request: HitlRequest) -> HitlRequest:
    """A fresh copy, whose `invocation` is locked.

    Locking the request alone would let two people answer siblings, each see the other still pending, and
    leave the run suspended.
    """
    run = lock(hitl_request.invocation)
    (fresh,) = fast_sql.rows(HitlRequest, id=hitl_request.id)
    fresh.invocation = run
    return fresh


def save_run(run: Invocation, *fields: str) -> None:
    """Store fields of a locked run, and tell its viewers."""
    run.version += 1
    run.active_at = timezone.now()
    fast_sql.save(run, *fields, "version", "active_at")
    announce_run(run)
    if "state" in fields:
        announce(run.project_id, "runs")


def save_request(hitl_request: HitlRequest) -> None:
    """Store a request whose run is locked, and tell the inbox and the run's viewers."""
    save_run(hitl_request.invocation)
    hitl_request.version = hitl_request.invocation.version
    fast_sql.save(hitl_request)
    announce(hitl_request.project_id, "requests", request=str(hitl_request.id))


def announce_run(run: Invocation, transient: list[Json] | None = None) -> None:
    notice = {"invocation": str(run.id), "transient": transient or []}
    for each in {run.id, run.tree_id}:
        bus.publish(bus.run_topic(each), notice)


def announce(project_id: int, about: str, **which: str) -> None:
    """Make the project's open pages fetch again their regions that are marked `data-live="<about>"`."""
    bus.publish(bus.project_topic(project_id), {"about": about, **which})
