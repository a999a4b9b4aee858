"""One small sample of each format, all of the same errand."""

import io
import json

from hypothesis import strategies as st

from runs.importers.files import import_file
from runs.importers.registry import format_named
from runs.models import Invocation
from runs.protocol.chat import content_text

ARGUMENTS = {"order_id": "A-1042"}
SCHEMA = {"type": "object", "properties": {"order_id": {"type": "string"}}}
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": SCHEMA}}
QUESTION, RESULT, ANSWER = "Where is my café table?", "Shipped on Monday.", "It is on its way."


def call(call_id="c1", name="look_up", arguments=ARGUMENTS):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}


def chat(question=QUESTION):
    return [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": question},
        {"role": "assistant", "content": "", "tool_calls": [call()]},
        {"role": "tool", "tool_call_id": "c1", "content": RESULT},
        {"role": "assistant", "content": ANSWER},
    ]


def record(question=QUESTION):
    return {"messages": chat(question), "tools": [TOOL]}


SAMPLES = {
    "openai-chat": record(),
    "anthropic-messages": {
        "model": "sample-model",
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "look_up", "input_schema": SCHEMA}],
        "messages": [
            {"role": "user", "content": QUESTION},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c1", "name": "look_up", "input": ARGUMENTS}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1", "content": RESULT}]},
            {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
        ],
    },
    "sharegpt": {
        "system": "Be brief.",
        "tools": json.dumps([TOOL["function"]]),
        "conversations": [
            {"from": "human", "value": QUESTION},
            {"from": "function_call", "value": json.dumps({"name": "look_up", "arguments": ARGUMENTS})},
            {"from": "observation", "value": RESULT},
            {"from": "gpt", "value": ANSWER},
        ],
    },
    "tau-bench": {"task_id": 7, "trial": 0, "reward": 1.0, "info": {"source": "user"}, "traj": chat()},
    "swe-agent": {
        "environment": "main",
        "trajectory": [],
        "history": [*chat()[:3], {"role": "tool", "tool_call_ids": ["c1"], "content": RESULT}, chat()[4]],
        "info": {"exit_status": "submitted", "model_stats": {"tokens_sent": 90, "instance_cost": 0.25}},
    },
    "mini-swe-agent": {
        "trajectory_format": "mini-swe-agent-1.1",
        "info": {"exit_status": "Submitted", "config": {"model": {"model_name": "sample-model"}}},
        "messages": chat(),
    },
    "atif": {
        "schema_version": "ATIF-v1.6",
        "session_id": "errand",
        "agent": {"name": "courier", "model_name": "sample-model", "tool_definitions": [TOOL]},
        "steps": [
            {"step_id": 1, "source": "system", "message": "Be brief."},
            {"step_id": 2, "source": "user", "message": QUESTION},
            {
                "step_id": 3,
                "source": "agent",
                "message": "",
                "tool_calls": [{"tool_call_id": "c1", "function_name": "look_up", "arguments": ARGUMENTS}],
                "observation": {"results": [{"content": RESULT}]},
                "metrics": {"prompt_tokens": 90, "cost_usd": 0.25},
            },
            {"step_id": 4, "source": "agent", "message": ANSWER},
        ],
    },
}


def lines(*records):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in records)


def outcomes(member, data, format=None):
    raw = io.BytesIO(data if isinstance(data, bytes) else data.encode())
    return list(import_file(raw, "runs.jsonl", format and format_named(format), by=member.caller))


def imported(member, given):
    (outcome,) = outcomes(member, json.dumps(given))
    assert outcome.status == "imported", outcome
    return Invocation.objects.get(pk=outcome.run_id)


def bodies(run):
    return [message.body for message in run.messages.order_by("index")]


def outline(run):
    """Each message's role, text and tools on one line. Context is in brackets."""
    shown = []
    for message in run.messages.order_by("index"):
        tools = [each["function"]["name"] for each in message.body.get("tool_calls", ())]
        text = " ".join([f"{message.role}:", *content_text(message.body["content"]).split(), *tools])
        shown.append(f"({text})" if message.is_context else text)
    return shown


# For damaging a sample: any JSON value, and every place in a record.
WORDS = [
    "role",
    "content",
    "type",
    "text",
    "name",
    "user",
    "tool",
    "assistant",
    "tool_use",
    "image",
    "source",
]
words = st.sampled_from([*WORDS, "tool_calls", "function", "\x00", "\ud800", "x" * 300]) | st.text(max_size=8)
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | words
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(words, inner), max_leaves=6)


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)
