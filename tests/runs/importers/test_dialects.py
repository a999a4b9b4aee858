"""Messages in every provider's form: each text and call arrives, or the record is refused with its cause."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.models import Invocation
from runs.protocol.dialects import read_message
from runs.protocol.errors import Invalid
from tests.support.import_samples import (
    ANSWER,
    ARGUMENTS,
    QUESTION,
    RESULT,
    SCHEMA,
    TOOL,
    bodies,
    call,
    chat,
    imported,
    lines,
    outcomes,
    record,
)
from tests.support.runs import external_run

ASK, REPLY = chat()[1], chat()[4]
NAMED = {"name": "look_up", "arguments": ARGUMENTS}
SDK_CALL = {"toolCallId": "c1", "toolName": "look_up"}


def said(role, *parts, key="content"):
    return {"role": role, key: list(parts)}


def valued(kind, value):
    return {"type": kind, "value": value}


DIALECTS = {
    "parts with a value": [
        said("user", valued("text", QUESTION)),
        said("assistant", valued("tool_call", json.dumps(NAMED | {"id": "c1"}))),
        said("tool", valued("text", RESULT)) | {"tool_call_id": "c1"},
        said("assistant", valued("text", ANSWER)),
    ],
    "Bedrock Converse": [
        said("user", {"text": QUESTION}, {"cachePoint": {"type": "default"}}),
        said("assistant", {"toolUse": {"toolUseId": "c1", "name": "look_up", "input": ARGUMENTS}}),
        said("user", {"toolResult": {"toolUseId": "c1", "content": [{"text": RESULT}], "status": "success"}}),
        said("assistant", {"text": ANSWER, "toolUse": None}),
    ],
    "AI SDK": [
        ASK,
        said("assistant", {"type": "tool-call", **SDK_CALL, "input": ARGUMENTS}),
        said("tool", {"type": "tool-result", **SDK_CALL, "output": valued("text", RESULT)}),
        REPLY,
    ],
    "AI SDK 4": [
        ASK,
        said("assistant", {"type": "tool-call", **SDK_CALL, "args": ARGUMENTS}),
        said("tool", {"type": "tool-result", **SDK_CALL, "result": RESULT}),
        REPLY,
    ],
    "AI SDK interface": [
        said("user", {"type": "text", "text": QUESTION}, key="parts"),
        said(
            "assistant",
            {"type": "step-start"},
            {
                "type": "tool-look_up",
                "toolCallId": "c1",
                "state": "done",
                "input": ARGUMENTS,
                "output": RESULT,
            },
            {"type": "text", "text": ANSWER, "state": "done"},
            key="parts",
        ),
    ],
    "camel case": [
        ASK,
        {"role": "assistant", "content": "", "toolCalls": [call()]},
        {"role": "tool", "toolCallId": "c1", "content": RESULT},
        REPLY,
    ],
    "Gemini": [
        said("user", {"text": QUESTION}, key="parts"),
        said("model", {"functionCall": {"id": "c1", "name": "look_up", "args": ARGUMENTS}}, key="parts"),
        said("user", {"functionResponse": {"id": "c1", "name": "look_up", "response": RESULT}}, key="parts"),
        said("model", {"text": ANSWER}, key="parts"),
    ],
    "a call stated twice": [
        ASK,
        said("assistant", {"type": "tool_use", "id": "c1", "name": "look_up", "input": ARGUMENTS})
        | {"tool_calls": [call()]},
        *chat()[3:],
    ],
}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_every_dialect_is_the_same_conversation_in_a_file_and_when_posted(admin, dialect):
    assert bodies(imported(admin, {"messages": DIALECTS[dialect]})) == chat()[1:]
    run = external_run(admin)
    posted = admin.api.post(f"/invocations/{run.id}/messages", {"messages": DIALECTS[dialect]})
    assert posted.json() == {"count": 4}
    assert bodies(run) == chat()[1:]


def test_a_posted_message_that_splits_keeps_its_block_and_a_strange_one_is_refused(admin):
    run = external_run(admin)
    path = f"/invocations/{run.id}/messages"
    admin.api.post(path, {"messages": [*DIALECTS["AI SDK interface"], ASK], "block_ids": ["a", "b", "c"]})
    assert [each.block_id for each in run.messages.order_by("index")] == ["a", "b", "", "", "c"]
    refused = admin.api.post(path, {"messages": [ASK, said("assistant", {"type": "spell", "words": "Hi"})]})
    assert refused.status_code == 422
    assert "messages[1].content[0]: a part with the type 'spell'" in refused.text
    assert run.messages.count() == 5


def test_tags_reasoning_tools_and_weights(admin):
    tagged = {"role": "assistant", "content": f"<tool_call>\n{json.dumps(NAMED)}\n</tool_call>"}
    answered = {"role": "user", "content": f"<tool_response>{RESULT}</tool_response>"}
    thought = said("assistant", valued("reasoning", "Say so."), valued("text", ANSWER)) | {"loss_weight": 0.0}
    tools = {"tools": [{"toolSpec": {"name": "look_up", "inputSchema": {"json": SCHEMA}}}]}
    run = imported(admin, {"messages": [ASK, tagged, answered, thought], "toolConfig": tools})
    expected = [*chat()[1:4], REPLY | {"reasoning_content": "Say so.", "weight": 0}]
    assert json.loads(json.dumps(bodies(run)).replace("call_1", "c1")) == expected
    assert run.tools == [TOOL]


@pytest.mark.parametrize(
    "given",
    [
        {"messages": [ASK], "response": {"choices": [{"message": REPLY}]}},
        {"messages": [ASK], "choices": [{"text": ANSWER}]},
        {"messages": [ASK], "response": said("assistant", {"type": "text", "text": ANSWER})},
        {"messages": [ASK], "response": {"output": {"message": said("assistant", {"text": ANSWER})}}},
        {"messages": [ASK], "response": ANSWER},
        {"messages": [ASK, REPLY], "response": ANSWER},
        {"messages": [ASK, {"role": "session_meta", "content": None, "platform": "chat"}, REPLY]},
        {"input": {"messages": [ASK]}, "preferred_output": [REPLY], "non_preferred_output": [ASK]},
        {"prompt": [ASK], "completion": [REPLY]},
        {"messages": [ASK], "chosen": REPLY, "rejected": REPLY | {"content": "No."}},
        {"messages": [ASK], "chosen": [ASK, REPLY], "rejected": [ASK]},
        {"conversations": [{"from": "human", "value": QUESTION}], "chosen": {"from": "gpt", "value": ANSWER}},
        {"prompt": QUESTION, "chosen": ANSWER, "rejected": "No."},
        {"prompt": QUESTION, "chosen": [ASK, REPLY], "rejected": [ASK]},
    ],
)
def test_the_reply_is_found_wherever_the_record_keeps_it(admin, given):
    run = imported(admin, given)
    assert (bodies(run), run.output) == ([ASK, REPLY], ANSWER)
    for key in {"rejected", "non_preferred_output"} & given.keys():
        assert run.metadata[key] == given[key]


@pytest.mark.parametrize(
    "output", [[{"text": "A post.", "likes": 3}], [{"type": "file", "name": "a.txt"}], [7]]
)
def test_data_that_a_tool_returns_stays_whole(admin, output):
    run = imported(admin, [*chat()[1:3], chat()[3] | {"content": output}])
    assert json.loads(bodies(run)[2]["content"]) == output


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (
            [ASK, said("assistant", {"type": "text", "words": "Hi"})],
            "content[0]: has no text (its keys: words)",
        ),
        ([ASK, said("assistant", {"spell": "Hi"})], "a part with the keys spell is not understood"),
        ([{"role": "user", "content": {"question": "Hi"}}], "a part with the keys question"),
        (
            [ASK, {"role": "assistant", "content": "", "message": "Hi"}],
            "messages[1].message: is not understood",
        ),
        ([ASK, REPLY | {"toolRequests": [NAMED]}], "tool_requests: is not understood"),
        (
            [ASK, REPLY | {"additional_kwargs": {"tool_calls": [call()]}}],
            "additional_kwargs: is not understood",
        ),
        (
            [ASK, REPLY | {"tool_calls": [{"name": "f", "tool_input": {"a": 1}}]}],
            "'tool_input' is not understood",
        ),
        ([ASK, {"role": "caller", **NAMED}], "'caller' is not a role"),
        ([{"role": "user", "content": ""}, {"role": "assistant"}], "every message is empty"),
        ({"messages": [ASK], "response": {"words": "Hi"}}, "response: may hold the reply"),
    ],
)
def test_what_is_not_understood_is_refused_with_its_cause(admin, given, cause):
    (outcome,) = outcomes(admin, json.dumps(given))
    assert outcome.status == "failed"
    assert cause in outcome.problem


@pytest.mark.parametrize(
    ("field", "kept"),
    [
        ({"reward": "n/a"}, {"unread_reward": "n/a"}),
        ({"reward": float("nan")}, {}),
        ({"tools": [5]}, {"unread_tools": [5]}),
        ({"usage": {"prompt_tokens": "many", "completion_tokens": 2}}, {}),
        ({"usage": "free"}, {"usage": "free"}),
    ],
)
def test_a_bad_optional_field_gives_a_warning_and_the_run(admin, field, kept):
    (outcome,) = outcomes(admin, json.dumps(record() | field))
    assert outcome.problem.startswith(f"runs.jsonl:1: imported without {next(iter(field))}")
    run = Invocation.objects.get(pk=outcome.run_id)
    assert bodies(run) == chat()
    assert run.metadata.items() >= kept.items()
    assert "reward" not in run.metadata


def test_nan_in_a_call_is_refused_and_never_changed(admin):
    (outcome,) = outcomes(admin, json.dumps([ASK, REPLY | {"tool_calls": [NAMED | {"arguments": [1e999]}]}]))
    assert (outcome.status, "arguments[0]: NaN" in outcome.problem) == ("failed", True)


@pytest.mark.parametrize(
    "unknown", [lines(*({f"key{n}": n} for n in range(25))), "a,b\n1,2\n" * 12 + "c,d\n"]
)
def test_an_unknown_file_gets_one_error_with_a_count(admin, unknown):
    found = outcomes(admin, unknown + lines(record()))
    assert [each.status for each in found] == ["failed"] * 25 + ["imported"]
    (problem,) = [each.problem for each in found if each.problem]
    assert problem.startswith("runs.jsonl:1: ")
    assert problem.endswith("(25 records failed like this, to line 25)")


def test_the_corpus_of_misread_files(admin, corpus):
    def read(number):
        (file,) = (corpus / "failing").glob(f"{number}-*")
        return [bodies(Invocation.objects.get(pk=each.run_id)) for each in outcomes(admin, file.read_bytes())]

    for number, name, arguments, result in [
        ("01", "hours", {"shop": "bakery"}, "Open until 15:00"),
        ("02", "shelf", {"book": 204}, "on loan"),
        ("03", "pollen", {"town": "Graz"}, "high"),
        ("04", "dim", {"room": "hall"}, "dimmed"),
        ("05", "timer", {"minutes": 8}, "started"),
    ]:
        messages = read(number)[-1]
        (made,) = [made for body in messages for made in body.get("tool_calls", [])]
        assert made == call(made["id"], name, arguments)
        assert {"role": "tool", "tool_call_id": made["id"], "content": result} in messages
    for number, reply in [("06", "South."), ("11", "Goedemorgen."), ("12", "30.")]:
        assert [messages[1:] for messages in read(number)] == [[{"role": "assistant", "content": reply}]]


@st.composite
def marked_messages(draw):
    """A message that mixes known and unknown forms. Each text and call in it holds a mark of its own."""
    marks = []

    def mark():
        marks.append(f"mark-{len(marks)}-")
        return marks[-1]

    def pick(*options):
        return draw(st.sampled_from(options))

    def made():
        return {pick("name", "toolName"): mark(), pick("input", "args", "arguments", "inputs"): {"n": mark()}}

    def part():
        text_key = pick("text", "value", "content", "thinking", "words")
        output_key = pick("content", "output", "result", "response", "payload")
        return pick(
            lambda: {"type": pick("text", "output_text", "refusal", "poem"), text_key: mark()},
            lambda: {pick("text", "verse"): mark()},
            lambda: {"type": pick("tool_use", "tool-call", "toolCall", "action")} | made(),
            lambda: {pick("toolUse", "functionCall", "act"): made()},
            lambda: {"type": pick("tool_result", "tool-result"), output_key: pick(mark, lambda: [part()])()},
            lambda: {"type": pick("thinking", "reasoning"), text_key: mark()},
            mark,
        )()

    message = {"role": pick("user", "assistant", "tool")}
    content = pick(mark, lambda: "", lambda: [part() for _ in range(draw(st.integers(1, 3)))])()
    message[pick("content", "content", "parts", "text", "message")] = content
    if draw(st.booleans()):
        message[pick("tool_calls", "toolCalls", "toolInvocations", "tool_uses", "functionCalls")] = [made()]
    return message, marks


@settings(max_examples=600, suppress_health_check=list(HealthCheck))
@given(marked_messages())
def test_no_text_or_call_is_lost(marked):
    message, marks = marked
    try:
        read = json.dumps([turn.body for turn in read_message(message, "message")])
    except Invalid as error:
        assert error.field.startswith("message")
    else:
        assert [each for each in marks if each not in read] == []


@pytest.mark.parametrize(
    "given",
    [
        {"system": "Be brief.", "prompt": QUESTION, "chosen": ANSWER, "rejected": "No."},
        {"system_prompt": "Be brief.", "messages": [ASK, REPLY]},
        {"systemPrompt": "Be brief.", "conversations": [ASK, REPLY]},
        {"system_prompt": "Be brief.", "messages": [{"role": "system", "content": "Be brief."}, ASK, REPLY]},
    ],
)
def test_a_system_prompt_beside_the_messages_opens_them(admin, given):
    assert bodies(imported(admin, given)) == [{"role": "system", "content": "Be brief."}, ASK, REPLY]


def test_calls_of_one_ai_sdk_step_stay_in_one_turn():
    def used(call_id):
        return {"type": "tool-look_up", "toolCallId": call_id, "state": "output-available", "output": RESULT}

    start = {"type": "step-start"}
    message = said("assistant", start, used("a"), used("b"), start, used("c"), key="parts")
    turns = [turn.body for turn in read_message(message, "")]
    ids = [each.get("tool_call_id") or [made["id"] for made in each["tool_calls"]] for each in turns]
    assert ids == [["a", "b"], "a", "b", ["c"], "c"]


def test_a_call_that_langchain_could_not_parse_is_kept(admin):
    broken = {"role": "assistant", "invalid_tool_calls": [{"id": "c1", "name": "look_up", "args": "{oops"}]}
    [kept] = bodies(imported(admin, [ASK, broken]))[1]["tool_calls"]
    assert kept["function"] == {"name": "look_up", "arguments": "{oops"}
