"""The files are what trainers expect, and are made without holding them in memory."""

import json
import math
import tracemalloc

import jsonschema
import pytest

from reviews.datasets.export import Export
from reviews.datasets.formats import FORMATS
from reviews.datasets.options import Options
from reviews.datasets.selection import RUNS_AT_A_TIME
from sayso_client.datasets import load_export
from tests.support.labels import (
    TOOLS,
    calls,
    exported,
    label,
    recorded,
    refund_run,
    says,
    user,
)

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}


def exactly(optional=(), **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def some(items, **more):
    return {"type": "array", "items": items, "minItems": 1, **more}


def messages(arguments, **extra):
    call = exactly(id=TEXT, type={"const": "function"}, function=exactly(name=TEXT, arguments=arguments))
    optional = ("tool_calls", "tool_call_id", *extra)
    return some(exactly(optional, role=TEXT, content=TEXT, tool_calls=some(call), tool_call_id=TEXT, **extra))


TRL, OPENAI = messages({"type": "object"}, reasoning_content=TEXT), messages(TEXT)
PAIR = exactly(prompt=TRL, chosen=TRL, rejected=TRL, tools=TEXT, origin=TEXT)
SCHEMAS = {
    "sft": exactly(prompt=TRL, completion=TRL, tools=TEXT, origin=TEXT),
    "dpo": PAIR,
    "reward": PAIR,
    "kto": exactly(prompt=TRL, completion=TRL, label=FLAG, tools=TEXT, origin=TEXT),
    "steps": exactly(prompt=TEXT, completions=some(TEXT), labels=some(FLAG), origin=TEXT),
    "openai-sft": exactly(messages=messages(TEXT, weight={"enum": [0, 1]}), tools={"type": "array"}),
    "openai-dpo": exactly(
        input=exactly(messages=OPENAI, tools={"type": "array"}),
        preferred_output=OPENAI | {"maxItems": 1},
        non_preferred_output=OPENAI | {"maxItems": 1},
    ),
    "trajectories": {"type": "object"},
}


@pytest.mark.parametrize(("words", "formats"), [(1, list(FORMATS)), (200_000, ["sft"])])
def test_exports_fit_their_schemas_and_load_with_a_late_first_call(agent, admin, tmp_path, words, formats):
    for number in range(11):
        talk = recorded(agent, [user(f"{number} " + "word " * words), says("No.")], tools=None)
        label(admin, talk, 1, correction=says("Yes."))
    label(admin, refund_run(agent, "2024-05-20"), 3, correction=calls("look_up", order_id="2024-05-20"))

    for format in formats:
        content = exported(admin, format)
        assert content.index(b"look_up") > 55 * words  # Past 10 MiB, in the large file.
        written = [json.loads(line) for line in content.splitlines()]
        for row in written:
            jsonschema.Draft202012Validator(SCHEMAS[format]).validate(row)
        (tmp_path / format).write_bytes(content)
        assert list(load_export(tmp_path / format)) == written, format


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "has no rows"),
        ('{"a": "b"}\n{"a', "line 2 is not JSON"),
        ('{"a": ""}\n{"b": ""}', "different columns"),
    ],
)
def test_the_loader_names_what_is_wrong_with_a_file(tmp_path, content, cause):
    (tmp_path / "rows").write_text(content)
    with pytest.raises(ValueError, match=cause):
        load_export(tmp_path / "rows")


@pytest.mark.slow
def test_memory_is_flat_and_queries_come_by_the_chunk(agent, admin, django_assert_max_num_queries):
    def peak_with(first, last):
        for number in range(first, last):
            label(
                admin,
                recorded(agent, [user(f"{number} " + "word " * 8_000), says("Yes.")], TOOLS),
                1,
                label="good",
            )
        tracemalloc.start()
        with django_assert_max_num_queries(1 + 10 * math.ceil(last / RUNS_AT_A_TIME)):
            assert sum(1 for _ in Export(admin.project, "sft", Options())) == last
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_with(0, 60) * 1.5 > peak_with(60, 150)
