"""Starting, stopping, resuming and deleting evals."""

from datetime import timedelta
from itertools import islice

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from reviews.evals.selection import NewEval, NoCases, Selection
from reviews.models.evals import Eval, EvalCase, EvalState, EvalTrial, Outcome
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.actions.replies import BeforeWrite, nothing
from runs.encryption import seal
from runs.hosted.providers import check_model_choice
from runs.models import Caller, Project
from runs.models.access import ADMINS
from runs.models.masking import unmasked
from runs.protocol.errors import Conflict, NotFound
from runs.protocol.masker import Masker

CASES_PER_WRITE = 50
# After that, the model behind a name may be another one, and the command starts afresh.
CONTINUED_WITHIN = timedelta(days=1)
ABANDONED_AFTER = timedelta(hours=1)  # By then, whatever was storing an eval's cases has died.


def evals_of(project: Project) -> QuerySet[Eval]:
    return project.evals.exclude(state=EvalState.PREPARING)


def find_eval(eval_id: int, *, by: Caller) -> Eval:
    by.require(ADMINS, "read evals")
    if evaluation := evals_of(by.project).filter(pk=eval_id).first():
        return evaluation
    raise NotFound("There is no such eval in this project.")


def start_eval(
    new: NewEval, *, by: Caller, in_worker: bool = True, before_write: BeforeWrite = nothing
) -> Eval:
    """Store the cases. With `in_worker`, a worker's sweep then takes the eval."""
    selection = Selection(new, by)
    check_model_choice(new.model, new.base_url, new.api_key)
    evaluation = Eval.objects.create(
        **new.model_dump(exclude={"api_key", "filters", "instructions"}),
        project=by.project,
        instructions=Masker().text(new.instructions.strip()),
        sealed_key=seal(new.api_key) if new.api_key and in_worker else "",
        filters=selection.options.as_json(),
        digest=new.digest(),
        in_worker=in_worker,
        created_by=by.name,
        lease_until=timezone.now() + ABANDONED_AFTER,
    )
    try:
        _store_cases(evaluation, selection)
    except BaseException:
        evaluation.delete()
        raise
    before_write()
    with transaction.atomic():
        _change(evaluation, state=EvalState.RUNNING, lease_until=timezone.now())
        settings = new.model_dump(include={"model", "base_url", "trials", "snapshot"}, exclude_defaults=True)
        audit("eval.started", evaluation, by=by, cases=selection.cases, **settings)
    return evaluation


def continue_or_start(new: NewEval, *, by: Caller) -> Eval:
    """For the command: carry on an unfinished eval with the same settings, so that no reply is paid twice."""
    unfinished = (
        evals_of(by.project).exclude(state=EvalState.DONE).filter(digest=new.digest(), in_worker=False)
    )
    evaluation = unfinished.filter(lease_until__gt=timezone.now() - CONTINUED_WITHIN).order_by("pk").last()
    if evaluation is None:
        return start_eval(new, by=by, in_worker=False)
    _store_cases(evaluation, Selection(new, by))  # Turns that were judged meanwhile must count too.
    with transaction.atomic():
        _change(evaluation, state=EvalState.RUNNING, error="", concurrency=new.concurrency)
        _forget_failures(evaluation)
        audit("eval.resumed", evaluation, by=by)
    return evaluation


@unmasked()
def _store_cases(evaluation: Eval, selection: Selection) -> None:
    """In short writes, since a long transaction would stop every answer on SQLite."""
    rows = (
        EvalCase(
            evaluation=evaluation,
            key=case.key,
            invocation=case.run,
            message_index=case.message_index,
            snapshot=selection.snapshot if case.snapshot_row else None,
            snapshot_row=case.snapshot_row,
            judged=case.for_pages(),
        )
        for case in selection
    )
    while chunk := list(islice(rows, CASES_PER_WRITE)):
        with transaction.atomic():
            # A run may have been deleted since it was read.
            ids = [row.invocation_id for row in chunk if row.invocation_id]
            runs = evaluation.project.invocations.filter(pk__in=ids)
            present = {None, *runs.values_list("pk", flat=True)}
            EvalCase.objects.bulk_create(
                [row for row in chunk if row.invocation_id in present], ignore_conflicts=True
            )
    counted = selection.as_json()
    if not selection.cases:
        left_out = "; ".join(f"{reason}: {count:,}" for reason, count in counted["left_out"].items())
        advice = (
            f"Left out: {left_out}." if left_out else "Decide a call or label a step, or widen the filters."
        )
        if (agent := selection.options.agent) and not evaluation.project.invocations.filter(
            agent=agent
        ).exists():
            advice = f"No run is of an agent named '{agent}'."
        raise NoCases(f"There are no cases: no turn that people judged matches. {advice}")
    _change(evaluation, selection=counted)


def _change(evaluation: Eval, **fields: object) -> None:
    for name, value in fields.items():
        setattr(evaluation, name, value)
    if not Eval.objects.filter(pk=evaluation.pk).update(**fields):
        raise NotFound("The eval has been deleted.")
    announce(evaluation.project_id, "evals")


def _locked(evaluation: Eval, by: Caller, to: str) -> Eval:
    by.require(ADMINS, to)
    if locked := evals_of(by.project).select_for_update(no_key=True).filter(pk=evaluation.pk).first():
        return locked
    raise NotFound("The eval has been deleted.")


@transaction.atomic
def stop_eval(evaluation: Eval, *, by: Caller) -> Eval:
    evaluation = _locked(evaluation, by, "stop an eval")
    if evaluation.state == EvalState.RUNNING:
        _change(
            evaluation, state=EvalState.STOPPED, error=f"Stopped by {by.name}.", lease_until=timezone.now()
        )
        audit("eval.stopped", evaluation, by=by)
    return evaluation


@transaction.atomic
def resume_eval(evaluation: Eval, *, by: Caller) -> Eval:
    """Have a worker ask the trials that are missing or failed."""
    evaluation = _locked(evaluation, by, "resume an eval")
    if evaluation.is_running:
        raise Conflict("This eval is still running.")
    if not evaluation.in_worker:  # A worker may have another model server, and has not the command's key.
        raise Conflict("`sayso eval` started this eval. Run the same command again.", code="command_only")
    _forget_failures(evaluation)
    _change(evaluation, state=EvalState.RUNNING, error="", lease_until=timezone.now())
    audit("eval.resumed", evaluation, by=by)
    return evaluation


def _forget_failures(evaluation: Eval) -> None:
    failed = EvalTrial.objects.filter(case__evaluation=evaluation, outcome=Outcome.FAILED)
    EvalCase.objects.filter(pk__in=failed.values("case")).update(outcome="")
    failed.delete()


@transaction.atomic
def delete_eval(evaluation: Eval, *, by: Caller) -> None:
    """Its comparisons stay: they belong to the runs."""
    evaluation = _locked(evaluation, by, "delete an eval")
    audit("eval.deleted", evaluation, by=by)
    # Hidden at once. The sweep deletes its rows in short writes.
    _change(evaluation, state=EvalState.PREPARING, sealed_key="", lease_until=timezone.now())


def delete_some_rows(evaluation: Eval) -> None:
    """Of an eval that was deleted, or whose cases were never all stored."""
    cases = list(evaluation.cases.values_list("pk", flat=True)[: 10 * CASES_PER_WRITE])
    if cases:
        EvalCase.objects.filter(pk__in=cases).only("pk").delete()
    else:
        evaluation.delete()
