"""The parser, from bytes to events and on to messages and questions."""

import asyncio
import json
from itertools import pairwise

import httpx2
import pytest
from ag_ui.core import EventType, RunFinishedEvent
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.agui.remote import requests
from runs.agui.remote.blocks import BlockWriter
from runs.agui.remote.errors import RemoteFailure
from runs.agui.remote.interrupts import interrupts_of
from runs.agui.remote.progress import ActivityTracker
from runs.agui.remote.transcript import Transcript
from runs.agui.remote.transport import events_in
from runs.agui.remote.wire import EventReader
from runs.models.remote import Dialect, RemoteThread
from runs.protocol import strict_json
from tests.support.remote_agents import interrupted, sse, text

fuzz = settings(deadline=None, derandomize=True, max_examples=150, suppress_health_check=list(HealthCheck))


def parse(chunks):
    async def body():
        for chunk in chunks:
            yield chunk

    async def read():
        headers, request = {"Content-Type": "text/event-stream"}, httpx2.Request("POST", "http://127.0.0.1/")
        response, reader = (
            httpx2.Response(200, headers=headers, content=body(), request=request),
            EventReader(),
        )
        return [event async for data in events_in(response) for event in reader.read(data)]

    return asyncio.run(read())


def rebuild(events):
    """The chat messages that events amount to, and the block events drawn on the way."""
    thread, drawn = RemoteThread(messages=[], state={}, call_blocks={}), []
    writer = BlockWriter(1, drawn.append, set())
    followers = Transcript(thread, writer), ActivityTracker(thread, writer)
    for event in events:
        for follower in followers:
            follower.follow(event)
    for follower in followers:
        follower.close("success")
    return [body for body, _ in followers[0].new_messages()], drawn


def messages_of(*events):
    return rebuild(parse([sse(*events)]))[0]


@fuzz
@given(
    words=st.lists(st.text(min_size=1), min_size=1, max_size=5),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    noise=st.sampled_from(["", ": keep-alive\n", "event: x\nid: 7\nretry: soon\n", "\n\n"]),
    indent=st.sampled_from([None, 1]),
    cuts=st.lists(st.integers(0, 600)),
    mark=st.sampled_from(["", "\ufeff"]),
)
def test_text_survives_any_framing_and_any_chunking(words, newline, noise, indent, cuts, mark):
    events = [{"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "delta": word} for word in words]
    lines = [json.dumps(event, ensure_ascii=False, indent=indent).split("\n") for event in events]
    framed = "".join(noise + "".join(f"data:{line}\n" for line in each) + "\n" for each in lines)
    stream = (mark + framed.replace("\n", newline)).encode()
    edges = [0, *sorted(cuts), None]
    chunks = [stream[start:stop] for start, stop in pairwise(edges)]
    assert rebuild(parse(chunks))[0] == [{"role": "assistant", "content": "".join(words)}]


@fuzz
@given(
    st.lists(st.binary() | st.sampled_from([b"data: ", b"\n\n", b'{"type":', b'"RUN_ERROR"}', b"[" * 5000]))
)
def test_any_bytes_give_events_or_a_stated_failure(chunks):
    try:
        assert all(event.type in EventType for event in parse(chunks))
    except RemoteFailure as failure:
        assert "event" in str(failure)


ids = st.sampled_from(["a", "b", ""])
words = st.text(st.characters(), max_size=4) | st.sampled_from(['{"a": 1}', '{"a":', "\ud83d", "\x00"])
KEYS = [
    "type",
    "name",
    "args",
    "tool",
    "message",
    "action_requests",
    "review_configs",
    "action_name",
    "allowed_decisions",
    "args_schema",
    "properties",
    "approved",
    "editedArgs",
    "required",
    "oneOf",
    "$ref",
    "$defs",
    "const",
    "enum",
    "edited_action",
    "options",
    "expiresAt",
    "id",
    "value",
]
anything = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | words
    | st.sampled_from([*KEYS, "tool_approval", "boolean", "edit"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=4),
    max_leaves=12,
)
calls = st.fixed_dictionaries(
    {"id": ids, "function": st.fixed_dictionaries({"name": ids, "arguments": words})}
)
contents = words | st.none() | st.just([{"type": "text", "text": "part"}]) | st.just({})
snapshots = st.fixed_dictionaries(
    {
        "id": ids,
        "role": st.sampled_from(["user", "assistant", "tool", "reasoning", "activity", "new"]),
        "content": contents,
        "toolCallId": ids,
        "activityType": ids,
    },
    optional={
        "toolCalls": st.lists(calls, max_size=2) | anything,
        "error": words | anything,
        "subagentRunId": ids | anything,
    },
)
patches = st.fixed_dictionaries(
    {"op": st.sampled_from(["add", "remove", "replace", "move", "copy", "test", "new"]), "value": anything}
    | dict.fromkeys(["path", "from"], st.sampled_from(["", "/a", "/a/0", "/-", "/0/a", "/type"]))
)


@st.composite
def events(draw):
    kind = draw(
        st.sampled_from([*(each.value for each in EventType), "THINKING_TEXT_MESSAGE_CONTENT", "NEW"])
    )
    named = [
        "messageId",
        "toolCallId",
        "toolCallName",
        "stepName",
        "name",
        "activityType",
        "entityId",
        "encryptedValue",
    ]
    event = {"type": kind, "subtype": "message", "snapshot": draw(anything)} | {
        key: draw(ids) for key in named
    }
    event["delta"] = event["patch"] = draw(
        st.lists(patches, max_size=2) if kind.endswith("_DELTA") else words
    )
    event["content"] = {} if "ACTIVITY" in kind else draw(words)
    if kind == "MESSAGES_SNAPSHOT":
        event["messages"] = draw(st.lists(snapshots, max_size=3))
    odd = st.sampled_from(["subagentRunId", "parentMessageId", "role", *event])
    return event | draw(st.dictionaries(odd, ids | anything, max_size=1))


@fuzz
@given(st.lists(events(), max_size=12))
def test_events_in_any_order_and_shape_give_storable_messages_or_a_stated_failure(wire):
    reader, valid = EventReader(), []
    for event in wire:
        try:
            valid += reader.read(json.dumps(event))
        except RemoteFailure as failure:
            assert "event" in str(failure)
    messages, drawn = rebuild(valid)
    strict_json.dumps([messages, [event.data for event in drawn]]).encode()
    created = {event.block_id for event in drawn if event.op == "apply"}
    assert all(event.block_id in created for event in drawn)


@fuzz
@given(
    value=anything, schema=st.dictionaries(st.sampled_from(KEYS), anything), dialect=st.sampled_from(Dialect)
)
def test_any_interrupt_becomes_questions_that_can_be_refused(value, schema, dialect):
    wire = {"id": "i", "reason": "x", "responseSchema": schema, "metadata": {"langgraph": {"raw": value}}}
    finish = RunFinishedEvent.model_validate(interrupted(wire))
    try:
        [(_, _, asks)] = requests.plan(interrupts_of(finish, []), dialect, [], [])
    except RemoteFailure as failure:
        assert "cannot record" in str(failure)
    else:
        assert asks and all("deny" in (ask.question.decisions or ["deny"]) for ask in asks)


def test_chunks_older_names_nulls_and_unknown_events_are_accepted():
    assert messages_of(
        {"type": "THINKING_START"},
        {"type": "THINKING_TEXT_MESSAGE_START"},
        {"type": "THINKING_TEXT_MESSAGE_CONTENT", "delta": "Hm."},
        {"type": "THINKING_TEXT_MESSAGE_END"},
        {"type": "INVENTED_LATER", "delta": 1},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": "m", "role": None, "delta": "\ud83d"},
        {"type": "TEXT_MESSAGE_CHUNK", "messageId": None, "delta": "\ude00", "timestamp": None},
        {
            "type": "TOOL_CALL_CHUNK",
            "toolCallId": "c",
            "toolCallName": "add",
            "parentMessageId": None,
            "delta": '{"a"',
        },
        {"type": "TOOL_CALL_CHUNK", "delta": ": 1}"},
        {"type": "TOOL_CALL_RESULT", "messageId": "r", "toolCallId": "c", "content": None},
    ) == [
        {
            "role": "assistant",
            "content": "😀",
            "tool_calls": [
                {"id": "c", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
            ],
            "reasoning_content": "Hm.",
        },
        {"role": "tool", "tool_call_id": "c", "content": ""},
    ]


def test_a_snapshot_that_renames_a_streamed_message_does_not_draw_it_twice():
    snapshot = [{"id": "other", "role": "assistant", "content": "Hello."}]
    messages, drawn = rebuild(
        parse([sse(*text("Hello."), {"type": "MESSAGES_SNAPSHOT", "messages": snapshot})])
    )
    assert messages == [{"role": "assistant", "content": "Hello."}]
    assert len({event.block_id for event in drawn}) == 1


@pytest.mark.parametrize("stray", [None, [None], [{}], "text", [{"id": "c", "function": {"name": "pay"}}]])
def test_only_an_assistants_message_has_calls(stray):
    snapshot = [{"id": "m", "role": "user", "content": "Hello.", "toolCalls": stray}]
    assert messages_of({"type": "MESSAGES_SNAPSHOT", "messages": snapshot}) == [
        {"role": "user", "content": "Hello."}
    ]


def test_an_invalid_event_names_its_position_and_field():
    with pytest.raises(RemoteFailure, match=r"event 2 \(TOOL_CALL_START\) is not valid. toolCallName"):
        messages_of({"type": "RAW"}, {"type": "TOOL_CALL_START", "toolCallId": "c"})
