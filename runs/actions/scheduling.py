"""When a run goes to a worker. Each function takes a locked run."""

import logging

from celery import current_app
from django.db import transaction
from django.utils import timezone

from runs.actions.locks import save_run
from runs.models import HitlRequest, Invocation, State, Status, fast_sql

logger = logging.getLogger(__name__)


def send_task(name: str, *arguments: str | int) -> None:
    """Wake a worker once the transaction commits. If the message is lost, a sweep must send it again."""

    def send() -> None:
        try:
            current_app.send_task(name, arguments, retry=False)
        except Exception as error:
            logger.warning("The broker did not take %s; the sweep will try again: %r", name, error)

    transaction.on_commit(send, robust=True)


def enqueue(invocation: Invocation) -> None:
    invocation.state, invocation.queued_at, invocation.lease_until = State.QUEUED, timezone.now(), None
    save_run(invocation, "state", "queued_at", "lease_until")
    send_task("runs.advance", str(invocation.id))


def is_waiting_for_people(invocation: Invocation) -> bool:
    return fast_sql.exists(HitlRequest, invocation=invocation.id, status=Status.PENDING)


def wake_run(invocation: Invocation) -> None:
    """There is news for the run: have its driver look."""
    if invocation.state == State.RUNNING and invocation.runs_in_worker:
        invocation.woken = True
        invocation.save(update_fields=["woken"])
    elif invocation.state == State.SUSPENDED:
        continue_run(invocation)


def continue_run(invocation: Invocation) -> None:
    if invocation.runs_in_worker:
        enqueue(invocation)
    else:
        invocation.state = State.SUSPENDED if is_waiting_for_people(invocation) else State.RUNNING
        save_run(invocation, "state")
