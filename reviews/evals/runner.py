"""Asks the candidate about an eval's cases, in a worker or in the command.

Each reply is stored as it arrives, so after a crash only the calls that were under way are made again.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.conf import settings
from django.db import InterfaceError, OperationalError, connection, transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from reviews.datasets.report import Unusable
from reviews.evals.actions import delete_some_rows
from reviews.evals.cases import Case
from reviews.evals.selection import load_cases
from reviews.labelling import chat
from reviews.models.evals import Eval, EvalCase, EvalState, EvalTrial, Outcome
from runs.actions.due_rows import for_each_due
from runs.actions.locks import announce
from runs.encryption import unseal
from runs.hosted.providers import ModelError, PromptTooLong, Reply, Stopped, ask_once, chosen_model
from runs.protocol.errors import Refused
from runs.worker.event_buffer import release_connection
from runs.worker.lease_renewal import is_stopping

logger = logging.getLogger(__name__)

EVALS_PER_WORKER = 2
CASES_AT_A_TIME = 25
RENEW_SECONDS = 1.0
LEASE_SECONDS = 10
REPLY_SECONDS = 900
FAILURES_IN_A_ROW = 20

_running: set[int] = set()  # The evals that have a thread in this process.


def sweep_evals() -> None:
    """An eval gets a thread of its own, so that it never takes one that a run needs to resume."""

    def handle(evaluation: Eval) -> None:
        if evaluation.state == EvalState.PREPARING:
            delete_some_rows(evaluation)
        elif len(_running) < EVALS_PER_WORKER and (claimed := claim(evaluation)):
            _running.add(claimed.pk)
            threading.Thread(target=_run_in_worker, args=(claimed,), name="eval", daemon=True).start()

    due = Eval.objects.filter(
        state__in=(EvalState.PREPARING, EvalState.RUNNING), lease_until__lte=timezone.now()
    )
    due = due.filter(Q(in_worker=True) | Q(state=EvalState.PREPARING)).exclude(pk__in=set(_running))
    for_each_due("take eval", due.order_by("pk"), handle, limit=20)


def _run_in_worker(evaluation: Eval) -> None:
    try:
        Runner(evaluation, unseal(evaluation.sealed_key) if evaluation.sealed_key else "").run()
    except (OperationalError, InterfaceError) as error:
        logger.warning("%s lost the database, and resumes when its lease expires: %s", evaluation, error)
    except Refused as refusal:
        _end(evaluation, str(refusal))
    except Exception as error:
        logger.exception("%s failed", evaluation)
        _end(evaluation, f"The eval failed: {type(error).__name__}. The server's log has the cause.")
    finally:
        _running.discard(evaluation.pk)
        connection.close()


def _lease_end() -> datetime:
    return timezone.now() + timedelta(seconds=min(LEASE_SECONDS, settings.SAYSO_LEASE_SECONDS))


def _held(evaluation: Eval) -> QuerySet[Eval]:
    """Empty once the eval has been stopped, deleted, or claimed by another process."""
    return Eval.objects.filter(pk=evaluation.pk, attempt=evaluation.attempt, state=EvalState.RUNNING)


@transaction.atomic
def claim(evaluation: Eval) -> Eval | None:
    """None while another process has it."""
    free = _held(evaluation).filter(lease_until__lte=timezone.now())
    if free.update(attempt=F("attempt") + 1, lease_until=_lease_end()):
        return Eval.objects.get(pk=evaluation.pk)
    return None


@transaction.atomic
def _end(evaluation: Eval, error: str = "") -> None:
    if error:
        state = EvalState.STOPPED
    elif evaluation.cases.filter(outcome="").exists():
        state = EvalState.RUNNING  # It was resumed meanwhile, and is claimed again for the failed trials.
    else:
        state = EvalState.DONE
    trials = EvalTrial.objects.filter(case__evaluation=evaluation)
    may_resume = state != EvalState.DONE or trials.filter(outcome=Outcome.FAILED).exists()
    key = evaluation.sealed_key if may_resume else ""
    _held(evaluation).update(state=state, error=error, sealed_key=key, lease_until=timezone.now())
    announce(evaluation.project_id, "evals")


@dataclass(eq=False)
class Trial:
    row: EvalCase
    case: Case
    number: int
    is_retrying: bool = False


class Runner:
    """Runs a claimed eval. Only the calling thread uses the database."""

    def __init__(
        self, evaluation: Eval, api_key: str, on_progress: Callable[[], object] = lambda: None
    ) -> None:
        self.evaluation, self.on_progress = evaluation, on_progress
        sampling = {"temperature": evaluation.temperature}  # None is not sent.
        self.model = chosen_model(evaluation.model, evaluation.base_url, api_key, sampling)
        self.stop = threading.Event()
        self.asking: dict[Future[Reply], Trial] = {}
        self.failures_in_a_row, self.last_failure = 0, ""
        self.renewed_at = time.monotonic()

    def run(self) -> None:
        with ThreadPoolExecutor(self.evaluation.concurrency, "eval-call") as pool:
            try:
                self._ask_all(pool)
            finally:
                self.stop.set()

    def _ask_all(self, pool: ThreadPoolExecutor) -> None:
        for trial in self._missing_trials():
            # While a call waits out a rate limit, a new one would be refused too.
            while len(self.asking) >= self.evaluation.concurrency or any(
                each.is_retrying for each in self.asking.values()
            ):
                self._collect()
            if self.stop.is_set() or self.failures_in_a_row >= FAILURES_IN_A_ROW:
                break
            if EvalCase.objects.filter(
                pk=trial.row.pk
            ).exists():  # Send nothing of a run that was just deleted.
                self.asking[pool.submit(self._ask, trial)] = trial
        else:
            self.failures_in_a_row = 0
        has_given_up = self.failures_in_a_row >= FAILURES_IN_A_ROW
        while self.asking:
            self._collect()
        if has_given_up:
            _end(self.evaluation, f"{FAILURES_IN_A_ROW} model calls in a row failed. {self.last_failure}")
        elif not self.stop.is_set():
            _end(self.evaluation)

    def _missing_trials(self) -> Iterator[Trial]:
        unfinished, last = self.evaluation.cases.filter(outcome="").order_by("pk"), 0
        while rows := list(unfinished.filter(pk__gt=last).prefetch_related("trials")[:CASES_AT_A_TIME]):
            last, cases = rows[-1].pk, load_cases(self.evaluation, rows)
            for row in rows:
                if row.key not in cases:
                    row.delete()
                    continue
                done = {trial.number for trial in row.trials.all()}
                for number in range(1, self.evaluation.trials + 1):
                    if number not in done:
                        yield Trial(row, cases[row.key], number)

    def _ask(self, trial: Trial) -> Reply:
        def note_retry() -> None:
            trial.is_retrying = True

        messages, tools = trial.case.request(self.evaluation.instructions)
        return ask_once(
            self.model, messages, tools, timeout=REPLY_SECONDS, stop=self.stop, on_retry=note_retry
        )

    def _collect(self) -> None:
        """Wait a moment for replies, store them, and renew the lease."""
        release_connection()
        for future in wait(self.asking, RENEW_SECONDS, FIRST_COMPLETED).done:
            trial = self.asking.pop(future)
            try:
                result = _scored(trial.case, future.result())
                self.failures_in_a_row = 0
            except (ModelError, Unusable) as error:
                result = EvalTrial(outcome=Outcome.FAILED, error=trial.case.redactor.value(str(error)))
                # A prompt that is too long says nothing about the next one.
                self.failures_in_a_row += not isinstance(error, PromptTooLong)
                self.last_failure = result.error
            except Stopped:
                continue
            self._store(trial, result)
        if time.monotonic() - self.renewed_at >= RENEW_SECONDS:
            self.renewed_at = time.monotonic()
            with transaction.atomic():
                if is_stopping() or not _held(self.evaluation).update(lease_until=_lease_end()):
                    self.stop.set()
                announce(self.evaluation.project_id, "evals")
            self.on_progress()

    @transaction.atomic
    def _store(self, trial: Trial, result: EvalTrial) -> None:
        """Even without the lease, since the reply has been paid for."""
        row = EvalCase.objects.filter(pk=trial.row.pk)
        if not row.select_for_update(no_key=True).values_list("pk"):
            return
        result.case, result.number = trial.row, trial.number
        EvalTrial.objects.bulk_create([result], ignore_conflicts=True)
        outcomes = list(EvalTrial.objects.filter(case=trial.row).values_list("outcome", flat=True))
        if len(outcomes) == self.evaluation.trials:
            row.update(outcome=min(outcomes, key=Outcome.values.index))


def _scored(case: Case, reply: Reply) -> EvalTrial:
    outcome, error = case.judgement.outcome_of(reply.message), ""
    # A whole call in a broken reply would still have been made.
    if outcome != Outcome.REPEATED and (error := _why_unusable(reply)):
        outcome = Outcome.FAILED
    return EvalTrial(
        outcome=outcome,
        reply=case.as_shown(reply.message),
        error=error,
        input_tokens=reply.input_tokens or 0,
        output_tokens=reply.output_tokens or 0,
        cost=reply.cost,
    )


def _why_unusable(reply: Reply) -> str:
    calls = chat.calls_in(reply.message)
    if reply.finish_reason == "length":
        return "The reply was cut off at the model's limit on length."
    if reply.finish_reason == "content_filter":
        return "The provider's content filter stopped the reply."
    if any(call.arguments is None for call in calls):
        return "The arguments of a call are not a JSON object."
    return "" if calls or chat.message_text(reply.message).strip() else "The reply is empty."
