"""What runs the conventions' spans give."""

import html
import json
import re

import pytest

from reviews.datasets.options import Options
from reviews.datasets.report import Report
from reviews.datasets.selection import load_judged
from reviews.evals.cases import cases_of
from runs.importers.traces.otlp import PROTOBUF
from runs.models import Invocation, TracePart, TraceSpan
from runs.run_page.window import WINDOW
from runs.search.index import catch_up
from tests.support import labels
from tests.support.run_page import transcript
from tests.support.secrets import SCHEMA
from tests.support.traces import (
    ASKED,
    CHECKED,
    LOOKUP,
    ORDER,
    START,
    agent_span,
    asks,
    brief,
    chat,
    post,
    refund_spans,
    results,
    said,
    send,
    shown,
    span,
    text,
    tool,
    top_run,
    wait,
)

HELLO = text("assistant", "Hello.")
LOOKED_UP = [
    ("system", "You handle refunds."),
    ("user", "Refund 20 on A-1."),
    ("assistant", [("lookup", {"order_id": "A-1"})]),
    ("tool", {"total": 48}),
]
TRAINING_FORMATS = ("sft", "dpo", "kto", "reward", "steps", "openai-sft", "openai-dpo")


def test_genai_spans_give_an_ordinary_run(agent, admin):
    send(agent, *refund_spans())
    run = top_run()
    assert said(run) == [
        *LOOKED_UP[:2],
        ("assistant", [("lookup", {"order_id": "A-1"}), ("audit", {"order_id": "A-1"})]),
        ("tool", {"total": 48}),
        ("tool", "No fraud."),
        ("assistant", [("refund", {"order_id": "A-1", "amount": 20})]),
        ("tool", "The bank is closed."),
        ("assistant", "Try tomorrow."),
    ]
    assert (run.agent, run.model, run.state) == ("support", "scripted", "completed")
    assert (run.input, run.output, run.session.key) == (
        "Refund 20 on A-1.",
        "Try tomorrow.",
        "trace:ticket-7",
    )
    assert (run.created_at.timestamp(), run.ended_at.timestamp()) == (START, START + 13)
    assert run.tools == [{"type": "function", "function": {"name": "lookup", "parameters": ORDER}}]
    assert run.usage == {"input_tokens": 30, "output_tokens": 6}
    calls = [(call["status"], call["duration_ms"]) for call in shown(run, "tool_use")]
    assert calls == [("success", 1000), ("success", 5000), ("failed", 1000)]

    [child] = run.children.all()
    assert (child.agent, child.session, child.output) == ("auditor", run.session, "No fraud.")
    page = admin.pages.get(run.get_absolute_url()).text
    assert "40 in · 8 out" in page
    assert "Sub-agent" in page
    assert re.search(r'class="run-input"[^>]*></div>', page)  # The input is shown once, as a message.

    labels.label(admin, run, 5, label="good")
    [row] = labels.rows(admin, "sft")
    assert [message["role"] for message in row["prompt"]] == ["system", "user", "assistant", "tool", "tool"]
    assert labels.arguments_in(row["completion"]) == {"order_id": "A-1", "amount": 20}
    catch_up()
    assert str(run.id) in admin.pages.get("/runs/", {"q": "tomorrow"}).text


def flattened(prefix, *messages):
    return {f"{prefix}.{at}.message.{k}": v for at, each in enumerate(messages) for k, v in each.items()}


def openinference_call(**more):
    given = (
        {"role": "system", "content": "You handle refunds."},
        {"role": "user", "content": "Refund 20 on A-1."},
    )
    call = "tool_calls.0.tool_call"
    reply = {"role": "assistant", f"{call}.id": "c1", f"{call}.function.name": "lookup"}
    return {
        "openinference.span.kind": "LLM",
        "llm.token_count.prompt": 10,
        "llm.token_count.completion": 2,
        "llm.tools.0.tool.json_schema": {
            "type": "function",
            "function": {"name": "lookup", "parameters": ORDER},
        },
        **flattened("llm.input_messages", *given),
        **flattened("llm.output_messages", reply | {f"{call}.function.arguments": {"order_id": "A-1"}}),
        **more,
    }


def openinference_spans():
    output = {"type": "tool", "data": {"content": '{"total": 48}', "tool_call_id": "c1"}}
    looked_up = {"openinference.span.kind": "TOOL", "tool.name": "lookup", "input.value": "A-1"}
    node = {"openinference.span.kind": "AGENT", "metadata": {"langgraph_node": "agent"}}
    return [
        span(3, 2, 1, 2, openinference_call()),
        span(2, 1, 1, 2, node, name="agent"),
        span(4, 1, 3, 4, looked_up | {"output.value": output}),
        span(1, 0, 0, 5, {"openinference.span.kind": "CHAIN"}),
    ]


def vercel_spans():
    prompt = [
        {"role": "system", "content": "You handle refunds."},
        {"role": "user", "content": [{"type": "text", "text": "Refund 20 on A-1."}]},
    ]
    usage = {"ai.usage.inputTokens": 10, "ai.usage.outputTokens": 2}
    called = {
        "ai.operationId": "ai.streamText.doStream",
        "ai.prompt.messages": prompt,
        "ai.prompt.tools": [{"type": "function", "name": "lookup", "inputSchema": ORDER}],
        "ai.response.toolCalls": [{"toolCallId": "c1", "toolName": "lookup", "input": {"order_id": "A-1"}}],
    }
    looked_up = {"ai.operationId": "ai.toolCall", "ai.toolCall.name": "lookup", "ai.toolCall.id": "c1"}
    return [
        span(3, 2, 2, 3, looked_up | {"ai.toolCall.result": {"total": 48}}),
        span(2, 1, 1, 4, called | usage),
        span(1, 0, 0, 5, {"ai.operationId": "ai.streamText"} | usage),
    ]


def twice_instrumented_spans():
    """The framework's span of a model call holds the SDK's."""
    return [
        span(3, 2, 1, 2, openinference_call()),
        chat(2, 1, 1, None, None, end=3),
        tool(4, 1, 3, (None, "lookup", None), {"total": 48}),
        span(1, 0, 0, 5),
    ]


@pytest.mark.parametrize("spans", [openinference_spans, vercel_spans, twice_instrumented_spans])
def test_other_conventions(agent, spans):
    send(agent, *spans())
    run = Invocation.objects.get()
    assert (said(run), run.agent, run.state) == (LOOKED_UP, "shop", "completed")
    assert run.usage == {"input_tokens": 10, "output_tokens": 2}
    assert run.tools[0]["function"]["parameters"] == ORDER
    assert not shown(run, "trace_gap")


def test_openllmetrys_flattened_messages(agent):
    fields = {"prompt.0.role": "user", "prompt.0.content": "Hi.", "completion.0.content": "Hello."}
    send(
        agent, span(1, 0, 0, 1, {f"gen_ai.{k}": v for k, v in fields.items()} | {"llm.request.type": "chat"})
    )
    assert said(top_run()) == [("user", "Hi."), ("assistant", "Hello.")]


def test_earlier_turns_of_a_session_are_no_steps(agent):
    send(agent, chat(1, 0, 0, [*ASKED, HELLO, text("user", "Well?")], text("assistant", "Done.")))
    run = top_run()
    assert [each.is_context for each in run.messages.order_by("index")] == [False, True, True, False, False]
    assert run.input == "Well?"


def test_each_call_keeps_its_own_prompt_when_the_history_is_cut_or_repeats_itself(agent):
    again, one, two = text("user", "Go on."), text("assistant", "One."), text("assistant", "Two.")
    summary, dated = text("user", "So far: one."), text("system", "It is noon.")
    prompts = [
        [again],
        [again, one, again],
        [dated, summary, two, again],
        [dated, summary, two, again, one, again],
    ]
    replies = [one, two, one, two]
    send(agent, *(chat(at + 2, 1, at * 2, prompts[at], replies[at]) for at in range(4)))
    run = top_run()
    assert " ".join(words for _, words in said(run)) == (
        "Go on. One. Go on. Two. It is noon. So far: one. Go on. One. Go on. Two."
    )
    given = [[m["content"] for m in call.messages_given()] for call in run.model_calls.order_by("step")]
    assert given == [[each["parts"][0]["content"] for each in prompt] for prompt in prompts]


def test_a_model_that_uses_one_id_for_every_call(agent):
    first, second = ("0", "lookup", {"order_id": "A-1"}), ("0", "lookup", {"order_id": "B-2"})
    later = [*ASKED, asks(first), results(**{"0": "One."})]
    spans = [chat(2, 1, 0, ASKED, asks(first)), tool(3, 1, 1, first, "One.")]
    send(agent, *spans, chat(4, 1, 2, later, asks(second)), tool(5, 1, 3, second, "Two."))
    assert [words for role, words in said(top_run()) if role == "tool"] == ["One.", "Two."]
    assert [call["status"] for call in shown(top_run(), "tool_use")] == ["success", "success"]


def test_history_is_stored_once(agent):
    history, spans = [], []
    for number in range(120):
        history += [text("user", f"Question {number}.")]
        spans.append(chat(number + 2, 1, number, list(history), text("assistant", f"Answer {number}.")))
        history += [text("assistant", f"Answer {number}.")]
    send(agent, *spans)
    wait(minutes=1)  # A long trace is left to the sweep.
    assert TracePart.objects.count() == top_run().messages.count() == 240
    assert max(len(json.dumps(each.data)) for each in TraceSpan.objects.all()) < 400


def test_a_workflow_holds_its_agents(agent):
    spans = [agent_span(2, 1, 1, 3, "writer"), chat(3, 2, 1, ASKED, HELLO), span(1, 0, 0, 9)]
    send(agent, *spans, agent_span(4, 1, 4, 8, "editor", error="Too long."), chat(5, 4, 5, ASKED, HELLO))
    run = top_run()
    assert (run.agent, run.input, run.state) == ("shop", "Refund 20 on A-1.", "completed")
    children = run.children.order_by("created_at").values_list("agent", "state", "error")
    assert list(children) == [("writer", "completed", None), ("editor", "failed", "Too long.")]


def test_a_failed_model_call(agent):
    send(
        agent,
        chat(2, 1, 0, ASKED, None, error="429: slow down"),
        chat(3, 1, 2, ASKED, HELLO),
        span(1, 0, 0, 4),
    )
    run = top_run()
    assert (said(run), run.state) == ([*LOOKED_UP[:2], ("assistant", "Hello.")], "completed")
    assert (shown(run, "error"), shown(run, "trace_gap")) == ([{"message": "429: slow down"}], [])
    send(agent, chat(4, 1, 3, ASKED, None, error="500: down"))
    assert (top_run().state, top_run().error) == ("failed", "500: down")


CONTENT_ON, LIMIT_UP = "CAPTURE_MESSAGE_CONTENT", "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT"
NO_TEXT = [{"role": "user", "parts": [{"type": "text"}]}]
INCOMPLETE = {
    "no messages": (chat(2, 1, 0, None, None), CONTENT_ON),
    "no prompt": (chat(2, 1, 0, None, HELLO), CONTENT_ON),
    "parts without text": (chat(2, 1, 0, NO_TEXT, asks(LOOKUP)), CONTENT_ON),
    "redacted": (chat(2, 1, 0, [text("user", "__REDACTED__")], HELLO), CONTENT_ON),
    "dropped attributes": (chat(2, 1, 0, ASKED, HELLO, droppedAttributesCount=3), LIMIT_UP),
    "a dropped kind": (
        span(2, 1, 0, 1, openinference_call(**{"openinference.span.kind": None}), droppedAttributesCount=1),
        LIMIT_UP,
    ),
    "a cut prompt": (chat(2, 1, 0, json.dumps(ASKED)[:50], HELLO), LIMIT_UP),
    "a cut system prompt": (chat(2, 1, 0, ASKED, HELLO, {"gen_ai.system_instructions": '[{"ty'}), LIMIT_UP),
    "a cut request": (
        span(
            2, 1, 0, 1, openinference_call(**{"input.value": '{"mess', "input.mime_type": "application/json"})
        ),
        LIMIT_UP,
    ),
    "history on the provider": (chat(2, 1, 0, CHECKED[-1:], HELLO), "send them with each call"),
    "only a tool": (tool(2, 1, 0, LOOKUP, "Found."), "instrument its SDK"),
    "an unknown part": (
        chat(2, 1, 0, [{"role": "user", "parts": [{"type": "aura"}]}], HELLO),
        "shown as JSON",
    ),
}


@pytest.mark.parametrize("case", INCOMPLETE)
def test_an_incomplete_step_is_explained_and_gives_no_training_row(agent, admin, case):
    incomplete, advice = INCOMPLETE[case]
    send(agent, incomplete, span(1, 0, 0, 2))
    run = top_run()
    assert advice in transcript(admin, run)
    assert "Incomplete span" in admin.pages.get(f"/annotate/runs/{run.id}/").text
    index = run.messages.get(role="assistant").index
    labels.label(admin, run, index, correction={"role": "assistant", "content": "Better."})
    for format in TRAINING_FORMATS:
        assert labels.rows(admin, format) == []
    assert "cut short or holds no content" in json.dumps(labels.report(admin, "sft"))

    # Only a whole step, labelled in the same way, is a case for an eval.
    send(agent, chat(1, 0, 0, ASKED, HELLO, trace="a" * 32))
    whole = Invocation.objects.exclude(pk=run.pk).get()
    labels.label(admin, whole, 2, correction={"role": "assistant", "content": "Better."})
    cases = cases_of(load_judged([run, whole]), Options(), Report("", ""))
    assert [case.run for case in cases] == [whole]
    assert "incomplete, and" not in admin.pages.get(whole.get_absolute_url()).text


def test_a_long_history_comes_first_and_the_top_says_that_a_later_step_is_incomplete(agent, admin):
    history = [text(("user", "assistant")[at % 2], f"Turn {at}.") for at in range(WINDOW + 11)]
    send(agent, chat(1, 0, 0, history, HELLO, droppedAttributesCount=3))
    page = admin.pages.get(top_run().get_absolute_url()).text
    assert re.findall(r"Turn (\d+)\.", page.partition('id="run-content"')[2])[:2] == ["0", "1"]
    assert "1 step is incomplete, and stays out" in page
    link = html.unescape(re.search(r'href="([^"]+)">See why', page)[1])
    assert LIMIT_UP not in page
    assert LIMIT_UP in admin.pages.get(link).text


def test_a_sub_agents_task_is_shown_once(agent, admin):
    send(agent, *refund_spans())
    assert transcript(admin, top_run()).count("Audit A-1.") == 1


def test_secrets_are_masked(agent, admin):
    call = ("c1", "login", {"password": "hunter22-sample"})
    tools = {"gen_ai.tool.definitions": [{"type": "function", "name": "login", "parameters": SCHEMA}]}
    send(agent, chat(2, 1, 0, ASKED, asks(call), tools), tool(3, 1, 1, call, "hunter22-sample is right."))
    page = admin.pages.get(top_run().get_absolute_url()).text
    assert "is right." in page
    assert "hunter22" not in page


RECORDED = [
    ("system", "You handle refunds."),
    ("user", "Refund 20 on A-1, and check B-2."),
    ("assistant", [("lookup", {"order_id": "A-1"}), ("lookup", {"order_id": "B-2"})]),
    ("tool", {"order_id": "A-1", "total": 48}),
    ("tool", {"error": "not found"}),
    ("assistant", [("refund", {"order_id": "A-1", "amount": 20})]),
    ("tool", "Refunded 20.00 on A-1."),
    ("assistant", "Refunded 20.00 on A-1. Order B-2 was not found."),
]


def send_recording(agent, corpus, name):
    content_type = PROTOBUF if name.endswith(".pb") else "application/json"
    assert post(agent, (corpus / "otlp" / name).read_bytes(), content_type).content in (b"", b"{}")
    wait(minutes=1)  # On a busy machine, the request leaves some of its traces to the sweep.


@pytest.mark.parametrize(
    "name",
    [
        "pydantic-ai.json",
        "pydantic-ai.pb",
        "openinference-langchain.json",
        "openai-v2-latest.json",
        "vercel-ai.json",
        "vercel-ai-legacy.json",
    ],
)
def test_recordings(agent, corpus, name):
    send_recording(agent, corpus, name)
    run = Invocation.objects.get()
    assert (said(run), run.agent, run.state) == (RECORDED, "support", "completed")
    assert run.usage == {"input_tokens": 210, "output_tokens": 36}
    assert [call["status"] for call in shown(run, "tool_use")] == ["success"] * 3
    assert not (shown(run, "trace_gap") or run.messages.filter(is_context=True))
    assert list(map(brief, run.model_calls.get(step=3).messages_given())) == RECORDED[:-1]


def test_recorded_calls_without_a_parent_share_a_session(agent, corpus):
    send_recording(agent, corpus, "openinference-openai.json")
    runs = list(Invocation.objects.order_by("created_at"))
    assert [said(run) for run in runs] == [RECORDED[:3], RECORDED[:6], RECORDED]
    assert [run.messages.filter(role="assistant", is_context=False).count() for run in runs] == [1, 1, 1]
    assert {run.session.key for run in runs} == {"trace:session-1"}


def test_incomplete_recordings(agent, corpus):
    send_recording(agent, corpus, "openinference-truncated.json")
    run = top_run()
    assert (len(said(run)), said(run)[-1]) == (101, RECORDED[-1])
    assert [LIMIT_UP in each["content"] for each in shown(run, "trace_gap")] == [True]
    run.delete()
    send_recording(agent, corpus, "openai-v2-events.json")
    assert [CONTENT_ON in each["content"] for each in shown(top_run(), "trace_gap")] == [True, False, False]
    assert top_run().usage == {"input_tokens": 210, "output_tokens": 36}
