import pytest

from runs.hosted.providers import Reply
from runs.hosted.providers.asking import list_price
from tests.support.model import Turn
from tests.support.wire import Events, call, delta, finish


def calls_of(reply):
    return [(each["function"]["name"], each["function"]["arguments"]) for each in reply.message["tool_calls"]]


def test_a_plain_reply_streams_with_the_agents_settings(model, ask):
    model.play(Turn("Hello there.", calls=[("look", {"id": 1})]))
    tool = {"type": "function", "function": {"name": "look", "parameters": {}}}
    reply = ask(tools=[tool], sampling={"temperature": 0.2, "top_k": 5})
    assert ask.text("text") == reply.message["content"] == "Hello there."
    assert calls_of(reply) == [("look", '{"id": 1}')]
    assert ask.text("arguments") == '{"id": 1}'
    assert model.requests == [
        {
            "model": "scripted",
            "messages": [{"role": "user", "content": "Hello"}],
            "stream": True,
            "stream_options": {"include_usage": True},
            "tools": [tool],
            "temperature": 0.2,
            "top_k": 5,
        }
    ]


def test_chunks_without_choices_come_first_and_last(model, ask):
    usage = {"choices": [], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
    model.play(Events({"choices": [], "prompt_filter_results": []}, delta(content="Hi"), finish(), usage))
    reply = ask()
    assert (reply.message["content"], reply.input_tokens, reply.output_tokens) == ("Hi", 7, 2)


def test_usage_that_never_comes_is_unknown(model, ask):
    model.play(Events(delta(content="Hi"), finish()))
    reply = ask()
    assert (reply.input_tokens, reply.cost) == (None, None)


@pytest.mark.parametrize(
    "chunks",
    [
        [call("a", '{"x":', id="1"), call(None, "1}"), call("b", "{}", id="2")],
        [call("a", '{"x":', id="1", index=0), call(None, "1}", index=0), call("b", "{}", id="2", index=0)],
        [
            call("a", '{"x":', id="1", index=0),
            call("b", "{}", id="2", index=1),
            call("", "1}", id="", index=0),
        ],
        [
            call("a", '{"x":', id="1", index=0),
            call("a", "1}", id="1", index=0),
            call("b", "{}", id="1", index=1),
        ],
        [call("a", '{"x":', index=0), call("b", "{}", index=1), call(None, "1}", index=0)],
        [call("a", '{"x":1}'), call("b", "")],
    ],
    ids=["no index", "always index 0", "id once, interleaved", "one id for all", "no id", "neither"],
)
def test_calls_are_told_apart_and_acted_on_even_after_stop(model, ask, chunks):
    model.play(Events(*chunks, finish("stop")))
    reply = ask()
    assert calls_of(reply) == [("a", '{"x":1}'), ("b", "{}")]
    ids = [each["id"] for each in reply.message["tool_calls"]]
    assert all(ids) and len(set(ids)) == 2
    assert ids == [piece.call_id for piece in ask.pieces if piece.kind == "call"]


def test_an_id_from_an_earlier_turn_is_replaced(model, ask):
    model.play(Events(call("a", "{}", id="call_0", index=0), finish("tool_calls")))
    first = ask().message
    second = ask([first, {"role": "tool", "tool_call_id": "call_0", "content": "ok"}]).message
    assert first["tool_calls"][0]["id"] == "call_0" != second["tool_calls"][0]["id"]


@pytest.mark.parametrize("key", ["reasoning", "reasoning_content"])
def test_reasoning_and_signatures_are_shown_and_sent_back(model, ask, key):
    signature = {"google": {"thought_signature": "abc"}}
    model.play(
        Events(
            delta(**{key: "Hm"}),
            delta(**{key: "m."}),
            call("a", "{}", id="1", extra_content=signature),
            finish(),
        )
    )
    message = ask().message
    assert ask.text("thinking") == "Hmm."
    ask([message])
    sent = model.requests[1]["messages"][0]
    assert (sent[key], sent["tool_calls"][0]["extra_content"]) == ("Hmm.", signature)


@pytest.mark.parametrize("arguments", ["", '{"path": "/da'])
def test_a_call_cut_at_the_length_limit_must_not_run(model, ask, arguments):
    model.play(
        Events(
            call("a", "{}", id="whole", index=0), call("b", arguments, id="cut", index=1), finish("length")
        )
    )
    reply = ask()
    assert reply.cut_calls == ["cut"]
    assert calls_of(reply)[1] == ("b", arguments)
    ask([reply.message])
    assert model.requests[1]["messages"][0]["tool_calls"][1]["function"]["arguments"] == "{}"


def test_refusals_and_filters_are_told(model, ask):
    model.play(Events(delta(refusal="I cannot."), finish()))
    assert ask().refusal == "I cannot."
    model.play(Events(call("a", "{}", id="1"), finish("content_filter")))
    reply = ask()
    assert (reply.finish_reason, reply.cut_calls) == ("content_filter", ["1"])


def test_surrogates_are_joined_coming_in_and_replaced_going_out(model, ask):
    model.play(Events(delta(content="\ud83d"), delta(content="\ude00"), finish()))
    assert ask([{"role": "user", "content": "a\ud800\x00"}]).message["content"] == "😀"
    assert model.requests[0]["messages"][0]["content"] == "a\ufffd\x00"


def test_cost_is_the_providers_list_price_or_blank():
    reply = Reply({}, input_tokens=1_000_000, output_tokens=0, model="gpt-4o-mini")
    assert list_price(reply, 0, "https://api.openai.com/v1/") == pytest.approx(0.15)
    assert list_price(reply, 1_000_000, "https://api.openai.com/v1/") == pytest.approx(0.075)
    assert list_price(reply, 0, "https://models.example/v1/") is None
    assert (
        list_price(
            Reply({}, input_tokens=1, output_tokens=1, model="unlisted"), 0, "https://api.openai.com/v1/"
        )
        is None
    )
