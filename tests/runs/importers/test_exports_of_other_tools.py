"""Responses API items, Inspect's logs, Langfuse's traces, and the dates of every format."""

import io
import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from backports.zstd import zipfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.importers.gathering import ReadRun, gather
from runs.importers.records import Record
from runs.importers.times import as_time
from runs.models import Invocation
from runs.models.search import Facet
from runs.protocol.chat import check_message
from runs.protocol.dialects import as_chat_messages
from tests.support.import_samples import (
    ANSWER,
    ARGUMENTS,
    QUESTION,
    RESULT,
    SAMPLES,
    TOOL,
    bodies,
    chat,
    imported,
    lines,
    outcomes,
    outline,
    places,
    values,
)

EVAL = Path(__file__).parents[2] / "support" / "logs" / "inspect.eval"
NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)
ITEMS = [
    {"role": "user", "content": "Weather?"},
    {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Look it up."}]},
    {"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{}"},
    {"type": "function_call", "call_id": "b", "name": "wind", "arguments": "{}"},
    {"type": "function_call_output", "call_id": "a", "output": "rain"},
    {"type": "function_call_output", "call_id": "b", "output": [{"type": "input_text", "text": "calm"}]},
    {"type": "web_search_call", "id": "w", "status": "completed", "action": {"query": "floods"}},
    {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Wet."}]},
]


def observation(name, second, kind="GENERATION", **fields):
    times = {"startTime": f"2025-03-01T12:00:0{second}Z", "endTime": f"2025-03-01T12:00:0{second}.5Z"}
    return {"id": name, "name": name, "traceId": "t1", "type": kind} | times | fields


OBSERVATIONS = [
    observation(
        "second", 4, input=json.dumps(chat()[:4]), output=ANSWER, usageDetails={"input": "30", "output": 3}
    ),
    observation("critic", 3, input="Is it late?", output={"late": False}),
    observation("look_up", 2, "TOOL", input=ARGUMENTS, output=RESULT, level="ERROR"),
    observation(
        "first",
        1,
        input={"messages": chat()[:2], "tools": [TOOL]},
        output={"choices": [{"message": chat()[2]}]},
        usageDetails={"input": 15, "input_cached_tokens": 5, "output": 2, "total": 22},
    ),
]
TRACE = {
    "trace": {
        "id": "t1",
        "name": "courier",
        "timestamp": NOON.isoformat(),
        "scores": [{"name": "tone", "value": 1}],
    },
    "observations": OBSERVATIONS,
}


def inspect_log():
    with zipfile.ZipFile(EVAL) as archive:
        samples = [
            json.loads(archive.read(name)) for name in archive.namelist() if name.startswith("samples/")
        ]
        return json.loads(archive.read("header.json")) | {"samples": samples}


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(ITEMS),
        lines(*ITEMS),
        json.dumps({"request": {"input": "Weather?"}, "response": {"output": ITEMS[1:]}}),
    ],
)
def test_the_items_of_one_reply_are_one_message(admin, text):
    (outcome,) = outcomes(admin, text)
    run = Invocation.objects.get(pk=outcome.run_id)
    assert (run.agent, bodies(run)[1]["reasoning_content"]) == ("openai-responses", "Look it up.")
    calls = ["assistant: weather wind", "tool: rain", "tool: calm", "assistant: web_search", "tool:"]
    assert outline(run) == ["user: Weather?", *calls, "assistant: Wet."]


def test_an_unknown_item_is_refused(admin):
    (outcome,) = outcomes(admin, json.dumps([*ITEMS, {"type": "item_reference", "id": "x"}]))
    assert "messages[8]: an item of the type 'item_reference' is not understood" in outcome.problem


def test_inspect_gives_a_run_for_each_epoch_of_each_sample(admin):
    assert [each.status for each in outcomes(admin, EVAL.read_bytes())] == ["imported"] * 4
    runs = sorted(Invocation.objects.all(), key=lambda run: (run.task_key, run.metadata["epoch"]))
    assert [(run.task_key, run.metadata["reward"]) for run in runs] == [("spelling/q1", 1)] * 2 + [
        ("spelling/q2", 0)
    ] * 2
    right, wrong, log = runs[0], runs[2], inspect_log()
    assert outline(right)[1:] == ["user: Letters in walnut?", "assistant: length", "tool: 6", "assistant: 6"]
    assert (right.usage["input_tokens"], right.tools[0]["function"]["name"]) == (200, "length")
    assert right.created_at == datetime.fromisoformat(log["samples"][0]["started_at"])
    assert bodies(wrong)[1]["content"][1]["image_url"]["url"].startswith("data:image/png;base64,")
    assert outline(wrong)[3] == "tool: The word is empty."

    # The same log as JSON, after one sample was scored again and one was damaged.
    log["samples"][0]["scores"]["match"]["value"] = "P"
    log["samples"][1]["messages"][0]["role"] = "wizard"
    log["results"]["stderr"] = float("nan")
    again = outcomes(admin, json.dumps(log))
    assert [each.status for each in again] == ["imported", "failed", "skipped", "skipped"]
    assert "sample q2: messages[0].role" in again[1].problem
    assert (Invocation.objects.count(), Invocation.objects.get(pk=right.pk).metadata["reward"]) == (4, 0.5)
    assert [each.value for each in Facet.objects.filter(invocation=right, name="reward")] == ["0.5"]


def test_a_running_evaluation_a_cut_archive_and_another_zip_file(admin):
    def with_only(*prefixes):
        with zipfile.ZipFile(EVAL) as whole, zipfile.ZipFile(data := io.BytesIO(), "w") as part:
            for name in filter(lambda name: name.startswith(prefixes), whole.namelist()):
                part.writestr(name, whole.read(name))
        return data.getvalue()

    assert [each.status for each in outcomes(admin, with_only("_journal/start", "samples/q1"))] == [
        "imported"
    ] * 2
    assert [each.status for each in outcomes(admin, EVAL.read_bytes())] == ["skipped", "imported"] * 2
    assert "zip file cannot be read" in outcomes(admin, EVAL.read_bytes()[:5000])[0].problem
    assert "not an Inspect log" in outcomes(admin, with_only("summaries"))[0].problem


def test_a_langfuse_trace_is_one_run_without_the_repeated_history(admin):
    outcomes(admin, json.dumps(TRACE | {"observations": OBSERVATIONS[2:]}))
    assert outline(Invocation.objects.get())[-1] == f"tool: {RESULT}"
    outcomes(admin, json.dumps(TRACE))
    run = Invocation.objects.get(parent=None)
    assert (bodies(run), run.tools, run.agent, run.created_at) == (chat(), [TOOL], "courier", NOON)
    assert (run.usage, run.metadata["scores"]) == ({"input_tokens": 50, "output_tokens": 5}, {"tone": 1})
    assert outline(run.children.get()) == ["user: Is it late?", 'assistant: {"late": false}']
    assert [each.status for each in outcomes(admin, lines(*OBSERVATIONS))] == ["skipped"] * 2
    (outcome,) = outcomes(admin, json.dumps(TRACE | {"observations": OBSERVATIONS[2:3]}))
    assert "has no generation" in outcome.problem


def test_rows_of_langfuses_table_of_traces(admin):
    row = {"timestamp": NOON.isoformat(), "bookmarked": False, "name": "courier", "sessionId": "s1"}
    table = [
        row | {"id": "t1", "input": json.dumps(chat()[:2]), "output": ANSWER},
        row | {"id": "t2", "input": QUESTION, "output": {"late": False}, "observations": ["an-id"]},
        row | {"id": "t3", "input": None, "output": None},
    ]
    first, second, empty = outcomes(admin, json.dumps(table))
    one, other = (Invocation.objects.get(pk=each.run_id) for each in (first, second))
    assert bodies(one) == [*chat()[:2], {"role": "assistant", "content": ANSWER}]
    assert outline(other) == [f"user: {QUESTION}", 'assistant: {"late": false}']
    assert (one.agent, one.created_at, one.session_id) == ("courier", NOON, other.session_id)
    assert "no input or output" in empty.problem
    assert [each.status for each in outcomes(admin, lines(*table[:2]))] == ["skipped"] * 2


@pytest.mark.parametrize("name", ["inspect", "langfuse"])
@settings(deadline=None, derandomize=True, suppress_health_check=list(HealthCheck), max_examples=20)
@given(data=st.data())
def test_a_damaged_export_gives_errors_or_well_formed_messages(name, data):
    record = inspect_log() if name == "inspect" else json.loads(json.dumps(TRACE))
    if name == "inspect":
        record = {
            "eval": record["eval"],
            "samples": [record["samples"][1] | {"events": [], "events_data": 0}],
        }
    spots = list(places(record))
    for _ in range(3):
        holder, key = spots[data.draw(st.integers(0, len(spots) - 1))]
        holder[key] = data.draw(values)
    for each in gather([Record(1, record)], None):
        for turn in each.value.trajectory.turns if isinstance(each.value, ReadRun) else ():
            check_message(turn.body, "message")


def test_the_public_logs(admin, corpus):
    files = [*(corpus / "logs").glob("*.json*"), *(corpus / "failing").glob("0[789]-*")]
    for file in [*files, corpus / "failing" / "10-inspect-log.json"]:
        assert {each.status for each in outcomes(admin, file.read_bytes())} == {"imported"}, file
    counts = sorted((run.agent, run.messages.count()) for run in Invocation.objects.filter(parent=None))
    assert counts == [
        ("Agent workflow", 5),
        ("Google Vertex AI Gemini Test Trace", 6),
        ("claude-code", 4),
        ("claude-code", 11),
        ("codex", 4),
        ("joke-generator", 9),
        ("openai-responses", 4),
        *[("popularity", 3)] * 3,
        ("spelling", 4),
    ]


def test_the_older_formats_are_dated_by_their_own_timestamps(admin):
    steps = [
        step | {"timestamp": f"2025-03-01T12:0{at}:00Z"} for at, step in enumerate(SAMPLES["atif"]["steps"])
    ]
    run = imported(admin, SAMPLES["atif"] | {"steps": steps})
    assert (run.created_at, run.ended_at) == (NOON, NOON.replace(minute=3))
    timed = [each | {"extra": {"timestamp": NOON.timestamp()}} for each in chat()]
    assert imported(admin, SAMPLES["mini-swe-agent"] | {"messages": timed}).created_at == NOON
    assert imported(admin, {"messages": chat(), "created_at": "2025-03-01 13:00:00+01:00"}).created_at == NOON
    benchmark = {"messages": chat(), "instance_id": "x-1", "created_at": NOON.isoformat()}
    assert imported(admin, benchmark).created_at > NOON


def test_what_counts_as_a_time():
    seconds = NOON.timestamp()
    assert {as_time(each) for each in (seconds, seconds * 1000, str(seconds), "2025-03-01T12:00")} == {NOON}
    assert {as_time(each) for each in (3, True, "01/03/2025", "9999-01-01", 1e300, 10**400, {}, "")} == {None}


def test_a_message_that_holds_only_media_is_not_empty(admin):
    spoken = {"role": "assistant", "content": None, "audio": {"id": "a1", "transcript": ANSWER}}
    heard = {
        "role": "user",
        "content": [{"type": "input_audio", "input_audio": {"data": "AA", "format": "wav"}}],
    }
    shown = {"role": "user", "content": "", "images": ["AA"]}
    run = imported(admin, [heard, {"role": "assistant", "audio": {"id": "a0"}}, shown, spoken])
    assert outline(run) == [
        "user: [input_audio]",
        "assistant: [audio]",
        "user: [image]",
        f"assistant: {ANSWER}",
    ]
    assert as_chat_messages(spoken, "message")[0]["content"] == ANSWER
    assert as_chat_messages(spoken | {"content": QUESTION}, "message") == [spoken | {"content": QUESTION}]
