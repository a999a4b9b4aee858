import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runs.protocol import kinds
from runs.protocol.errors import Invalid
from runs.protocol.events import parse_events
from runs.protocol.merge import fold, merge
from runs.protocol.paths import format_path, limited_padding, parse_path
from runs.protocol.strict_json import clone
from tests.support.events import json_values, read_lines

# Of the inputs on which aury-agent raises or corrupts, those that have a result. The others are refused.
DEFINED_HERE = {
    "double-index": {"a": [[1, "X"]]},
    "missing-list-field": {"items": [{"name": "X"}]},
    "missing-list-deep": {"items": [{"a": {"b": "X"}}]},
    "missing-list-index": {"items": ["X"]},
    "key-on-null": {"a": {"b": "X"}},
    "path-through-null": {"a": {"b": {"c": "X"}}},
    "index-on-null": {"a": ["X"]},
    "index-field-on-null": {"a": [{"n": "X"}]},
    "field-on-null-padding": {"a": [{"n": "X"}, 1]},
    "padded-dict-then-index": {"a": [["X"]]},
    "deep-path": json.loads('{"a":' * 40 + "1" + "}" * 40),
    "split-surrogates": {"c": "😀"},
    "partial-patch": {"a": {"x": 2}, "b": [[None, 3]]},
    "aliasing": {"a": {"x": 2}},
}


def merged(wire_events):
    events = parse_events([{"block_id": "b"} | event for event in wire_events])
    return fold("text", {}, [(event.op, event.data) for event in events])


def test_the_merge_agrees_with_aury_on_every_vector(corpus):
    vectors = read_lines(corpus / "blocks/merge-vectors.jsonl")
    assert vectors
    for vector in vectors:
        assert json.dumps(merged(vector["events"])) == json.dumps(vector["expected"]), vector["name"]


def test_what_aury_leaves_undefined_has_a_result_or_is_refused(corpus):
    results = {}
    for case in read_lines(corpus / "blocks/merge-undefined.jsonl"):
        with suppress(Invalid):
            results[case["name"]] = merged(case["events"])
    assert results == DEFINED_HERE


@pytest.mark.parametrize(
    ("before", "op", "change", "after"),
    [
        ({"a": 1}, "apply", {"b": 2}, {"b": 2}),
        ({"a": 1}, "apply", None, {}),
        ({"s": "a", "l": [1]}, "delta", {"s": "b", "l": [2]}, {"s": "ab", "l": [1, 2]}),
        ({"s": "a", "o": {"x": 1}}, "delta", {"s": [1], "o": {"y": 2}}, {"s": [1], "o": {"y": 2}}),
        ({"n": 1}, "delta", {"n": 1, "a.b": "x"}, {"n": 1, "a.b": "x"}),
        ({"s": "\ud83d"}, "delta", {"s": "\ude00\ud83d"}, {"s": "😀\ud83d"}),
        ({}, "patch", {"a.b[0].c": 1}, {"a": {"b": [{"c": 1}]}}),
        ({}, "patch", {"m[1][2]": 1}, {"m": [[], [None, None, 1]]}),
        ({}, "patch", {"m[1].[2]": 1}, {"m": [[], [None, None, 1]]}),
        ({"a": None}, "patch", {"a[2].x": 1}, {"a": [{}, {}, {"x": 1}]}),
        ({}, "patch", {"a": [], "a[0]": 1}, {"a": [1]}),
        ({}, "patch", {"a[10000]": 1}, {"a": [None] * 10_000 + [1]}),
    ],
)
def test_each_op(before, op, change, after):
    assert merged([{"data": before}, {"op": op, "data": change}]) == after


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        *[(path, "is malformed") for path in ("", "a.", "a..b", "[0]", "a[x]", "a[01]", "a[0]b", "a]", "a[")],
        ("list[-1]", "has a negative index"),
        ("list[10002]", "pads by more than 10,000"),
        ("text.x", "needs an object at 'text'"),
        ("list.x", "needs an object at 'list'"),
        ("object[0]", "needs a list at 'object'"),
        ("a." * 100 + "a", "is deeper than 100"),
    ],
)
def test_a_bad_path_is_named_with_its_cause(path, cause):
    with pytest.raises(Invalid, match=cause) as refusal:
        merge({"text": "x", "list": [1], "object": {}}, "patch", {path: 1})
    assert path[:80] in str(refusal.value)


def test_many_paths_cannot_pad_without_end():
    with limited_padding(), pytest.raises(Invalid, match="the batch pads"):
        merge({}, "patch", {f"list{number}[9999]": 1 for number in range(1000)})


def test_a_kind_can_bring_its_own_merge(monkeypatch):
    monkeypatch.setattr(kinds, "merges", {})
    kinds.register_kind("counter", merge=lambda data, op, change: {"n": data.get("n", 0) + change["n"]})
    assert fold("counter", {}, [("delta", {"n": 2}), ("delta", {"n": 3})]) == {"n": 5}


documents = st.dictionaries(st.sampled_from("ab"), json_values)


@settings(deadline=None, max_examples=200, derandomize=True)
@given(documents, st.text("ab.[]012- \0\n١é"), json_values)
def test_any_path_sets_its_value_or_is_refused(data, path, value):
    try:
        node = merge(data, "patch", {path: value})
    except Invalid:
        return
    for step in parse_path(path):
        node = node[step]
    assert node == value


@settings(deadline=None, derandomize=True)
@given(st.lists(st.sampled_from("ab") | st.integers(0, 50), max_size=8))
def test_a_formatted_path_parses_back(steps):
    assert parse_path(format_path(["a", *steps])) == ["a", *steps]


@settings(deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.sampled_from(["apply", "delta", "patch"]), documents)))
def test_folding_equals_merging_one_by_one_and_alters_no_event(changes):
    untouched = [(op, clone(change)) for op, change in changes]
    data = {}
    for op, change in changes:
        data = merge(data, op, change)
    assert json.dumps(fold("text", {}, changes)) == json.dumps(data)
    assert changes == untouched
