"""Runs one call of a workspace's tool."""

import time
from contextlib import suppress
from dataclasses import replace

from django.db import DatabaseError

from runs.actions.events import show
from runs.actions.leases import LeaseLost, fail
from runs.hosted import outcomes, tool_calls
from runs.hosted.tool_calls import Outcome
from runs.hosted.tool_thread import ToolThread
from runs.hosted.workspace.commands import Commands, Failed
from runs.hosted.workspace.proposals import approved_changes
from runs.hosted.workspace.tools import APPLY, WorkspaceTool
from runs.models.workspaces import WorkspaceSnapshot
from runs.protocol.events import BlockEvent
from runs.workspace import applying, history
from runs.workspace.applying import FolderChanged
from runs.workspace.cache import checked_out
from runs.workspace.changes import Changes, describe, list_names, name_of
from runs.workspace.copies import Copy
from runs.workspace.errors import Abandoned, OverLimit, Unusable
from runs.workspace.folders import Folder
from runs.workspace.history import Kind
from runs.workspace.store import changes_of, save_draft

_AFTER_CONFLICT = (
    "Your copy is unchanged, and does not get the folder's new content. Call apply_changes again with those "
    "paths in leave_out, or tell the user, who can start a new session."
)


class _Overtaken(Exception):
    """A sub-agent on another worker changed the session's copy while this call ran."""


class WorkspaceThread(ToolThread):
    """A step's snapshot and its result are stored together, under the lease. Until then it has no effect."""

    tool: WorkspaceTool

    def _call_tool(self) -> Outcome | None:
        try:
            return self._apply() if self.tool.name == APPLY else self._work_on_copy()
        except (Abandoned, LeaseLost):
            return None
        except Unusable as error:
            with suppress(LeaseLost):
                fail(self.context.lease, str(error))
            return None
        except DatabaseError:
            raise
        except Exception as error:
            return outcomes.from_error(error, self.tool.max_output, self._secrets)

    def _work_on_copy(self) -> Outcome | None:
        while True:
            self._show_output(None)  # An earlier attempt may have streamed some.
            try:
                with checked_out(
                    self.call.invocation, self.tool.workspace.folder, self._is_abandoned
                ) as copy:
                    self._run_step(copy)
                return None
            except _Overtaken:
                continue
            except OverLimit as error:
                return Outcome(
                    f"The copy {error}, so this call was stopped and its changes undone.", "failed"
                )

    def _run_step(self, copy: Copy) -> None:
        workspace, name = self.tool.workspace, self.tool.name
        commands = Commands(workspace, copy, self._show_output, self._is_abandoned)
        try:
            outcome = Outcome(getattr(commands, name)(**self.values))
        except Failed as error:
            outcome = Outcome(str(error), "failed")
        changes: Changes = {}
        if name == "read_file":
            copy.widen_modes()
        else:
            changes, removed = copy.find_changes(workspace)
            outcome = self._with_notes(outcome, changes, removed)
        with Folder(copy.path) as files:
            draft = (
                save_draft(self.call.invocation, workspace.folder, changes, files.chunk) if changes else None
            )
        self._show_output(None)  # The result holds it now.
        with self.context.events.held() as run:
            is_latest = not draft or history.latest_number(run, workspace.folder) == copy.number
            if is_latest:
                (call,) = tool_calls.open_calls(run, id=self.call.id)
                if draft:
                    history.commit(run, draft, Kind.STEP, call=call)
                    summary = {"snapshot": draft.number, "text": describe(changes, most=5)}
                    show(run, BlockEvent(call.block_id, "patch", {"files_changed": summary}))
                tool_calls.finish(call, _shortened(outcome, self.tool.max_output))
        if not is_latest:
            raise _Overtaken
        if draft:
            copy.snapshot = draft

    def _with_notes(self, outcome: Outcome, changes: Changes, removed: list[str]) -> Outcome:
        text, status, most = outcome.output, outcome.status, self.tool.workspace.max_file_bytes
        if removed:
            text += f"\n[Pipes and sockets are not kept, so these were removed: {', '.join(removed[:20])}]"
        # A later command of a script can hide the failure of the one that hit the limit.
        full = [name_of(path) for path, (_, after) in changes.items() if after and after.size == most]
        if full and self.tool.name == "shell":
            text += f"\n[These reached the limit of {most:,} bytes for a file: {', '.join(full[:20])}]"
            status = "failed"
        return Outcome(text, status)

    def _show_output(self, text: str | None) -> None:
        """Add to the output on the call's block. None clears it."""
        if self.tool.name == "shell":
            self._show(BlockEvent(self.call.block_id, "patch" if text is None else "delta", {"output": text}))

    def _apply(self) -> Outcome:
        path = self.tool.workspace.folder
        proposal = self.call.snapshots.filter(kind=Kind.PROPOSAL).first()
        if proposal is None or proposal.folder != path:
            return Outcome(
                "The agent's workspace changed while this call waited. Nothing was written.", "failed"
            )
        changes = approved_changes(proposal, self.values["leave_out"])
        try:
            with Folder(path, is_durable=True) as folder:
                while not folder.try_lock():
                    if self._is_abandoned():
                        raise Abandoned
                    time.sleep(0.1)
                record = self._write(folder, changes)
                kept = _deleted_but_present(folder, changes)
        except FolderChanged as error:
            return Outcome(f"Nothing was written. {error} {_AFTER_CONFLICT}", "failed")
        except OSError as error:
            is_partial = self.call.snapshots.filter(kind=Kind.WRITING).exists()
            state = "Some files may have been written, and could not be put back." if is_partial else ""
            return Outcome(f"{state or 'Nothing was written.'} {applying.describe_failure(error)}", "failed")
        if record.kind == Kind.UNDONE:
            return Outcome(f"Nothing was written. {record.note}", "failed")
        text = f"Wrote to the real folder: {describe(changes)}."
        if kept:
            text += f"\nThese folders stay, as they hold files that your copy lacks: {list_names(kept)}."
        if left := {path: each for path, each in changes_of(proposal).items() if path not in changes}:
            text += f"\nThe reviewer left these out, so they are only in your copy: {describe(left)}."
        return Outcome(text)

    def _write(self, folder: Folder, changes: Changes) -> WorkspaceSnapshot:
        """Hold the folder's lock. Returns the writing's record, which may be an earlier attempt's."""
        run, path = self.call.invocation, self.tool.workspace.folder
        for interrupted in WorkspaceSnapshot.objects.filter(kind=Kind.WRITING, folder=path):
            applying.finish_writing(folder, interrupted)
        if (
            earlier := self.call.snapshots.filter(kind__in=(Kind.APPLIED, Kind.UNDONE))
            .order_by("number")
            .last()
        ):
            return earlier
        is_protected = applying.protection_of(path)
        if blocked := list(filter(is_protected, changes)):  # The folder's layout changed after the review.
            raise FolderChanged(blocked)
        needed = applying.find_needed(folder, changes)
        # These are recorded apart, so that undoing the others does not take them away.
        present = {path: change for path, change in changes.items() if path not in needed}
        known, record = save_draft(run, path, present) if present else None, save_draft(run, path, needed)
        with self.context.events.held() as run:
            if known:
                history.commit(run, known, Kind.APPLIED)
            history.commit(run, record, Kind.WRITING, call=self.call)
        applying.finish_writing(folder, record)
        return record


def _deleted_but_present(folder: Folder, changes: Changes) -> list[str]:
    with suppress(OSError):  # The writing is over, so an error here must not be reported as its failure.
        return [path for path, (_, after) in changes.items() if after is None and folder.status(path)]
    return []


def _shortened(outcome: Outcome, most: int) -> Outcome:
    """Keep both ends, because a command's verdict is usually last."""
    text, half = outcome.output, most // 2
    if len(text) <= most:
        return outcome
    gap = (
        f"[{len(text) - 2 * half:,} characters are left out here. Use shell with sed or grep to read a part.]"
    )
    return replace(outcome, report=f"{text[:half]}\n{gap}\n{text[-half:]}")
