"""Changes as people read them: file by file, with what deserves a second look marked."""

import posixpath
import stat
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import islice
from typing import NamedTuple

from runs.workspace.changes import FILE, FOLDER, LINK, Change, Changes, Entry, name_of, verb_for
from runs.workspace.store import read_chunks

SHOWN_FILE_BYTES, SHOWN_FILE_LINES = 2**20, 10_000
PAGE_FILES, PAGE_LINES, PAGE_CHARACTERS = 500, 20_000, 4 * 2**20
CONTEXT_LINES = 3
_SMALL_GAP = 10_000  # difflib can take cubic time, so it compares at most this many pairs of lines.


class Line(NamedTuple):
    sign: str  # A space, `-`, `+`, or `@` for a gap.
    number: int  # In the new file, or for a removed line in the old one.
    text: str  # With its line break, if it has one.


@dataclass
class FileDiff:
    path: str
    name: str
    verb: str
    marks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    is_folder: bool = False

    @property
    def added(self) -> int:
        return sum(line.sign == "+" for line in self.lines)

    @property
    def removed(self) -> int:
        return sum(line.sign == "-" for line in self.lines)

    @property
    def characters(self) -> int:
        return sum(len(line.text) for line in self.lines)


def diffs_of(changes: Changes, paths: Iterable[str], mask: Callable[[str], str] = str) -> Iterator[FileDiff]:
    """Whole texts are masked before they are compared, because a secret can span lines."""
    paths = list(paths)
    chunks = read_chunks(
        each for path in paths for entry in changes[path] for each in _digests_to_read(entry)
    )
    for path in paths:
        change = changes[path]
        diff = FileDiff(path, mask(name_of(path)), verb_for(change), _marks(path, change))
        diff.is_folder = any(entry and entry.kind == FOLDER for entry in change)
        diff.notes = list(map(mask, _notes(change)))
        old, new = (_as_text(b"".join(islice(chunks, len(_digests_to_read(each))))) for each in change)
        sizes = " → ".join(f"{each.size:,} bytes" for each in change if each and each.kind == FILE)
        if change.before and change.after and change.before.content == change.after.content:
            pass  # Only its mode changed.
        elif any(entry and entry.size > SHOWN_FILE_BYTES for entry in change):
            diff.marks.append("too large to show")
            diff.notes.append(f"Its content is not shown: {sizes}.")
        elif new is None or (old is None and not new):
            diff.marks.append("binary")
            diff.notes.append(f"Its content is not shown: {sizes}.")
        else:
            if old is None:
                diff.marks.append("binary")
                diff.notes.append(f"It was binary, so only its new content is shown: {sizes}.")
            diff.lines = compare(mask(old or ""), mask(new))
            if len(diff.lines) > SHOWN_FILE_LINES:
                diff.marks.append("too large to show")
                diff.notes.append(f"{diff.added:,} added and {diff.removed:,} removed lines are not shown.")
                diff.lines = []
            elif not diff.lines and sizes:
                diff.notes.append("It is empty." if old == new else "Only masked text changed.")
        yield diff


def fill_page(diffs: Iterable[FileDiff]) -> list[FileDiff]:
    """As many of them as one page can show."""
    page: list[FileDiff] = []
    lines = characters = 0
    for diff in islice(diffs, PAGE_FILES):
        lines, characters = lines + len(diff.lines), characters + diff.characters
        if page and (lines > PAGE_LINES or characters > PAGE_CHARACTERS):
            break
        page.append(diff)
    return page


def _digests_to_read(entry: Entry | None) -> list[str]:
    return entry.digests if entry and entry.size <= SHOWN_FILE_BYTES else []


def _as_text(data: bytes) -> str | None:
    """None for a binary file. One stray byte must not hide a script's text, so a few are spelt out."""
    text = data.decode(errors="replace")
    if (text.count("\0") + text.count("\ufffd")) * 10 > len(text):
        return None
    return data.decode(errors="backslashreplace")


def _marks(path: str, change: Change) -> list[str]:
    entry = change.after or change.before
    assert entry
    target = posixpath.normpath(posixpath.join(posixpath.dirname(path), entry.content))
    found = {
        "folder": entry.kind == FOLDER,
        "link": any(each and each.kind == LINK for each in change),
        "leads outside": entry.kind == LINK and target.split("/")[0] in ("", ".."),
        "hidden": any(part.startswith(".") for part in path.split("/")),
        "executable": entry.kind == FILE and entry.mode & 0o111,
        "anyone can write": change.after and entry.mode & stat.S_IWOTH,
    }
    return [mark for mark, applies in found.items() if applies]


def _notes(change: Change) -> Iterator[str]:
    before, after = change
    if before and after and before.kind != after.kind:
        yield f"A {after.kind} replaces a {before.kind}."
    if before and before.kind == LINK:
        yield f"It was a link to {name_of(before.content)}"
    if after and after.kind == LINK:
        yield f"It is a link to {name_of(after.content)}"
    elif after and before and before.kind == after.kind:
        if before.mode != after.mode:
            yield f"Its mode changes from {before.mode:03o} to {after.mode:03o}."
    elif after and after.mode != (0o644 if after.kind == FILE else 0o755):
        yield f"Its mode is {after.mode:03o}."


def compare(old: str, new: str) -> list[Line]:
    """The changed lines, with a few unchanged ones around them."""
    before, after = _split(old), _split(new)
    lines: list[Line] = []
    at_old = at_new = 0
    for old_match, new_match in [*_matches(before, after), (len(before), len(after))]:
        lines += [Line("-", at + 1, before[at]) for at in range(at_old, old_match)]
        lines += [Line("+", at + 1, after[at]) for at in range(at_new, new_match)]
        lines += [Line(" ", new_match + 1, text) for text in after[new_match : new_match + 1]]
        at_old, at_new = old_match + 1, new_match + 1
    changed = (at for at, line in enumerate(lines) if line.sign != " ")
    near = {each for at in changed for each in range(at - CONTEXT_LINES, at + CONTEXT_LINES + 1)}
    shown: list[Line] = []
    for at, line in enumerate(lines):
        if at in near:
            if shown and at - 1 not in near:
                shown.append(Line("@", 0, ""))
            shown.append(line)
    return shown


def _split(text: str) -> list[str]:
    """Only at line feeds. `splitlines` also splits at characters that a compiler does not."""
    *lines, last = text.split("\n")
    return [f"{line}\n" for line in lines] + ([last] if last else [])


def _matches(before: list[str], after: list[str]) -> Iterator[tuple[int, int]]:
    """The positions of unchanged lines, in order. Lines that occur once on each side are matched first."""
    old_start = new_start = 0
    for old_stop, new_stop in [*_unique_matches(before, after), (len(before), len(after))]:
        for old_at, new_at in _matches_in_gap(before[old_start:old_stop], after[new_start:new_stop]):
            yield old_start + old_at, new_start + new_at
        if old_stop < len(before):
            yield old_stop, new_stop
        old_start, new_start = old_stop + 1, new_stop + 1


def _unique_matches(before: list[str], after: list[str]) -> list[tuple[int, int]]:
    """The longest series of such lines that is in the same order on both sides (patience sorting)."""
    old_counts, new_counts = Counter(before), Counter(after)
    positions = {line: at for at, line in enumerate(before) if old_counts[line] == new_counts[line] == 1}
    ends: list[tuple[int, int]] = []  # The last pair of the best series of each length.
    previous = {}
    for pair in ((positions[line], at) for at, line in enumerate(after) if line in positions):
        length = bisect_left(ends, pair)
        previous[pair] = ends[length - 1] if length else None
        ends[length : length + 1] = [pair]
    series, last = [], ends[-1] if ends else None
    while last:
        series.append(last)
        last = previous[last]
    return series[::-1]


def _matches_in_gap(before: list[str], after: list[str]) -> Iterator[tuple[int, int]]:
    shorter, head, tail = min(len(before), len(after)), 0, 0
    while head < shorter and before[head] == after[head]:
        yield head, head
        head += 1
    while head + tail < shorter and before[-1 - tail] == after[-1 - tail]:
        tail += 1
    old, new = before[head : len(before) - tail], after[head : len(after) - tail]
    if 0 < len(old) * len(new) <= _SMALL_GAP:
        for old_at, new_at, size in SequenceMatcher(None, old, new, autojunk=False).get_matching_blocks():
            yield from ((head + old_at + each, head + new_at + each) for each in range(size))
    yield from ((len(before) - left, len(after) - left) for left in range(tail, 0, -1))
