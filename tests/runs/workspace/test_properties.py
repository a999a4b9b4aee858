"""Invariants of diffs and of writing, on generated texts and trees."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from runs.workspace import applying, diffs
from runs.workspace.changes import (
    Change,
    Entry,
    combine,
    decode,
    encode,
    invert,
    leave_out,
    listed,
    parents_of,
)
from runs.workspace.folders import Folder

CONTENTS = {hashlib.sha256(text).hexdigest(): text for text in (b"one", b"two")}
LEAVES = [Entry("file", mode, 3, digest) for digest in CONTENTS for mode in (0o644, 0o700)]
LEAVES += [Entry("link", content="a"), Entry("link", content="..")]


def flatten(nested, prefix=""):
    tree = {}
    for name, item in nested.items():
        is_folder = isinstance(item, dict)
        tree[prefix + name] = Entry("folder", 0o755) if is_folder else item
        tree |= flatten(item, f"{prefix}{name}/") if is_folder else {}
    return tree


def folders_of(items):
    return st.dictionaries(st.sampled_from(["a", "a.b", "c"]), items)


leaves = st.sampled_from(LEAVES)
trees = folders_of(leaves | folders_of(leaves | folders_of(leaves))).map(flatten)
texts = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "d\r\n", "e\n", "\n", "f", "g\x0c"]), max_size=25).map(
    "".join
)


def between(old, new):
    return {
        path: Change(old.get(path), new.get(path)) for path in old | new if old.get(path) != new.get(path)
    }


def read_chunks(digests):
    return (CONTENTS[digest] for digest in digests)


def read_tree(folder):
    paths = []
    folder.walk(lambda path, status: not paths.append(path))
    return {path: folder.entry(path) for path in paths}


@given(texts, texts)
def test_a_diff_shows_every_difference(old, new):
    with mock.patch.object(diffs, "CONTEXT_LINES", 100):
        lines = diffs.compare(old, new)
    if old == new:
        assert not lines
    else:
        assert "".join(line.text for line in lines if line.sign != "+") == old
        assert "".join(line.text for line in lines if line.sign != "-") == new
    assert [each for each in diffs.compare(old, new) if each.sign in "+-"] == [
        each for each in lines if each.sign != " "
    ]


def test_a_diff_of_a_long_file_holds_only_what_changed():
    lines = [f"{number}\n" if number % 2 else "\n" for number in range(50_000)]
    changed = diffs.compare("".join(lines), "".join(["first\n", *lines[:-1]]))
    assert "".join(line.sign for line in changed) == "+   @   -"


@given(trees, trees, trees)
def test_changes_combine_invert_and_survive_storage(first, second, third):
    assert combine([between(first, second), between(second, third)]) == between(first, third)
    assert invert(between(first, second)) == between(second, first)
    assert decode(encode(between(first, second))) == between(first, second)


@given(trees, trees, st.data())
def test_leaving_files_out_leaves_a_valid_tree_and_touches_none_of_them(old, new, data):
    changes = between(old, new)
    names = data.draw(st.sets(st.sampled_from(listed(changes)))) if changes else set()
    kept = leave_out(changes, names.__contains__)
    result = {path: entry for path, entry in (old | {p: c.after for p, c in kept.items()}).items() if entry}
    assert all(result[parent].kind == "folder" for path in result for parent in parents_of(path))
    assert not names & kept.keys()
    assert names or kept == changes


class Crash(BaseException):
    pass


@settings(max_examples=60)
@given(trees, trees, st.integers(0, 12))
def test_writing_that_stops_anywhere_is_finished_and_stays_inside(old, new, syncs):
    record = SimpleNamespace(kind="writing", refresh_from_db=lambda: None, save=lambda update_fields: None)
    with tempfile.TemporaryDirectory() as outer:
        (path := Path(outer, "project")).mkdir()
        with Folder(path) as folder:
            folder.write(between({}, old), read_chunks)
        with Folder(path, is_durable=True) as folder:
            needed = applying.find_needed(folder, between(old, new))
            with mock.patch.multiple(applying, read_chunks=read_chunks, changes_of=lambda record: needed):
                with suppress(Crash), mock.patch.object(os, "fsync", side_effect=[*[None] * syncs, Crash]):
                    applying.finish_writing(folder, record)
                with mock.patch.object(os, "fsync"):
                    applying.finish_writing(folder, record)
            assert (record.kind, read_tree(folder)) == ("applied", new)
        assert list(Path(outer).iterdir()) == [path]
