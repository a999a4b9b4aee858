"""Making a restored database safe to resume."""

from dataclasses import dataclass

from django.db import transaction

from reviews.hooks import request_reopened
from reviews.models.evals import Eval, EvalState
from runs.actions.control import pause
from runs.actions.leases import release
from runs.actions.locks import lock_by_id
from runs.agui.remote.state import RemoteState
from runs.hosted.restores import REVISION_JUMP, mark_run_unknown
from runs.models import Caller, Driver, HitlRequest, Invocation, State
from runs.models.invocations import UNFINISHED

_MAY_HAVE_BEEN_SENT = "Sayso was restored from a backup, and may have sent this after the backup was made."
_RETRIED_DRIVERS = (Driver.HOSTED, Driver.AGUI)


@dataclass(frozen=True)
class Held:
    paused_runs: int
    doubted_requests: int


@transaction.atomic
def hold_unfinished(*, may_have_run: bool) -> Held:
    """Pause every unfinished run. With `may_have_run`, ask about what the old server may have done."""
    acting = Invocation.objects.exclude(driver=Driver.TRACED)
    unfinished = acting.filter(state__in=UNFINISHED).select_related("project")
    paused = [pause(run, by=_restore_caller(run)) for run in list(unfinished.filter(parent=None))]
    for run in acting.filter(state=State.RUNNING):
        release(run)  # No worker has it, so none would pause it.
    evals = Eval.objects.filter(state=EvalState.RUNNING)
    evals.update(state=EvalState.STOPPED, error="Sayso was restored from a backup.")
    if not may_have_run:
        return Held(len(paused), 0)
    # A failed run may have been retried after the backup.
    failed = Invocation.objects.filter(state=State.FAILED, parent=None, driver__in=_RETRIED_DRIVERS)
    ids = [*unfinished.values_list("pk", flat=True), *failed.values_list("pk", flat=True)]
    return Held(len(paused), sum(_mark_uncertain(lock_by_id(each)) for each in ids))


def _mark_uncertain(run: Invocation) -> int:
    requests = mark_run_unknown(run, by=_restore_caller(run))
    for hitl_request in requests:
        _keep_votes(hitl_request)
        request_reopened(hitl_request)
    if run.driver == Driver.AGUI and not requests:
        RemoteState.of(run).update(run, doubt=_MAY_HAVE_BEEN_SENT, doubt_request="")
    return len(requests)


def _keep_votes(hitl_request: HitlRequest) -> None:
    """Carry earlier approvals over to the new revision. The last approver still sees the warning."""
    if hitl_request.approvals_given:
        current_votes = hitl_request.votes.filter(revision=hitl_request.revision - REVISION_JUMP)
        current_votes.update(revision=hitl_request.revision)


def _restore_caller(run: Invocation) -> Caller:
    return Caller.system(run.project, "restore")
