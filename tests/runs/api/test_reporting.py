import json
from datetime import timedelta
from itertools import pairwise

import pytest
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.external.silence import fail_abandoned_runs, mark_silent_runs
from runs.models import Block, Driver, Event, Invocation
from runs.protocol import limits
from runs.protocol.errors import Invalid
from runs.protocol.merge import merge
from runs.protocol.strict_json import clone
from tests.support.events import in_batches, json_values, read_lines
from tests.support.runs import ask, external_run, fresh


class Reporter:
    def __init__(self, member):
        self.api, self.run = member.api, external_run(member)

    def post(self, route, body=None):
        return self.api.post(f"/invocations/{self.run.id}/{route}", body)

    def send(self, *events):
        return self.post("events", {"events": events})

    def get(self, route=""):
        return self.api.get(f"/invocations/{self.run.id}{route}", {"limit": 1000}).json()

    def blocks(self):
        return self.get("/blocks")["items"]


@pytest.fixture
def reporter(agent):
    return Reporter(agent)


@pytest.mark.parametrize("size", [1, 4, 1000])
def test_recorded_streams_give_their_blocks_in_batches_of_any_size(agent, corpus, size):
    streams = sorted((corpus / "blocks/streams").glob("*.jsonl"))
    assert streams
    for stream in streams:
        reporter = Reporter(agent)
        for batch in in_batches(read_lines(stream), size):
            assert reporter.send(*batch).status_code == 200, stream.name
        expected = json.loads(stream.with_suffix(".expected.json").read_text())
        assert [{key: block[key] for key in expected[0]} for block in reporter.blocks()] == expected, (
            stream.name
        )


wire_events = st.fixed_dictionaries(
    {
        "block_id": st.sampled_from("xyz"),
        "op": st.sampled_from(["apply", "patch", "delta", "delta", "delta"]),
        "data": st.dictionaries(st.sampled_from(["b", "a", "a.b", "b[1]"]), json_values, max_size=2),
    },
    optional={"persistence": st.just("transient")},
)


@settings(deadline=None, max_examples=60, derandomize=True, suppress_health_check=list(HealthCheck))
@given(events=st.lists(wire_events, min_size=4, max_size=30), cuts=st.sets(st.integers(0, 30)))
def test_stored_blocks_equal_the_pure_merge_however_events_are_batched(agent, events, cuts):
    reporter, expected = Reporter(agent), {}
    for start, stop in pairwise(sorted({0, *cuts, 30})):
        if not (batch := events[start:stop]):
            continue
        after, status = clone(expected), 200
        try:
            for event in (each for each in batch if "persistence" not in each):
                after[event["block_id"]] = merge(after.get(event["block_id"], {}), event["op"], event["data"])
            expected = after
        except Invalid:
            status = 422
        assert reporter.send(*batch).status_code == status
    assert json.dumps({block["block_id"]: block["data"] for block in reporter.blocks()}) == json.dumps(
        expected
    )


def test_the_first_event_fixes_a_block_and_only_stored_events_are_numbered(reporter):
    first = {
        "block_id": "b",
        "op": "delta",
        "data": {"content": "a"},
        "event_id": "same",
        "invocation_id": "x",
    }
    place = {"kind": "thinking", "parent_id": "p", "branch": "left", "actor": {"id": "helper"}}
    passing = {"block_id": "t", "persistence": "transient"}
    assert reporter.send(first | place, passing, first | {"kind": "plan"}).json() == {"seq": 2}
    assert reporter.blocks() == [
        {"block_id": "b", "data": {"content": "aa"}, "first_seq": 1, "last_seq": 2} | place
    ]


@pytest.mark.parametrize(
    ("event", "message"),
    [
        (5, "events[1]: must be an object"),
        ({}, "events[1].block_id: "),
        ({"block_id": "a\0"}, "events[1].block_id: may not hold NUL"),
        ({"block_id": "b", "op": "remove"}, "events[1].op: 'remove' is not one of"),
        ({"block_id": "b", "op": ["apply"]}, "events[1].op: "),
        ({"block_id": "b", "data": [1]}, "events[1].data: must be an object"),
        ({"block_id": "b", "data": {"n": float("nan")}}, "events[1].data.n: NaN"),
        ({"block_id": "b", "op": "patch", "data": {"text.x": 1}}, "events[1].data: the path 'text.x' needs"),
        (
            {"block_id": "b", "op": "patch", "data": {"\ud800[-1]": 1}},
            "events[1].data: the path '\ud800[-1]'",
        ),
    ],
)
def test_a_batch_with_a_bad_event_is_refused_whole(reporter, event, message):
    refused = reporter.send({"block_id": "b", "data": {"text": "x"}}, event)
    assert refused.status_code == 422
    assert refused.json()["error"]["message"].startswith(message)
    assert (reporter.blocks(), reporter.get()["seq"], Event.objects.count()) == ([], 0, 0)


def test_batches_and_blocks_have_a_limit(reporter, monkeypatch):
    assert reporter.send(*[{"block_id": "b"}] * (limits.EVENTS_PER_BATCH + 1)).status_code == 413
    monkeypatch.setattr(limits, "BLOCK_BYTES", 1000)
    delta = {"block_id": "b", "op": "delta", "data": {"content": "x" * 400}}
    assert [reporter.send(delta).status_code for _ in range(3)] == [200, 200, 413]


def test_a_long_stream_costs_work_linear_in_its_text(reporter):
    written = set()
    for _ in range(200):
        reporter.send(*[{"block_id": "b", "op": "delta", "data": {"content": "word "}}] * 100)
        written.add(Block.objects.get().snapshot_size)  # Each rewrite leaves a new size.
    assert reporter.blocks()[0]["data"]["content"] == "word " * 20_000
    assert (
        sum(written) < 10 * Block.objects.get().snapshot_size
    )  # Rewriting at each batch would be 100 times.


def test_a_batch_takes_the_same_few_queries_however_many_blocks(reporter, django_assert_max_num_queries):
    for op in ("apply", "delta", "patch"):
        with django_assert_max_num_queries(13):
            reporter.send(*[{"block_id": f"b{n}", "op": op, "data": {"content": "x"}} for n in range(100)])


def test_only_its_agent_reports_and_only_on_an_unfinished_external_run(reporter, reviewer):
    bodies = {"events": {"events": []}, "messages": {"messages": []}, "guidance": None}
    bodies["finish"] = {"state": "completed"}
    for route, body in bodies.items():
        assert reviewer.api.post(f"/invocations/{reporter.run.id}/{route}", body).status_code == 403
    for change, code in (({"state": "completed"}, "ended"), ({"driver": Driver.HOSTED}, "not_external")):
        Invocation.objects.update(**change)
        for route, body in bodies.items():
            refused = reporter.post(route, body)
            assert (refused.status_code, refused.json()["error"]["code"]) == (409, code)


def test_messages_come_back_exactly_and_link_requests_in_either_order(reporter):
    def turn(call_id):
        call = {"id": call_id, "type": "function", "function": {"name": "refund", "arguments": "{}"}}
        return {"content": "a\0\ud800", "role": "assistant", "tool_calls": [call], "vendor": 10**30}

    def asked(call_id):
        body = {"hitl_type": "permission", "tool_name": "refund", "tool_call_id": call_id}
        reporter.api.post("/requests", body | {"invocation_id": str(reporter.run.id)})

    reporter.post("messages", {"messages": [turn("first")], "model": "scripted"})
    asked("first")
    asked("second")
    assert reporter.post("messages", {"messages": [turn("second")]}).json() == {"count": 2}
    assert json.dumps(reporter.get("/messages")["items"]) == json.dumps([turn("first"), turn("second")])
    assert dict(reporter.run.requests.values_list("tool_call_id", "message__index")) == {
        "first": 0,
        "second": 1,
    }
    assert reporter.get()["model"] == "scripted"


@pytest.mark.parametrize(
    ("message", "field"),
    [
        ("hello", ""),
        ({"role": "robot"}, ".role"),
        ({"role": "user", "content": 5}, ".content"),
        ({"role": "tool", "content": "x"}, ".tool_call_id"),
        ({"role": "assistant", "tool_calls": [{"id": "c"}]}, ".tool_calls[0].function"),
    ],
)
def test_a_bad_message_is_named_and_none_is_stored(reporter, message, field):
    refused = reporter.post("messages", {"messages": [{"role": "user", "content": "Hi"}, message]})
    assert refused.json()["error"]["message"].startswith(f"messages[1]{field}: ")
    assert reporter.get("/messages")["items"] == []


def test_guidance_is_handed_out_once_and_what_came_too_late_is_marked(reporter, reviewer):
    def steer(text):
        assert reviewer.api.post(f"/invocations/{reporter.run.id}/steer", {"text": text}).status_code == 200

    steer("Use euros.")
    taken = reporter.post("guidance").json()
    sent = {"text": "Use euros.", "by": "reviewer", "is_from_token": False}
    assert taken == {"state": "running", "guidance": [sent | {"message": "Human guidance: Use euros."}]}
    assert reporter.post("guidance").json()["guidance"] == []
    steer("One more thing.")
    reporter.post("finish", {"state": "completed"})
    assert [block["data"]["status"] for block in reporter.blocks()] == ["delivered", "undelivered"]


def test_finishing_stores_the_ending_and_cancels_what_is_pending(reporter):
    request = ask(reporter.run)
    assert reporter.post("finish", {"state": "running"}).status_code == 422
    assert reporter.post("finish", {"state": "failed", "usage": {"cost": "free"}}).status_code == 422
    ending = {"state": "failed", "output": [1], "error": "Out of credit", "usage": {"input_tokens": 7}}
    assert reporter.post("finish", ending).json().items() >= ending.items()
    assert fresh(request).status == "cancelled"


def test_a_run_can_end_only_once_its_requests_are_done_with(reporter, reviewer):
    ask(reporter.run, hitl_id="r1")
    ending = {"state": "completed", "output": "Asked.", "when_settled": True}
    assert reporter.post("finish", ending).json()["state"] == "suspended"
    reviewer.api.post("/requests/r1/answer", {"decision": "approve"})
    assert reporter.api.post("/requests/r1/start").status_code == 200
    reporter.api.post("/requests/r1/result", {"output": "Refunded."})
    assert (reporter.get()["state"], reporter.get()["output"]) == ("completed", "Asked.")


def test_a_run_that_stops_reporting_is_shown_as_silent_and_at_last_fails(agent, reviewer):
    def pass_time(**span):
        Invocation.objects.update(active_at=timezone.now() - timedelta(**span))
        mark_silent_runs()
        fail_abandoned_runs()

    quiet, waiting, approved = Reporter(agent), Reporter(agent), Reporter(agent)
    ask(waiting.run)
    reviewer.api.post(f"/requests/{ask(approved.run).hitl_id}/answer", {"decision": "approve"})
    pass_time(seconds=20)
    assert quiet.get()["silent_since"] is None
    pass_time(minutes=2)
    assert quiet.get()["silent_since"] and not waiting.get()["silent_since"]
    for path in (quiet.run.get_absolute_url(), "/runs/"):
        assert "Silent" in reviewer.pages.get(path).text
    quiet.send()
    assert quiet.get()["silent_since"] is None
    pass_time(hours=25)
    assert [each.get()["state"] for each in (quiet, waiting, approved)] == ["failed", "suspended", "running"]


def test_an_approval_that_is_started_and_never_reported_reads_as_unknown(reporter, reviewer):
    request = ask(reporter.run, hitl_id="r1")
    reviewer.api.post("/requests/r1/answer", {"decision": "approve"})
    reporter.api.post("/requests/r1/start")
    for path in (request.get_absolute_url(), reporter.run.get_absolute_url()):
        assert "outcome unknown" in reviewer.pages.get(path).text.lower()
