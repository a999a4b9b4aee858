"""What a path holds, and sets of changes to paths. Paths are relative, with `/` between their parts."""

import json
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

FILE, LINK, FOLDER = "file", "link", "folder"
CHUNK_BYTES = 256 * 1024
_DIGEST_LENGTH = 64
# macOS ignores these characters in a name. Windows ignores trailing dots and spaces, and has short names.
_IGNORED = re.compile("[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]")
_GIT = re.compile(r"(\.git|git~1)[. ]*([:\\].*)?", re.IGNORECASE | re.DOTALL)


class Entry(NamedTuple):
    kind: str
    mode: int = 0
    size: int = 0
    content: str = ""  # A link's target, or the SHA-256 digests of a file's chunks, joined.

    @property
    def digests(self) -> list[str]:
        joined = self.content if self.kind == FILE else ""
        return [joined[at : at + _DIGEST_LENGTH] for at in range(0, len(joined), _DIGEST_LENGTH)]


class Change(NamedTuple):
    before: Entry | None
    after: Entry | None


Changes = dict[str, Change]


def is_folder(entry: Entry | None) -> bool:
    return entry is not None and entry.kind == FOLDER


def encode(changes: Changes) -> bytes:
    return json.dumps(changes, sort_keys=True, separators=(",", ":")).encode()


def decode(data: bytes) -> Changes:
    return {
        path: Change(before and Entry(*before), after and Entry(*after))
        for path, (before, after) in json.loads(data).items()
    }


def combine(sets: Iterable[Changes]) -> Changes:
    """The net effect of one set after another."""
    combined: Changes = {}
    for changes in sets:
        for path, change in changes.items():
            combined[path] = Change(combined.get(path, change).before, change.after)
    return {path: change for path, change in combined.items() if change.before != change.after}


def invert(changes: Changes) -> Changes:
    return {path: Change(after, before) for path, (before, after) in changes.items()}


def parents_of(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def name_of(path: str) -> str:
    """The path as valid Unicode, for people and models. No two paths get the same name."""
    return os.fsencode(path).replace(b"\\", b"\\\\").decode(errors="backslashreplace")


def is_in_git(path: str) -> bool:
    return any(_GIT.fullmatch(part) for part in _IGNORED.sub("", path).split("/"))


def listed(changes: Changes) -> list[str]:
    """The paths that people are shown, in order. An ordinary folder comes and goes with its files."""
    parents = {parent for path in changes for parent in parents_of(path)}

    def is_implied(path: str) -> bool:
        before, after = changes[path]
        is_ordinary = after is not None and is_folder(after) and after.mode & ~stat.S_ISGID in (0o755, 0o775)
        return path in parents and (is_ordinary if before is None else after is None and is_folder(before))

    return sorted(path for path in changes if not is_implied(path))


def leave_out(changes: Changes, is_left_out: Callable[[str], bool]) -> Changes:
    """Drop the matching paths and all below them, and the changes to folders that only served those."""
    dropped = {path for path in changes if any(map(is_left_out, [path, *parents_of(path)]))}
    # A folder that keeps a file can be neither deleted nor replaced.
    occupied = {parent for path in dropped if changes[path].before for parent in parents_of(path)}
    dropped |= {path for path in occupied & changes.keys() if not is_folder(changes[path].after)}
    kept = set(listed(changes)) - dropped
    needed = {parent for path in kept for parent in parents_of(path)}
    return {
        path: change
        for path, change in changes.items()
        if path not in dropped and (path in kept or path in needed or change.after is None)
    }


def without_privileges(changes: Changes) -> Changes:
    """Clear the set-user-ID and set-group-ID bits, with which a written file would run as its owner."""
    cleared = {}
    for path, (before, after) in changes.items():
        if after and after.kind == FILE:
            after = after._replace(mode=after.mode & ~(stat.S_ISUID | stat.S_ISGID))
        if before != after:
            cleared[path] = Change(before, after)
    return cleared


def verb_for(change: Change) -> str:
    return "added" if change.before is None else "deleted" if change.after is None else "changed"


def list_names(paths: Iterable[str], most: int = 20) -> str:
    names = sorted(map(name_of, paths))
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def describe(changes: Changes, most: int = 20) -> str:
    """One line for a model, such as `a.py (changed), b.py (added)`."""
    paths = listed(changes)
    named = ", ".join(f"{name_of(path)} ({verb_for(changes[path])})" for path in paths[:most])
    return named + (f" and {len(paths) - most:,} more" if len(paths) > most else "")
