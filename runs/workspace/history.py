"""The snapshots of a session's copy of a folder, in order."""

from collections.abc import Iterable

from django.db.models import Max, QuerySet

from runs.models import Invocation, Message
from runs.models.workspaces import WorkspaceSnapshot
from runs.workspace.changes import Changes, combine, invert
from runs.workspace.store import changes_in

Kind = WorkspaceSnapshot.Kind
EDITS = (Kind.STEP, Kind.REVERT)
OF_THE_COPY = (Kind.COPY, *EDITS)


def snapshots_of(run: Invocation, kinds: Iterable[str], folder: str = "") -> QuerySet[WorkspaceSnapshot]:
    """Those of the run's whole session, which its sub-agents and follow-ups share."""
    found = WorkspaceSnapshot.objects.filter(invocation__session=run.session_id, kind__in=kinds)
    return (found.filter(folder=folder) if folder else found).select_related("change_set").order_by("number")


def latest_number(run: Invocation, folder: str) -> int:
    """The number of the snapshot that the copy is at, or 0 if the folder has not been copied."""
    return snapshots_of(run, OF_THE_COPY, folder).aggregate(last=Max("number", default=0))["last"]


def commit(run: Invocation, draft: WorkspaceSnapshot, kind: str, **fields: object) -> None:
    """Make a draft the session's next snapshot. Hold the run's lock, which includes its root's."""
    last = snapshots_of(run, Kind.values).aggregate(last=Max("number", default=0))["last"]
    messages = Message.objects.filter(invocation__session=run.session_id)
    after_message = 0 if kind == Kind.COPY else messages.aggregate(last=Max("pk", default=0))["last"]
    fields |= {"kind": kind, "number": last + 1, "after_message": after_message, "step": run.steps}
    for name, value in fields.items():
        setattr(draft, name, value)
    draft.save(update_fields=list(fields))


def net_changes(snapshots: Iterable[WorkspaceSnapshot]) -> Changes:
    return combine(changes_in(list(snapshots)))


def unapplied_changes(run: Invocation, folder: str) -> Changes:
    """How the copy differs from what the session last knew the folder to hold."""
    applied = net_changes(snapshots_of(run, [Kind.APPLIED], folder))
    return combine([invert(applied), net_changes(snapshots_of(run, EDITS, folder))])
