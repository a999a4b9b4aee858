"""A session's copy on this worker's disk. It is only a cache of the snapshots, and can be rebuilt."""

import errno
import os
import shutil
import stat
import subprocess
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from runs.agent.workspace import Workspace
from runs.models.workspaces import WorkspaceSnapshot
from runs.workspace.changes import FILE, FOLDER, LINK, Change, Changes, Entry, name_of, parents_of
from runs.workspace.errors import OverLimit, Unusable
from runs.workspace.folders import MAX_DEPTH, TOO_DEEP, Folder
from runs.workspace.sandbox import Result, private_folders, run_command, sandbox_user
from runs.workspace.selection import holds_credentials, matches, repositories_holding
from runs.workspace.store import read_chunks

_OWNER_NEEDS = {FILE: stat.S_IRUSR, FOLDER: stat.S_IRWXU, LINK: 0}
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER}


class Copy:
    """Between commands, a path whose mode would keep Sayso out has a wider mode than its entry says."""

    def __init__(self, place: Path) -> None:
        self.place, self.path = place, place / "files"
        self.path.mkdir(mode=0o700)
        if user := sandbox_user():
            os.chown(self.path, user, user)
        self.snapshot: WorkspaceSnapshot | None = None  # The one that it is at.
        self._entries: dict[str, Entry] = {}
        self._widened: set[str] = set()
        self._size = 0
        self._signatures: set[bytes] = set()  # A path with the same signature is unchanged.
        self._remembered_at = 0

    @property
    def number(self) -> int:
        return self.snapshot.number if self.snapshot else 0

    def fill_from(self, workspace: Workspace, check: Callable[[], None]) -> tuple[Changes, list[str]]:
        """Copy the real folder, without Sayso's own files, pipes, sockets and devices.

        Also returns the paths that it withheld, because they may hold credentials.
        """
        own = {_identity(path.stat()) for path in private_folders()}
        paths: list[str] = []
        withheld: list[str] = []
        size = 0

        def is_allowed(path: str) -> bool:
            return any(matches(each, workspace.allow_secrets) for each in (path, *parents_of(path)))

        def visit(path: str, status: os.stat_result) -> bool:
            nonlocal size
            check()
            if matches(path, workspace.exclude) or _identity(status) in own:
                return False
            if holds_credentials(source, path, status) and not is_allowed(path):
                withheld.append(path)
                return False
            size += status.st_size if stat.S_ISREG(status.st_mode) else 0
            paths.append(path)
            _check_limits(workspace, size, len(paths))
            return True

        with Folder(workspace.folder) as source, Folder(self.path) as target:
            if _identity(os.fstat(source.descriptor)) in own:
                raise Unusable(f"{workspace.folder} is Sayso's own home or TMPDIR. Name another workspace.")
            source.walk(visit)
            histories = repositories_holding(workspace.folder, withheld).intersection(paths)
            histories = {each for each in histories if not is_allowed(each)}
            withheld += histories
            copied = {}
            for path in (each for each in paths if histories.isdisjoint([each, *parents_of(each)])):
                check()
                try:
                    if (entry := source.entry(path)) and entry.kind in _OWNER_NEEDS:
                        target.put(path, _widen(entry), source.chunks(path))
                        copied[path] = entry
                except FileNotFoundError:  # The folder is in use, and someone has just deleted the file.
                    target.remove(path)
            for path in reversed(copied):
                if copied[path].kind == FOLDER or _widen(copied[path]) != copied[path]:
                    target.set_mode(path, copied[path].mode)
        return self.find_changes(workspace)[0], withheld

    def catch_up(self, changes: Changes, snapshot: WorkspaceSnapshot) -> None:
        """Write what changed between its own snapshot and a later one."""
        widened = {path: Change(before, after and _widen(after)) for path, (before, after) in changes.items()}
        with Folder(self.path) as folder:
            folder.write(widened, read_chunks)
        self._note(changes)
        self._remember(self._read_signatures()[0])
        self.snapshot = snapshot

    def run(self, workspace: Workspace, command: Sequence[str], **options: Any) -> Result:
        """`options` are those of `run_command`. Call `find_changes` afterwards, or `widen_modes`."""
        # File times are coarse. Once they have advanced, any change gives its path a new signature.
        while self._file_time() == self._remembered_at:
            time.sleep(0.001)
        free = shutil.disk_usage(self.place).free

        def check_size(deleted_bytes: int) -> None:
            lines, errors = self._find("%y%s")
            size = sum(int(line[1:]) for line in lines if line.startswith(b"f"))
            # A folder that cannot be listed can still be filled.
            unlisted = free - shutil.disk_usage(self.place).free if "Permission denied" in errors else 0
            _check_limits(workspace, max(size + deleted_bytes, unlisted), len(lines))

        with Folder(self.path) as folder:
            for path in sorted(self._widened, reverse=True):
                folder.set_mode(path, self._entries[path].mode)
            try:
                return run_command(workspace, self.path, command, check_size=check_size, **options)
            finally:
                os.fchmod(folder.descriptor, 0o700)

    def widen_modes(self) -> None:
        """Enough after a command that only read."""
        with Folder(self.path) as folder:
            for path in sorted(self._widened):
                folder.set_mode(path, _widen(self._entries[path]).mode)

    def find_changes(self, workspace: Workspace) -> tuple[Changes, list[str]]:
        """What changed since the last call, and the pipes and sockets that it removed."""
        changes, removed = {}, []
        with Folder(self.path) as folder:
            signatures, touched = self._find_touched(folder, workspace)
            stale = set(map(_path_in, self._signatures - signatures)) | touched.keys()
            kept = self._size - sum(self._entries[path].size for path in stale & self._entries.keys())
            added = sum(status.st_size for status in touched.values() if stat.S_ISREG(status.st_mode))
            _check_limits(workspace, kept + added, len(signatures))
            for path in stale:
                entry = folder.entry(path) if path in touched else None
                if entry and entry.kind not in _OWNER_NEEDS:
                    folder.remove(path)
                    removed.append(name_of(path))
                    entry = None
                elif entry and entry.kind != LINK:
                    entry = entry._replace(mode=stat.S_IMODE(touched[path].st_mode))
                if entry != self._entries.get(path):
                    changes[path] = Change(self._entries.get(path), entry)
        self._note(changes)
        self._remember(signatures)
        return changes, sorted(removed)

    def _find_touched(
        self, folder: Folder, workspace: Workspace
    ) -> tuple[set[bytes], dict[str, os.stat_result]]:
        """All signatures, and the status of each path that has a new one, from before any widening."""
        touched: dict[str, os.stat_result] = {}
        while True:
            signatures, errors = self._read_signatures()
            _check_limits(workspace, 0, len(signatures))
            has_widened = False
            for path in sorted(set(map(_path_in, signatures - self._signatures)) - touched.keys()):
                if path.count("/") >= MAX_DEPTH:
                    raise OverLimit(TOO_DEEP)
                status = folder.status(path)
                assert status, "nothing else changes the copy"
                touched[path] = status
                needs = _OWNER_NEEDS[_KINDS.get(stat.S_IFMT(status.st_mode), LINK)]
                if needs & ~status.st_mode:
                    folder.set_mode(path, stat.S_IMODE(status.st_mode) | needs)
                    has_widened = True
            if not errors:
                return signatures, touched
            if not has_widened:
                raise OSError(errno.EIO, errors[:500])

    def _read_signatures(self) -> tuple[set[bytes], str]:
        """Each path's inode, ctime and name. No command can change a file and keep its ctime."""
        lines, errors = self._find("%i %C@ %P")
        return set(lines), errors

    def _find(self, pattern: str) -> tuple[list[bytes], str]:
        """A line for each path, and any errors.

        On 10,000 files `find` takes half the time of a walk in Python, which would also compete with other
        threads for the interpreter after each file.
        """
        depth = ["-mindepth", "1", "-maxdepth", str(MAX_DEPTH + 1)]
        command = ["find", str(self.path), *depth, "-printf", f"{pattern}\\0"]
        found = subprocess.run(command, capture_output=True, env={"LC_ALL": "C"}, start_new_session=True)
        errors = found.stderr.decode(errors="replace") or f"find ended with status {found.returncode}"
        return found.stdout.split(b"\0")[:-1], errors if found.returncode else ""

    def _remember(self, signatures: set[bytes]) -> None:
        self._signatures, self._remembered_at = signatures, self._file_time()

    def _file_time(self) -> int:
        self.place.touch()
        return self.place.stat().st_ctime_ns

    def _note(self, changes: Changes) -> None:
        for path, (before, after) in changes.items():
            self._size += (after.size if after else 0) - (before.size if before else 0)
            self._widened.discard(path)
            if after is None:
                self._entries.pop(path, None)
                continue
            self._entries[path] = after
            if _widen(after) != after:
                self._widened.add(path)


def _check_limits(workspace: Workspace, size: int, count: int) -> None:
    if size > workspace.max_bytes:
        raise OverLimit(f"holds more than the limit of {workspace.max_bytes:,} bytes")
    if count > workspace.max_files:
        raise OverLimit(f"holds more than the limit of {workspace.max_files:,} files and folders")


def _widen(entry: Entry) -> Entry:
    return entry._replace(mode=entry.mode | _OWNER_NEEDS[entry.kind])


def _path_in(signature: bytes) -> str:
    return os.fsdecode(signature.split(b" ", 2)[2])


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino
