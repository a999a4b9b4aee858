"""External runs that stop reporting. Nothing else would notice that their process has died."""

from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from runs.actions.due_rows import for_each_due
from runs.actions.locks import announce, announce_run, lock
from runs.actions.runs import end_run
from runs.models import Driver, HitlRequest, Invocation, State, fast_sql
from runs.models.requests import UNSPENT_APPROVAL

SHORTEST_SILENCE = timedelta(seconds=15)  # Three of the client's heartbeats.
FAILED_AFTER = timedelta(hours=24)
BATCH = 200


def silent_after() -> timedelta:
    return max(timedelta(seconds=2 * settings.SAYSO_LEASE_SECONDS), SHORTEST_SILENCE)


def set_silent(run: Invocation, is_silent: bool) -> None:
    """Mark or unmark a locked run as silent. Unlike `save_run`, this does not count as a heartbeat."""
    if is_silent != (run.silent_since is not None):
        run.silent_since = run.active_at if is_silent else None
        run.version += 1
        fast_sql.save(run, "silent_since", "version")
        announce_run(run)
        announce(run.project_id, "runs")


def _running() -> QuerySet[Invocation]:
    return Invocation.objects.filter(state=State.RUNNING, driver=Driver.EXTERNAL)


def _for_each_locked(job: str, due: QuerySet[Invocation], handle: Callable[[Invocation], None]) -> None:
    @transaction.atomic
    def handle_if_still_due(run: Invocation) -> None:
        locked = lock(run)
        if due.filter(id=locked.id).exists():
            handle(locked)

    for_each_due(job, due, handle_if_still_due, limit=BATCH)


def mark_silent_runs() -> None:
    quiet = _running().filter(silent_since=None, active_at__lte=timezone.now() - silent_after())
    _for_each_locked("mark as silent run", quiet, lambda run: set_silent(run, True))


def fail_abandoned_runs() -> None:
    # An approval that is not spent yet must stay valid, however late its agent comes back for it.
    unspent = HitlRequest.objects.filter(UNSPENT_APPROVAL, invocation=OuterRef("pk")).exclude(tool_name="")
    abandoned = _running().filter(~Exists(unspent), active_at__lte=timezone.now() - FAILED_AFTER)
    cause = "Its agent sent nothing for 24 hours, and never reported how the run ended."
    _for_each_locked("end abandoned run", abandoned, lambda run: end_run(run, State.FAILED, error=cause))
