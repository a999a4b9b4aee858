"""The sweep: a thread that runs the jobs of `hooks.sweep` every second, and the jobs that recover runs.

Recovery only requeues a run, so a recovered run takes the same path as any other.
"""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from runs import hooks
from runs.actions.due_rows import for_each_due
from runs.actions.leases import recover
from runs.actions.locks import lock_request
from runs.actions.requests import expire
from runs.actions.scheduling import send_task
from runs.models import HitlRequest, Invocation, State, Status
from runs.worker.lease_renewal import is_stopping, run_logging_errors, start_thread

SWEEP_SECONDS = 1.0
RESEND_AFTER = timedelta(seconds=3)
BATCH = 500


def start() -> None:
    start_thread("sweep", SWEEP_SECONDS, sweep)


def sweep() -> None:
    for job in hooks.sweep.functions:
        if not is_stopping():
            run_logging_errors(job)


def recover_expired_leases() -> None:
    expired = Invocation.objects.filter(state=State.RUNNING, lease_until__lte=timezone.now())
    for_each_due("take over run", expired, recover, limit=BATCH)


def expire_requests() -> None:
    @transaction.atomic
    def lock_and_expire(hitl_request: HitlRequest) -> None:
        expire(lock_request(hitl_request))

    overdue = HitlRequest.objects.filter(status=Status.PENDING, expires_at__lte=timezone.now())
    for_each_due("expire request", overdue.select_related("invocation"), lock_and_expire, limit=BATCH)


def resend_wake_ups() -> None:
    now = timezone.now()
    unclaimed = Invocation.objects.filter(state=State.QUEUED, queued_at__lte=now - RESEND_AFTER)

    def resend(run: Invocation) -> None:
        # The condition lets only one of several sweepers send it.
        if unclaimed.filter(id=run.id).update(queued_at=now):
            send_task("runs.advance", str(run.id))

    for_each_due("requeue run", unclaimed.only("id").order_by("queued_at"), resend, limit=BATCH)


def forget_previous_process() -> None:
    """Expire all leases and wake-ups. An embedded server does so at its start, as its home's only worker."""
    now = timezone.now()
    Invocation.objects.filter(state=State.RUNNING, lease_until__isnull=False).update(lease_until=now)
    Invocation.objects.filter(state=State.QUEUED).update(queued_at=now - RESEND_AFTER)
