"""Putting a session's copy back to how it was before a step. A revert is a step too, so it can be undone."""

from dataclasses import dataclass

from django.db import transaction

from runs.actions import control
from runs.actions.audit import audit
from runs.actions.locks import lock
from runs.actions.requests import can_withdraw, cancel
from runs.agent.workspace import TOOL_NAMES
from runs.hosted import registry, tool_calls
from runs.hosted.tool_calls import Outcome
from runs.hosted.workspace.tools import APPLY
from runs.models import Caller, HitlRequest, Invocation
from runs.models.access import ANSWERERS
from runs.models.calls import Stage, ToolCall
from runs.models.invocations import UNFINISHED, WORKING
from runs.models.workspaces import WorkspaceSnapshot
from runs.protocol.errors import Conflict
from runs.workspace import history
from runs.workspace.changes import Changes, describe, invert
from runs.workspace.history import EDITS, Kind
from runs.workspace.store import save_draft

_REASON = "The files were reverted."


@dataclass(frozen=True)
class Revert:
    """What a revert would do, for a person to confirm."""

    run: Invocation  # The session's unfinished top-level run.
    target: WorkspaceSnapshot
    later: list[WorkspaceSnapshot]  # The steps and reverts after the target, which are undone with it.
    latest_number: int
    changes: Changes
    withdrawn: list[HitlRequest]


def title_of(snapshot: WorkspaceSnapshot, run: Invocation) -> str:
    """How a step or a revert is named to someone who is looking at `run`."""
    if snapshot.kind == Kind.REVERT:
        position = history.snapshots_of(run, [Kind.REVERT]).filter(number__lte=snapshot.number).count()
        return f"revert {position} by {snapshot.author}"
    if not snapshot.step:
        return "a step before the fork"
    owner = snapshot.invocation
    assert owner
    whose = "" if owner.id == run.id else f" of {owner.agent}" if owner.parent_id else " of an earlier run"
    return f"step {snapshot.step}{whose}"


def unfinished_run(run: Invocation) -> Invocation | None:
    return Invocation.objects.filter(session=run.session_id, parent=None, state__in=UNFINISHED).first()


def plan_revert(run: Invocation, target: WorkspaceSnapshot) -> Revert:
    """Plan to undo `target` and all that followed it."""
    if (root := unfinished_run(run)) is None:
        raise Conflict("The run has ended, so its files cannot be reverted. Fork it from that step instead.")
    with transaction.atomic():
        calls = _open_calls(lock(root), target.folder)
    undone = list(history.snapshots_of(root, EDITS, target.folder).filter(number__gte=target.number))
    if not (changes := invert(history.net_changes(undone))):
        raise Conflict("The files are already as they were then.")
    return Revert(root, target, undone[1:], undone[-1].number, changes, _unused_requests(calls))


def revert(plan: Revert, *, by: Caller) -> WorkspaceSnapshot:
    """Calls that were made for the old files do not run. If one waits for a person, the run is paused."""
    by.require(ANSWERERS, "revert a run's files")
    folder = plan.target.folder
    draft = save_draft(plan.run, folder, plan.changes)
    with transaction.atomic():
        run = lock(plan.run)
        if run.has_ended or history.latest_number(run, folder) != plan.latest_number:
            raise Conflict("The run has moved on, so nothing was reverted. Look at its changes again.")
        if requests := _unused_requests(_open_calls(run, folder)):
            if (
                not run.pause_requested
            ):  # Or it would go on at once, before anyone could steer it or undo this.
                control.pause(run, by=by)
            for hitl_request in requests:
                cancel(hitl_request, by=by, reason=_REASON)
        for call in _open_calls(lock(run), folder):
            tool_calls.finish(call, Outcome(f"{_REASON} This call did not run.", "skipped"))
        run, before = lock(run), title_of(plan.target, run)
        history.commit(run, draft, Kind.REVERT, author=by.name, note=before)
        text = (
            f"I reverted your copy to how it was before {before}, so what you read or changed since may be "
            f"out of date. The revert's changes: {describe(plan.changes)}."
        )
        for member in list(control.unfinished_tree(run)):
            if member.id == run.id or _works_on(member, folder):
                control.steer(member, text, by=by)
        audit("run.reverted", run.agent, by=by, run=run.id, before=before, files=draft.size)
    return draft


def _works_on(run: Invocation, folder: str) -> bool:
    agent = registry.find(run.agent)
    return bool(agent and agent.workspace and agent.workspace.folder == folder)


def _open_calls(run: Invocation, folder: str) -> list[ToolCall]:
    """The unfinished workspace calls of a locked run's tree. Raises `Conflict` unless the tree is at rest."""
    members = list(control.unfinished_tree(run))
    if any(member.state in WORKING for member in members):
        raise Conflict("The run is working. Pause it, and revert once it has stopped.")
    calls = [
        call for member in members if _works_on(member, folder) for call in tool_calls.open_calls(member)
    ]
    calls = [call for call in calls if call.name in TOOL_NAMES and call.stage != Stage.DONE]
    if any(call.name == APPLY and call.starts and call.stage != Stage.UNKNOWN for call in calls):
        raise Conflict("Approved changes are being written. Resume the run so that it finishes that first.")
    return calls


def _unused_requests(calls: list[ToolCall]) -> list[HitlRequest]:
    requests = [call.waiting_on for call in calls if call.waiting_on]
    return [each for each in requests if each.is_pending or can_withdraw(each)]
