import json
from dataclasses import asdict
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runs.protocol.events import BlockEvent
from runs.run_page import feed
from runs.run_page.frames import Frames
from runs.run_page.timeline import Span, chart, segments
from runs.run_page.transcript import MAX_PIECE, split_markdown
from runs.run_page.tree import element_id
from runs.run_page.window import Window
from tests.support.run_page import block, call, delta, finish, report
from tests.support.runs import external_run


@pytest.fixture
def run(agent):
    return external_run(agent)


def watched(run):
    frames = Frames(Window(run))
    frames.next([])
    return frames


def drawn(frame):
    return "".join(part.get("html", "") for part in frame.get("parts", []) if part["id"] != "run-facts")


def test_a_heartbeat_carries_only_the_cursor(run):
    report(run, *call("c"))
    assert watched(run).next([]) == {"cursor": {run.id.hex[:12]: (2, run.version)}}


@pytest.mark.parametrize(
    "piece", ["A sentence of some length. " * 8 + "\n\n", "x" * 200, "```\n" + "code\n" * 40]
)
def test_a_frame_does_not_grow_with_the_text(run, piece):
    report(run, *call("earlier"), block("t", content="", status="streaming"))
    frames, sizes = watched(run), []
    for _ in range(100):
        report(run, delta("t", piece))
        sizes.append(len(html := drawn(frames.next([]))))
        assert "look_up" not in html
    assert min(sizes) > 0 and max(sizes) < 3 * MAX_PIECE


def test_catching_up_sends_only_what_was_missed(run):
    report(run, *call("old", "seen"))
    frames = watched(run)
    cursor = frames.next([])["cursor"]
    report(run, *call("new", "missed"))
    frames.next([])
    assert "missed" in drawn(frames.catch_up(cursor)) and "seen" not in drawn(frames.catch_up(cursor))
    assert "seen" in drawn(frames.catch_up({}))


def test_transient_events_reach_only_those_who_watch(run):
    def notice(*events):
        return [{"invocation": str(run.id), "transient": [asdict(event) for event in events]}]

    report(run, block("c", "tool_use", name="export"))
    frames = watched(run)
    assert "Warming" in drawn(frames.next(notice(delta("hint", "Warming"))))
    assert "Warming up" in drawn(frames.next(notice(delta("hint", " up"))))
    report(run, block("stored", parent="hint", content="Kept."))
    frames.next([])
    newcomer = frames.catch_up({})
    assert "Warming" not in drawn(newcomer) and "Kept." in drawn(newcomer)
    assert element_id(run.id, "hint") not in json.dumps(newcomer)
    misfit, progress = ({"name.x": 1}, {"progress": {"message": "halfway"}})
    assert "halfway" in drawn(
        frames.next(notice(*(BlockEvent("c", "patch", each) for each in (misfit, progress))))
    )
    finish(run)
    last = frames.next([])
    assert last["gone"] and "export" in drawn(last) and "halfway" not in drawn(last)


def test_a_large_frame_is_sent_in_pieces_that_the_server_accepts():
    frame = {"parts": ['"é' * 500_000]}
    messages = feed.encode(frame)
    assert max(map(len, messages)) < 2**20
    assert json.loads("".join(json.loads(message)["piece"] for message in messages)) == frame


def test_a_stalled_viewer_is_dropped_and_holds_nothing():
    viewer = feed.Viewer({})
    for _ in range(3):
        viewer.put(["x" * feed.BACKLOG_CHARACTERS])
    with pytest.raises(feed.Stalled):
        viewer.take().send(None)


@given(st.lists(st.sampled_from(["word " * 90, "\n", "\n\n", "  - item", "x" * 1500])).map("".join))
def test_passages_lose_nothing(text):
    assert "".join(split_markdown(text)) == text


def test_code_that_spans_passages_stays_code():
    assert all(each.startswith("```python\n") for each in split_markdown("```python\n" + "x = 1\n\n" * 1000))


def test_each_moment_counts_once_and_long_waits_are_drawn_shorter():
    def span(kind, start, end):
        return Span(kind, *(datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=at) for at in (start, end)))

    spent = segments(
        [span("model", 0, 2), span("tools", 1, 603), span("people", 2, 602), span("model", 700, 701)]
    )
    assert spent == [("model", 2), ("people", 600), ("tools", 1), ("model", 1)]
    assert chart(spent)["is_shortened"]
    assert len(chart(spent * 1000)["bars"]) < 500


def test_a_run_with_only_messages_is_followed_too(run, agent):
    def say(**message):
        agent.api.post(f"/invocations/{run.id}/messages", {"messages": [message]})
        return drawn(frames.next([]))

    frames = watched(run)
    use = {"id": "k", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    assert "look_up()" in say(role="assistant", tool_calls=[use])
    assert "A lamp." in say(role="tool", tool_call_id="k", content="A lamp.")
