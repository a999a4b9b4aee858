"""Reading and writing below a folder, without following links.

Each part of a path is opened relative to the one before it, with `O_NOFOLLOW`. So even a folder that is
replaced with a link at the worst moment cannot lead anywhere else.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import BinaryIO, Self

from runs.workspace.changes import CHUNK_BYTES, FILE, FOLDER, LINK, Changes, Entry, is_folder
from runs.workspace.errors import OverLimit

MAX_DEPTH = 100
TOO_DEEP = f"has folders nested more than {MAX_DEPTH} deep"
_ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)

ReadChunks = Callable[[Iterable[str]], Iterator[bytes]]
# It gets a path and its status, and returns whether to enter the path, if that is a folder.
Visitor = Callable[[str, os.stat_result], bool]


class Folder:
    """With `is_durable`, each file is replaced in one step and synced, as the user's real folder needs."""

    def __init__(self, path: str | os.PathLike[str], *, is_durable: bool = False) -> None:
        self.descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self.is_durable = is_durable

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        os.close(self.descriptor)

    def try_lock(self) -> bool:
        """Take a lock that lasts until this is closed, or the process dies."""
        import fcntl  # Windows lacks it, and must be able to import this module.

        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    @contextmanager
    def _inside(self, parts: list[str], path: str) -> Iterator[int]:
        """The open folder that `parts` lead to. An error names `path`."""
        if {"", ".", ".."} & set(path.split("/") if path else ()):
            raise ValueError(f"{path!r} is not a path below a folder")
        current = os.dup(self.descriptor)
        try:
            for part in parts:
                flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
                outer, current = current, os.open(part, flags, dir_fd=current)
                os.close(outer)
            yield current
        except OSError as error:
            error.filename = path
            raise
        finally:
            os.close(current)

    @contextmanager
    def _parent(self, path: str) -> Iterator[tuple[int, str]]:
        """The open folder that holds `path`, and the last part of `path`."""
        *parts, name = path.split("/")
        with self._inside(parts, path) as parent:
            yield parent, name

    def walk(self, visit: Visitor) -> None:
        """Visit every path, each folder before what it holds. A path that vanishes meanwhile is skipped."""
        waiting = self.names_in("")
        while waiting:
            path = waiting.pop()
            with suppress(FileNotFoundError):
                if (status := self.status(path)) and visit(path, status) and stat.S_ISDIR(status.st_mode):
                    if path.count("/") >= MAX_DEPTH:
                        raise OverLimit(TOO_DEEP)
                    waiting += [f"{path}/{name}" for name in self.names_in(path)]

    def status(self, path: str) -> os.stat_result | None:
        """None if there is nothing at `path`, or if a link or a file is in the place of a parent."""
        try:
            with self._parent(path) as (parent, name):
                return os.lstat(name, dir_fd=parent)
        except OSError as error:
            if error.errno in _ABSENT:
                return None
            raise

    def entry(self, path: str) -> Entry | None:
        """What `path` holds. A pipe, a socket or a device has the kind `other`."""
        if (status := self.status(path)) is None:
            return None
        mode = stat.S_IMODE(status.st_mode)
        if stat.S_ISLNK(status.st_mode):
            with self._parent(path) as (parent, name):
                return Entry(LINK, content=os.readlink(name, dir_fd=parent))
        if not stat.S_ISREG(status.st_mode):
            return Entry(FOLDER if stat.S_ISDIR(status.st_mode) else "other", mode)
        size, digests = 0, []
        for chunk in self.chunks(path):
            size += len(chunk)
            digests.append(hashlib.sha256(chunk).hexdigest())
        return Entry(FILE, mode, size, "".join(digests))

    def names_in(self, path: str) -> list[str]:
        """An empty `path` is the folder itself."""
        with self._inside(path.split("/") if path else [], path) as folder:
            return os.listdir(folder)  # noqa: PTH208 - pathlib takes no descriptors

    def _open(self, path: str) -> int:
        with self._parent(path) as (parent, name):
            # Without O_NONBLOCK, opening a pipe that took a file's place would wait for ever.
            return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)

    def _open_file(self, path: str) -> BinaryIO:
        return os.fdopen(self._open(path), "rb")

    def chunks(self, path: str) -> Iterator[bytes]:
        with self._open_file(path) as file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    def chunk(self, path: str, number: int) -> bytes:
        with self._open_file(path) as file:
            file.seek(number * CHUNK_BYTES)
            return file.read(CHUNK_BYTES)

    def set_mode(self, path: str, mode: int) -> None:
        try:
            descriptor = self._open(path)
        except PermissionError:  # Its mode keeps even its owner out. A link gives another error.
            with self._parent(path) as (parent, name):
                os.chmod(name, mode, dir_fd=parent)
            return
        try:
            os.fchmod(descriptor, mode)
        finally:
            os.close(descriptor)

    def remove(self, path: str, *, folder: bool = False) -> None:
        with suppress(FileNotFoundError), self._parent(path) as (parent, name):
            (os.rmdir if folder else os.unlink)(name, dir_fd=parent)
            self._sync(parent)

    def put(self, path: str, entry: Entry, chunks: Iterable[bytes] = ()) -> None:
        """Create or replace a file or a link, or create a folder. Set a folder's mode once it is filled."""
        with self._parent(path) as (parent, name):
            owner = _owner_for(parent, name)
            if entry.kind == FOLDER:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=parent)
                    _give(parent, name, owner)
            else:
                draft = _draft_name(name) if self.is_durable else name
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=parent)
                if entry.kind == LINK:
                    os.symlink(entry.content, draft, dir_fd=parent)
                    _give(parent, draft, owner)
                else:
                    self._create_file(parent, draft, entry.mode, owner, chunks)
                if draft != name:
                    os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
            self._sync(parent)

    def _create_file(
        self, parent: int, name: str, mode: int, owner: os.stat_result, chunks: Iterable[bytes]
    ) -> None:
        with os.fdopen(
            os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb"
        ) as file:
            file.writelines(chunks)
            file.flush()
            _give(parent, name, owner)
            os.fchmod(file.fileno(), mode)
            self._sync(file.fileno())

    def remove_draft(self, path: str) -> None:
        """Remove what an interrupted `put` of `path` left behind."""
        parent, slash, name = path.rpartition("/")
        if self.status(draft := parent + slash + _draft_name(name)):
            self.remove(draft)

    def write(
        self, changes: Changes, read_chunks: ReadChunks, check: Callable[[str], None] = lambda path: None
    ) -> None:
        """Make each path hold its `after`. `check` is called just before a path is first touched."""
        paths, removed = sorted(changes), set()
        for path in reversed(paths):
            before, after = changes[path]
            if before and (after is None or is_folder(before) != is_folder(after)):
                check(path)
                removed.add(path)
                # A folder in which someone else has put a file stays.
                if after or not (is_folder(before) and self.names_in(path)):
                    self.remove(path, folder=is_folder(before))
        written = [(path, after) for path in paths if (after := changes[path].after)]
        chunks = read_chunks(digest for _, entry in written for digest in entry.digests)
        for path, entry in written:
            if path not in removed:
                check(path)
            self.put(path, entry, islice(chunks, len(entry.digests)))
        for path, entry in reversed(written):
            if entry.kind == FOLDER:
                self.set_mode(path, entry.mode)

    def _sync(self, descriptor: int) -> None:
        if self.is_durable:
            os.fsync(descriptor)


def _draft_name(name: str) -> str:
    return f".sayso-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}.tmp"


def _owner_for(parent: int, name: str) -> os.stat_result:
    """A replaced file keeps its owner, and a new one gets its folder's."""
    try:
        return os.lstat(name, dir_fd=parent)
    except FileNotFoundError:
        return os.fstat(parent)


def _give(parent: int, name: str, owner: os.stat_result) -> None:
    with suppress(PermissionError):  # Only root may give a file away.
        user = owner.st_uid if os.geteuid() == 0 else -1
        os.chown(name, user, owner.st_gid, dir_fd=parent, follow_symlinks=False)
