"""What a run with a workspace does before its model is called."""

from runs.actions.leases import LeaseLost
from runs.agent.workspace import Workspace
from runs.hosted.run_context import RunContext
from runs.workspace import history
from runs.workspace.applying import describe_failure
from runs.workspace.cache import checked_out
from runs.workspace.changes import list_names
from runs.workspace.errors import Abandoned, OverLimit, Unusable
from runs.workspace.folders import Folder
from runs.workspace.history import Kind
from runs.workspace.sandbox import check_sandbox
from runs.workspace.store import save_draft


class _CopiedMeanwhile(Exception):
    """A sub-agent on another worker stored the session's copy first."""


def open_workspace(context: RunContext, workspace: Workspace) -> None:
    """Check the sandbox, and copy the folder if the session has no copy yet. Raises `Unusable`."""
    check_sandbox(workspace)
    run, folder = context.lease.invocation, workspace.folder
    if history.latest_number(run, folder):
        return
    if earlier := run.snapshots.filter(kind=Kind.STEP).first():
        raise Unusable(
            f"This run worked on a copy of {earlier.folder}, but its agent's workspace is now {folder}. "
            "Change it back and retry the run, or start a new one."
        )
    try:
        _copy_folder(context, workspace)
    except _CopiedMeanwhile:
        pass
    except Abandoned:
        raise LeaseLost from None
    except OverLimit as error:
        fix = "Name large folders in the workspace's `exclude`, or raise its limit, then retry the run."
        raise Unusable(f"The folder {folder} {error}. {fix}") from None
    except OSError as error:
        fix = "Fix that, or name the path in the workspace's `exclude`, then retry the run."
        raise Unusable(f"The folder {folder} cannot be copied. {describe_failure(error)} {fix}") from None


def _copy_folder(context: RunContext, workspace: Workspace) -> None:
    run, folder = context.lease.invocation, workspace.folder

    def check_lease() -> None:
        if context.lease.lost.is_set():
            raise Abandoned

    with checked_out(run, folder, context.lease.lost.is_set) as copy:
        if copy.number:
            return
        changes, withheld = copy.fill_from(workspace, check_lease)
        with Folder(copy.path) as files:
            draft = save_draft(run, folder, changes, files.chunk)
        with context.events.held() as run:
            if is_first := not history.latest_number(run, folder):
                history.commit(run, draft, Kind.COPY, note=list_names(withheld, most=100))
        if not is_first:
            raise _CopiedMeanwhile
        copy.snapshot = draft
