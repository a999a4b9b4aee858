"""The threads that ask the model. They are not Celery's, so a slow model never delays a run that resumes.

A job is a row with a lease. A Celery message only starts a thread sooner than the next sweep would.
"""

import logging
import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection
from django.db.models import Count
from django.utils import timezone

from reviews.models.screening import BacktestCase, Screening, ScreeningJob
from reviews.screening.backtests import record_opinion
from reviews.screening.opinions import Opinion, ask_opinion
from reviews.screening.verdicts import apply_opinion
from runs.actions.locks import announce
from runs.masking.logs import masking_tracebacks
from runs.masking.readers import Reader
from runs.protocol.errors import NotFound
from runs.worker.lease_renewal import is_stopping

logger = logging.getLogger(__name__)

MOST_ATTEMPTS = 3


def _lease() -> timedelta:
    return timedelta(seconds=settings.SAYSO_LEASE_SECONDS)


class JobQueue:
    """One project gets at most half of the threads, so that its stalled model cannot hold up another's."""

    def __init__(self, model: Any, finish: Callable[[Any, Screening, Opinion], None], threads: int) -> None:
        self.model, self.finish, self.project_share = model, finish, threads // 2
        self._free_threads = threading.Semaphore(threads)
        self._leased: set[tuple[int, int]] = (
            set()
        )  # The id and attempt of each job that this process works on.

    def start_thread(self) -> None:
        if self._due().exists() and self._free_threads.acquire(blocking=False):
            threading.Thread(target=self._run_thread, name="screening", daemon=True).start()

    def work(self, on_lease: Callable[[], None] = lambda: None) -> None:
        """Do jobs on this thread until none is due."""
        while not is_stopping() and (job := self._lease_next()):
            self._leased.add(lease := (job.pk, job.attempts))
            try:
                on_lease()
                self._do(job)
            finally:
                self._leased.discard(lease)

    def renew_leases(self) -> None:
        """A lease is shorter than the model may take, so that a dead worker's jobs are taken over soon."""
        half_spent = self.model.objects.filter(due_at__lte=timezone.now() + _lease() / 2)
        for pk, attempts in list(self._leased):
            if (job := half_spent.filter(pk=pk, attempts=attempts)).exists():
                job.update(due_at=timezone.now() + _lease())

    def _run_thread(self) -> None:
        try:
            self.work(on_lease=self.start_thread)
        except (OperationalError, InterfaceError) as error:
            logger.warning("Screening lost the database, and will go on when its lease expires: %s", error)
        except Exception:
            logger.exception("Screening failed, and will go on when its lease expires")
        finally:
            self._free_threads.release()
            connection.close()

    def _due(self) -> Any:
        now = timezone.now()
        leased = self.model.objects.filter(due_at__gt=now).values("screening").annotate(count=Count("*"))
        busy = leased.filter(count__gte=self.project_share).values("screening")
        return self.model.objects.filter(due_at__lte=now).exclude(screening__in=busy)

    def _lease_next(self) -> Any:
        while found := self._due().order_by("due_at", "pk").values_list("pk", "attempts").first():
            pk, attempts = found
            # The conditions let only one of several threads have it.
            unleased = self._due().filter(pk=pk, attempts=attempts)
            if unleased.update(attempts=attempts + 1, due_at=timezone.now() + _lease()):
                rows = self.model.objects.select_related("screening", "request__invocation")
                if job := rows.filter(pk=pk).first():
                    return job
                self.model.objects.filter(pk=pk).delete()  # Screening was turned off as it was queued.
        return None

    def _do(self, job: Any) -> None:
        if isinstance(job, ScreeningJob) and not job.request.is_pending:
            job.delete()  # Somebody was quicker, so a verdict is not worth its cost.
            return
        opinion = Opinion.failure("Sayso could not ask the model. The server's log has the cause.")
        with masking_tracebacks(lambda: Reader().masker_of(job.request.invocation_id)):
            try:
                if job.attempts <= MOST_ATTEMPTS:
                    opinion = ask_opinion(job.screening, job.request)
            except (OperationalError, InterfaceError):
                raise
            except Exception:
                logger.exception("Could not screen the request %s", job.request_id)
        try:
            self.finish(job, job.screening, opinion)
        except NotFound:
            logger.info("The run of the request %s was deleted while it was screened", job.request_id)


NEW_REQUESTS = JobQueue(ScreeningJob, apply_opinion, threads=8)
BACKTESTS = JobQueue(BacktestCase, record_opinion, threads=4)


def start_screening() -> None:
    NEW_REQUESTS.start_thread()
    BACKTESTS.start_thread()


def sweep_screening() -> None:
    """Pick up jobs whose message or worker was lost, and have idle inboxes open those that are slow."""
    if not Screening.objects.exists():
        return
    NEW_REQUESTS.renew_leases()
    BACKTESTS.renew_leases()
    start_screening()
    overdue = ScreeningJob.objects.filter(deferred_until__lte=timezone.now())
    for project_id in set(overdue.values_list("screening", flat=True)):
        overdue.filter(screening=project_id).update(deferred_until=None)
        announce(project_id, "requests")
