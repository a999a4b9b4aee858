"""Files as people save them, and broken ones."""

import gzip
import io
import json
import tracemalloc

import pytest

from runs.importers import records
from runs.importers.records import read_records
from runs.models import Invocation
from tests.support.import_samples import ARGUMENTS, chat, imported, lines, outcomes, record

TWO = [record("One café?"), record("Two?")]
CLEAN = lines(*TWO)
PRETTY = json.dumps(TWO, indent=2)

SAVED = {
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "PowerShell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "blank lines": "\n \n" + CLEAN.replace("\n", "\n\n"),
    "no final newline": CLEAN.strip(),
    "array": json.dumps(TWO),
    "pretty array": PRETTY,
    "pretty objects": "\n".join(json.dumps(each, indent=4) for each in TWO),
    "joined files": b"".join(lines(each).encode("utf-8-sig") for each in TWO),
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "roles": CLEAN.replace('"user"', '"Human"').replace('"assistant"', '"ASSISTANT"'),
    "null content": CLEAN.replace('"content": ""', '"content": null'),
    "no content": CLEAN.replace('"content": "", ', ""),
    "arguments as an object": CLEAN.replace(json.dumps(json.dumps(ARGUMENTS)), json.dumps(ARGUMENTS)),
    "results without ids": CLEAN.replace('"tool_call_id": "c1", ', ""),
    "sorted keys": json.dumps(TWO, sort_keys=True),
}


def statuses(found):
    return [each.status for each in found]


@pytest.mark.parametrize("way", SAVED)
def test_however_it_was_saved_it_is_the_same_run(admin, way):
    assert statuses(outcomes(admin, SAVED[way])) == ["imported"] * 2
    assert statuses(outcomes(admin, CLEAN)) == ["skipped"] * 2


def test_a_bare_conversation_as_an_array_or_one_message_a_line(admin):
    imported(admin, chat())
    assert statuses(outcomes(admin, lines(*chat()))) == ["skipped"]
    assert statuses(outcomes(admin, lines(chat(), chat("Other?")))) == ["skipped", "imported"]
    assert statuses(outcomes(admin, lines(*chat("Cut?"))[:-9])) == ["failed"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (
            b'{"messages": [{"role": "user", "content": "cut',
            "not valid JSON: Invalid control character at line 2",
        ),
        (b'{"messages": [', "not valid JSON"),
        (b"{'messages': []}", "Expecting property name enclosed in double quotes at line 2, column 2"),
        (b"2026-01-01 started the export", "expected an object, found a number"),
        (b'{"messages": [{"role": "user", "content": "caf\xe9"}]}', "the byte 0xE9 is not UTF-8"),
        (b'{"messages": []}', "messages: there are no messages"),
        (b'{"messages": 5}', "messages: expected a list, found a number"),
        (b'{"messages": [{"role": "wizard", "content": ""}]}', "messages[0].role: 'wizard' is not a role"),
        (b'{"messages": [{"content": "Hi"}]}', "messages[0].role: expected a role, found nothing"),
        (
            b'{"messages": [{"role": "user", "body": "Hi"}]}',
            "messages[0]: has no content (its keys: role, body)",
        ),
        (
            b'{"messages": [{"role": "assistant", "tool_calls": [{}]}]}',
            "tool_calls[0]: the call names no tool",
        ),
        (b'{"traj": [], "reward": NaN}', "traj: there are no messages"),
        (b'{"role": "user", "content": "Hi"}', "one message, not a conversation"),
        (
            b'{"text": "Hi"}',
            "unknown format (its keys: text). Known formats: ai-sdk, anthropic-messages, atif",
        ),
        pytest.param(b'{"a":' * 50_000, "nests too deeply", id="deep"),
        pytest.param(b'{"a":' + b"9" * 5000 + b"}", "thousands of digits", id="long number"),
    ],
)
def test_a_broken_line_is_named_and_its_neighbours_are_imported(admin, line, cause):
    found = outcomes(admin, lines(TWO[0]).encode() + line + b"\n" + lines(TWO[1]).encode())
    assert statuses(found) == ["imported", "failed", "imported"]
    assert found[1].problem.startswith("runs.jsonl:2: ")
    assert cause in found[1].problem
    assert Invocation.objects.count() == 2


def test_a_broken_record_in_a_pretty_array_costs_only_itself(admin):
    found = outcomes(admin, PRETTY.replace('"system",', '"system"', 1))
    assert statuses(found) == ["failed", "imported"]
    assert "runs.jsonl:2: not valid JSON: Expecting ',' delimiter at line 6, column 9" in found[0].problem


@pytest.mark.parametrize(
    ("data", "good", "cause"),
    [
        ("", 0, "the file is empty"),
        ("role,content", 0, "line 1, column 1. Known formats: ai-sdk"),
        ("[ ]", 0, "the array is empty"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", 0, "Git LFS pointer"),
        (b"PAR1\x15\x04\x00\x00\n\xff\n\x00", 0, "binary file"),
        (PRETTY[:-40], 1, "the file ends in the middle of this record"),
        (PRETTY[:-1], 2, "the array opened on line 1 is never closed"),
        (json.dumps(TWO).replace('"Two?"', "Two?"), 1, "The rest of this line was not read"),
        (gzip.compress(CLEAN.encode())[:-20], 0, "cannot be read from here on"),
    ],
    ids=range(9),
)
def test_a_broken_file_says_why(admin, data, good, cause):
    found = outcomes(admin, data)
    assert statuses(found) == ["imported"] * good + ["failed"]
    assert cause in found[-1].problem


def test_a_record_over_the_limit_is_passed_over(monkeypatch):
    monkeypatch.setattr(records, "RECORD_CHARACTERS", 2**20)
    found = list(read_records(io.BytesIO(lines({"n": 1}, {"text": "x" * 2**22}, {"n": 3}).encode())))
    assert [(each.line, each.value) for each in found] == [(1, {"n": 1}), (2, None), (3, {"n": 3})]
    assert "passes 1 MiB" in found[1].problem


@pytest.mark.parametrize("layout", ["lines", "array"])
def test_memory_does_not_grow_with_the_file(layout):
    many = [record("word " * 2000)] * 2000
    raw = io.BytesIO((lines(*many) if layout == "lines" else json.dumps(many)).encode())
    tracemalloc.start()
    try:
        count = sum(each.value is not None for each in read_records(raw))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert count == 2000
    assert peak < 2**21  # The file has 20 MB.
