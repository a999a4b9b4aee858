"""A session's copy on this worker's disk. It is only a cache of the snapshots, and can be rebuilt."""

import os
import shutil
import stat
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from django.conf import settings

from runs.agent.workspace import Workspace
from runs.workspace.changes import FILE, FOLDER, LINK, Change, Changes, Entry, name_of
from runs.workspace.errors import OverLimit, Unusable
from runs.workspace.folders import Folder
from runs.workspace.sandbox import Result, run_command, sandbox_user
from runs.workspace.store import read_chunks

_OWNER_NEEDS = {FILE: stat.S_IRUSR, FOLDER: stat.S_IRWXU, LINK: 0}


class Copy:
    """Between commands, a path whose mode would keep Sayso out has a wider mode than its entry says."""

    def __init__(self, place: Path) -> None:
        self.place, self.path = place, place / "files"
        self.path.mkdir(mode=0o700)
        if user := sandbox_user():
            os.chown(self.path, user, user)
        self.number = 0  # The snapshot that it is at.
        self._entries: dict[str, Entry] = {}
        self._widened: set[str] = set()
        # A file with the same signature is unchanged. No command can set a file's ctime.
        self._signatures: dict[str, tuple[int, int, int]] = {}

    def fill_from(self, workspace: Workspace, check: Callable[[], None]) -> Changes:
        """Copy the real folder, without Sayso's own files, pipes, sockets and devices."""
        own = {_identity(path.stat()) for path in (Path(settings.SAYSO_HOME), self.place.parent)}
        patterns = [pattern.removeprefix("./").rstrip("/") for pattern in workspace.exclude]
        paths: list[str] = []
        size = _Size(workspace)

        def visit(path: str, status: os.stat_result) -> bool:
            name = path.rpartition("/")[2]
            is_excluded = any(
                fnmatchcase(path if "/" in each else name, each.lstrip("/")) for each in patterns
            )
            if is_excluded or _identity(status) in own:
                return False
            size.add(status)
            paths.append(path)
            return True

        with Folder(workspace.folder) as source, Folder(self.path) as target:
            if _identity(os.fstat(source.descriptor)) in own:
                raise Unusable(f"The workspace {workspace.folder} is Sayso's own home. Name another folder.")
            source.walk(visit, _unless_gone)
            copied = {}
            for path in paths:
                check()
                if (entry := source.entry(path)) and entry.kind in _OWNER_NEEDS:
                    target.put(path, _widen(entry), source.chunks(path))
                    copied[path] = entry
            for path in reversed(copied):
                if copied[path].kind == FOLDER or _widen(copied[path]) != copied[path]:
                    target.set_mode(path, copied[path].mode)
        return self.find_changes(workspace)[0]

    def catch_up(self, changes: Changes, number: int) -> None:
        """Write what the snapshots after `self.number`, up to `number`, changed."""
        widened = {path: Change(before, after and _widen(after)) for path, (before, after) in changes.items()}
        with Folder(self.path) as folder:
            folder.write(widened, read_chunks)
            for path, (_, after) in changes.items():
                if after and (status := folder.status(path)):
                    self._signatures[path] = _signature(status)
        self._note(changes)
        self.number = number

    def run(self, workspace: Workspace, command: Sequence[str], **options: Any) -> Result:
        """`options` are those of `run_command`. Call `find_changes` afterwards, or `widen_modes`."""
        with Folder(self.path) as folder:
            for path in sorted(self._widened, reverse=True):
                folder.set_mode(path, self._entries[path].mode)
            self._wait_for_clock()
            free = shutil.disk_usage(self.place).free

            def check_size(deleted_bytes: int) -> None:
                size, errors = _Size(workspace, deleted_bytes), list[OSError]()
                folder.walk(lambda path, status: size.add(status), errors.append)
                if any(isinstance(error, PermissionError) for error in errors):
                    # A folder that cannot be listed can still be filled.
                    _Size(workspace, free - shutil.disk_usage(self.place).free)

            try:
                return run_command(workspace, self.path, command, check_size=check_size, **options)
            finally:
                os.fchmod(folder.descriptor, 0o700)

    def widen_modes(self) -> None:
        """Enough after a command that only read."""
        with Folder(self.path) as folder:
            for path in sorted(self._widened):
                folder.set_mode(path, _widen(self._entries[path]).mode)

    def _wait_for_clock(self) -> None:
        """File times are coarse. Once they have advanced, any change gives its file a new signature."""
        self.place.touch()
        began = self.place.stat().st_ctime_ns
        while self.place.stat().st_ctime_ns == began:
            self.place.touch()

    def find_changes(self, workspace: Workspace) -> tuple[Changes, list[str]]:
        """What changed since the last call, and the pipes and sockets that it removed."""
        signatures: dict[str, tuple[int, int, int]] = {}
        modes: dict[str, int] = {}  # Of the paths that may have changed.
        known, size = self._signatures, _Size(workspace)

        def visit(path: str, status: os.stat_result) -> bool:
            size.add(status)
            signature = signatures[path] = _signature(status)
            if known.get(path) != signature or path in self._widened:
                modes[path] = mode = stat.S_IMODE(status.st_mode)
                kind = (
                    FOLDER if stat.S_ISDIR(status.st_mode) else FILE if stat.S_ISREG(status.st_mode) else LINK
                )
                if ~mode & _OWNER_NEEDS[kind]:
                    folder.set_mode(path, mode | _OWNER_NEEDS[kind])
            return True

        changes, removed = {}, []
        with Folder(self.path) as folder:
            folder.walk(visit, _unless_gone)
            for path in [*modes, *(self._entries.keys() - signatures.keys())]:
                entry = folder.entry(path) if path in modes else None
                if entry and entry.kind not in _OWNER_NEEDS:
                    folder.remove(path)
                    removed.append(name_of(path))
                    entry = None
                elif entry and entry.kind != LINK:
                    entry = entry._replace(mode=modes[path])
                if entry != self._entries.get(path):
                    changes[path] = Change(self._entries.get(path), entry)
        self._signatures = signatures
        self._note(changes)
        return changes, removed

    def _note(self, changes: Changes) -> None:
        for path, (_, after) in changes.items():
            self._widened.discard(path)
            if after is None:
                self._entries.pop(path, None)
                continue
            self._entries[path] = after
            if _widen(after) != after:
                self._widened.add(path)


class _Size:
    """A running total, which raises `OverLimit` as soon as it is too large."""

    def __init__(self, workspace: Workspace, size: int = 0) -> None:
        self.workspace, self.size, self.count = workspace, size, 0
        self._check()

    def add(self, status: os.stat_result) -> bool:
        self.count += 1
        self.size += status.st_size
        if self.size > self.workspace.max_bytes or self.count > self.workspace.max_files:
            self._check()
        return True

    def _check(self) -> None:
        if self.size > self.workspace.max_bytes:
            raise OverLimit(f"holds more than the limit of {self.workspace.max_bytes:,} bytes")
        if self.count > self.workspace.max_files:
            raise OverLimit(f"holds more than the limit of {self.workspace.max_files:,} files and folders")


def _widen(entry: Entry) -> Entry:
    return entry._replace(mode=entry.mode | _OWNER_NEEDS[entry.kind])


def _signature(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_ctime_ns, status.st_size


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _unless_gone(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
