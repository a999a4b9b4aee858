"""The request of `apply_changes`. Its changes are stored before it opens, and only those are written."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from runs.actions.requests import Question
from runs.agent.workspace import MOUNT
from runs.models import HitlRequest, Invocation
from runs.models.calls import ToolCall
from runs.models.requests import SHOWS_CHANGES
from runs.models.workspaces import WorkspaceSnapshot
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.workspace import history
from runs.workspace.applying import protection_of
from runs.workspace.changes import (
    Changes,
    is_folder,
    leave_out,
    list_names,
    listed,
    name_of,
    parents_of,
    without_privileges,
)
from runs.workspace.diffs import PAGE_FILES, PAGE_LINES, diffs_of, fill_page
from runs.workspace.folders import Folder
from runs.workspace.history import Kind
from runs.workspace.store import changes_of, save_draft


@dataclass(frozen=True)
class Proposal:
    draft: WorkspaceSnapshot
    protected: int  # The changed paths that are never written.


def propose(run: Invocation, folder: str, names: Sequence[str]) -> Proposal:
    """Store what the folder lacks, without the paths in `names`. Call it with no lock held."""
    unapplied = without_privileges(history.unapplied_changes(run, folder))
    writable = leave_out(unapplied, protection_of(folder))
    changes = _without(writable, names)
    if not (paths := listed(changes)):
        cause = "every change is left out" if writable else "the copy has no changes that can be written"
        raise Invalid(f"There is nothing to apply: {cause}. Nobody was asked.")
    if taken := _added_but_present(folder, changes):
        raise Invalid(
            f"The real folder already has these, and they were not copied, so they cannot be written: "
            f"{list_names(taken)}. Nobody was asked. Name them in leave_out, and tell the user."
        )
    # What is approved must fit on the page on which it is approved.
    if len(paths) > PAGE_FILES or len(fill_page(diffs_of(changes, paths))) < len(paths):
        top = sorted({name_of(path).partition("/")[0] for path in paths})
        raise Invalid(
            f"These {len(paths):,} changes are too much to review at once: the limit is {PAGE_FILES} files "
            f"and {PAGE_LINES:,} lines. Nobody was asked. Delete build output, or apply the changes in parts "
            f"with leave_out. They are in: {', '.join(top[:30])}."
        )
    return Proposal(save_draft(run, folder, changes), len(listed(unapplied)) - len(listed(writable)))


def _added_but_present(folder: str, changes: Changes) -> list[str]:
    """A reviewer would see such a file as new, and the approval could only fail."""
    added = {path: after for path, (before, after) in changes.items() if not (before or is_folder(after))}
    with suppress(OSError), Folder(folder) as real:  # Writing reports a folder that cannot be read.
        return [path for path, after in added.items() if real.entry(path) not in (None, after)]
    return []


def ask_about(call: ToolCall, proposal: Proposal, question: Question) -> Question:
    """Tie the stored changes to the call's request. Hold the run's lock."""
    draft = proposal.draft
    history.commit(call.invocation, draft, Kind.PROPOSAL, call=call)
    message = f"Write {draft.size:,} change{'s' * (draft.size > 1)} to {draft.folder}?"
    metadata = {SHOWS_CHANGES: True, "protected_paths": proposal.protected}
    return replace(question, data=question.data | {"message": message}, metadata=metadata)


def proposal_of(hitl_request: HitlRequest) -> WorkspaceSnapshot:
    """For a request that `shows_changes`."""
    own = WorkspaceSnapshot.objects.filter(invocation=hitl_request.invocation_id, kind=Kind.PROPOSAL)
    return own.select_related("change_set").get(call__permission=hitl_request)


def approved_changes(proposal: WorkspaceSnapshot, names: Sequence[str]) -> Changes:
    return _without(changes_of(proposal), names)


def _without(changes: Changes, names: Sequence[str]) -> Changes:
    wanted = set(map(_normalized, names))
    return leave_out(changes, lambda path: name_of(path) in wanted)


def _normalized(name: str) -> str:
    return posixpath.normpath(name).removeprefix(f"{MOUNT}/")


def check_changes_edit(hitl_request: HitlRequest, arguments: Json) -> None:
    """A misspelt path must not approve the file that it was meant to leave out."""
    if not hitl_request.shows_changes:
        return
    changes, field = changes_of(proposal_of(hitl_request)), "arguments.leave_out"
    names, first = arguments.get("leave_out", []), hitl_request.original_arguments["leave_out"]
    if missing := [name for name in first if name not in names]:
        raise Invalid(f"must keep '{missing[0]}', whose changes the agent did not show", field=field)
    known = {name_of(each) for path in changes for each in (path, *parents_of(path))}
    if unknown := [name for name in names if name not in first and _normalized(name) not in known]:
        raise Invalid(f"'{unknown[0][:200]}' is not among the changed files", field=field)
    if not _without(changes, names):
        raise Invalid("that leaves every change out, so deny the request instead", field="arguments")
