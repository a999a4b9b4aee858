"""Writing approved changes to the real folder: all of them, or none.

The changes are recorded as `writing` before the first is written. After a crash, whoever next gets the
folder's lock compares each path with that record, and finishes the job or undoes it.
"""

import stat
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from django.conf import settings

from runs.actions.due_rows import for_each_due
from runs.models.invocations import WORKING
from runs.models.workspaces import WorkspaceSnapshot
from runs.workspace.changes import (
    Change,
    Changes,
    Entry,
    is_folder,
    is_in_git,
    list_names,
    name_of,
    parents_of,
)
from runs.workspace.folders import Folder
from runs.workspace.history import Kind
from runs.workspace.store import changes_of, read_chunks


class FolderChanged(Exception):
    def __init__(self, paths: list[str]) -> None:
        super().__init__(f"These changed in the real folder after it was copied: {list_names(paths)}.")


def protection_of(folder: str) -> Callable[[str], bool]:
    """A test for the paths that are never written: Git's own files, and Sayso's home."""
    root = Path(folder).resolve()
    git = root / ".git"
    if git.is_file():  # It names the real one.
        git = root / git.read_text(errors="replace").removeprefix("gitdir:").strip()
    places = [each.resolve() for each in (git, Path(settings.SAYSO_HOME))]
    inside = {str(each.relative_to(root)).casefold() for each in places if each.is_relative_to(root)}
    return lambda path: (
        is_in_git(path) or not inside.isdisjoint([path.casefold(), *parents_of(path.casefold())])
    )


def find_needed(folder: Folder, changes: Changes) -> Changes:
    """The changes that the folder does not have yet. Raises `FolderChanged` if any cannot be made safely."""
    needed, conflicts = {}, []
    for path, (before, after) in changes.items():
        current = folder.entry(path)
        if current == after or (before is None and is_folder(current) and is_folder(after)):
            continue
        needed[path] = changes[path]
        if current != before or _is_obstructed(folder, path, changes):
            conflicts.append(path)
    if conflicts:
        raise FolderChanged(conflicts)
    return needed


def _is_obstructed(folder: Folder, path: str, changes: Changes) -> bool:
    before, after = changes[path]
    if after is None:
        return False
    parent = path.rpartition("/")[0]
    if (
        parent
        and parent not in changes
        and not ((status := folder.status(parent)) and stat.S_ISDIR(status.st_mode))
    ):
        return True
    replaces_folder = is_folder(before) and not is_folder(after)
    return replaces_folder and any(f"{path}/{name}" not in changes for name in folder.names_in(path))


def finish_writing(folder: Folder, record: WorkspaceSnapshot) -> None:
    """Leave a `writing` snapshot `applied` or `undone`. Hold the folder's lock, and no run's."""
    record.refresh_from_db()
    if record.kind != Kind.WRITING:
        return
    changes = changes_of(record)
    try:
        remaining, conflicts = _progress(folder, changes)
        if conflicts:
            raise FolderChanged(conflicts)
        _write(folder, {path: Change(current, changes[path].after) for path, current in remaining.items()})
        record.kind = Kind.APPLIED
    except (FolderChanged, OSError) as error:
        record.kind, record.note = Kind.UNDONE, describe_failure(error)
        remaining, _ = _progress(folder, changes)
        _write(folder, {path: Change(current, changes[path].before) for path, current in remaining.items()})
    record.save(update_fields=["kind", "note"])


def describe_failure(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"{name_of(str(error.filename or 'The folder'))} could not be used: {error.strerror}."
    return str(error)


def _progress(folder: Folder, changes: Changes) -> tuple[dict[str, Entry | None], list[str]]:
    """What each path holds, if writing could have left it so, and the paths that someone else changed."""
    ours, conflicts = {}, []
    for path, (before, after) in changes.items():
        folder.remove_draft(path)
        current = folder.entry(path)
        # A new folder gets its mode last, and a path is empty between being a folder and being a file.
        is_new_folder = is_folder(current) and is_folder(before) != is_folder(after)
        is_between = current is None and is_folder(before) != is_folder(after)
        if current in (before, after) or is_new_folder or is_between:
            ours[path] = current
        else:
            conflicts.append(path)
    return ours, conflicts


def _write(folder: Folder, changes: Changes) -> None:
    def check(path: str) -> None:
        if folder.entry(path) != changes[path].before:
            raise FolderChanged([path])

    folder.write(
        {path: each for path, each in changes.items() if each.before != each.after}, read_chunks, check
    )


def finish_abandoned_writing() -> None:
    """A working run finishes its own writing. This is for one that was aborted or paused after a crash."""

    def finish(record: WorkspaceSnapshot) -> None:
        with suppress(FileNotFoundError), Folder(record.folder, is_durable=True) as folder:
            if folder.try_lock():
                finish_writing(folder, record)

    due = WorkspaceSnapshot.objects.filter(kind=Kind.WRITING).exclude(invocation__state__in=WORKING)
    for_each_due("finish writing the snapshot", due, finish, limit=5)
