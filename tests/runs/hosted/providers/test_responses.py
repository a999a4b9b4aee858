import pytest

from runs.hosted.providers import ModelError
from tests.support.wire import Events

REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
CALL = {"type": "function_call", "call_id": "call_1", "name": "look"}
TOOL = {"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}


def event(name, **fields):
    return {"type": f"response.{name}", **fields}


def test_a_turn_goes_there_and_back(model, ask):
    model.play(
        Events(
            event("reasoning_summary_text.delta", delta="Look first."),
            event("output_item.done", output_index=0, item=REASONING),
            event("output_text.delta", delta="Looking."),
            event("output_item.added", output_index=2, item=CALL),
            event("function_call_arguments.delta", output_index=2, delta='{"id":'),
            event("function_call_arguments.delta", output_index=2, delta="1}"),
            event("output_item.done", output_index=2, item=CALL | {"arguments": '{"id":1}'}),
            event("completed", response={"usage": {"input_tokens": 9, "output_tokens": 4}}),
        )
    )
    reply = ask(api="responses", tools=[TOOL])
    assert (reply.finish_reason, reply.input_tokens, ask.text("thinking")) == ("tool_calls", 9, "Look first.")
    assert model.requests[0]["tools"] == [{"type": "function", "strict": False, **TOOL["function"]}]
    assert model.requests[0]["store"] is False

    ask(
        [
            {"role": "system", "content": "Be brief."},
            reply.message,
            {"role": "tool", "tool_call_id": "call_1", "content": "ok"},
        ],
        api="responses",
    )
    assert model.requests[1]["input"] == [
        {"type": "message", "role": "system", "content": "Be brief."},
        REASONING,
        {"type": "message", "role": "assistant", "content": "Looking."},
        CALL | {"arguments": '{"id":1}'},
        {"type": "function_call_output", "call_id": "call_1", "output": "ok"},
    ]


def test_a_cut_call_must_not_run(model, ask):
    model.play(
        Events(
            event("output_item.done", output_index=0, item=CALL | {"arguments": '{"id'}),
            event("incomplete", response={"incomplete_details": {"reason": "max_output_tokens"}}),
        )
    )
    assert ask(api="responses").cut_calls == ["call_1"]


def test_a_failed_response_gives_its_cause(model, ask):
    model.play(Events(event("failed", response={"error": {"message": "the model melted"}})))
    with pytest.raises(ModelError, match="the model melted"):
        ask(api="responses")
