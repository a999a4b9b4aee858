"""Queuing runs for workers. The caller must hold the run's lock."""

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


def enqueue(run: Invocation) -> None:
    run.state, run.queued_at, run.lease_until = State.QUEUED, timezone.now(), None
    save_run(run, "state", "queued_at", "lease_until")
    send_task("runs.advance", str(run.id))


def is_waiting_for_people(run: Invocation) -> bool:
    return fast_sql.exists(HitlRequest, invocation=run.id, status=Status.PENDING)


def wake_run(run: Invocation) -> None:
    """Requeue a suspended run.

    If a worker has it now, set `woken` so that it checks again before it suspends.
    """
    if run.state == State.RUNNING and run.runs_in_worker:
        run.woken = True
        fast_sql.save(run, "woken")
    elif run.state == State.SUSPENDED:
        continue_run(run)


def continue_run(run: Invocation) -> None:
    if run.runs_in_worker:
        enqueue(run)
    else:
        run.state = State.SUSPENDED if is_waiting_for_people(run) else State.RUNNING
        save_run(run, "state")
