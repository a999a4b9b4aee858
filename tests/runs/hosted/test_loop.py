import pytest

from runs.actions.requests import cancel
from runs.agent import Agent
from tests.support.agents import blocks_of, decide, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.runs import fresh, work

REFUND = ("refund", {"order_id": "A-1042", "amount": "480"})
LOOK_UP = ("look_up", {"order_id": "A-1042"})


def test_a_reply_is_streamed_stored_and_counted(refunds, model, reviewer):
    model.play(Turn("All is well here.", thinking="Let me see."))
    run = run_agent(reviewer, "support")
    assert (run.state, run.output, run.steps, run.model) == ("completed", "All is well here.", 1, "scripted")
    assert blocks_of(run, "thinking") == [{"content": "Let me see.", "status": "success"}]
    assert blocks_of(run, "text") == [{"content": "All is well here.", "status": "success"}]
    call = run.model_calls.get()
    assert call.messages_given() == model.requests[0]["messages"]
    assert call.prompt.tools == model.requests[0]["tools"]
    assert call.reply.block_id == run.blocks.get(kind="thinking").block_id
    assert run.usage == {"input_tokens": call.input_tokens, "output_tokens": call.output_tokens}


def test_a_long_stream_is_stored_in_batches(refunds, model, reviewer):
    text = " ".join(["word"] * 3000)
    model.play(Turn(text))
    run = run_agent(reviewer, "support")
    assert blocks_of(run, "text")[0]["content"] == text
    assert run.events.count() < 1000


def test_a_gated_call_waits_while_its_sibling_runs(refunds, model, reviewer):
    model.play(Turn("Checking.", [REFUND, LOOK_UP]), Turn("Done."))
    run = run_agent(reviewer, "support")
    request = run.requests.get()
    assert (run.state, refunds) == ("suspended", [])
    assert request.arguments == {"order_id": "A-1042", "amount": 480.0}
    assert request.data == {"message": "Refund 480.0 on A-1042?", "risk_level": "high"}
    assert request.message == run.messages.get(role="assistant")
    assert [block["status"] for block in blocks_of(run, "tool_use")] == ["waiting", "success"]

    decide(reviewer, request, "approve")
    assert (fresh(run).state, refunds) == ("completed", [("A-1042", 480.0)])
    assert tool_messages(run) == ["Refunded 480.0.", '{"order_id":"A-1042","total":480}']
    assert fresh(request).result == "Refunded 480.0."


def test_an_edit_runs_and_the_model_is_told(refunds, model, reviewer):
    model.play(Turn(calls=[REFUND]), Turn("Done."))
    run = run_agent(reviewer, "support")
    edit = {"order_id": "A-1042", "amount": 120}
    decide(reviewer, run.requests.get(), "approve", arguments=edit, reason="One item only.")
    assert refunds == [("A-1042", 120.0)]
    (block,) = blocks_of(run, "tool_use")
    assert (block["arguments"]["amount"], block["original_arguments"]["amount"]) == (120, 480)
    *_, said, told = model.requests[-1]["messages"]
    assert '"480"' in said["tool_calls"][0]["function"]["arguments"]
    assert '"amount":120' in told["content"] and "One item only." in told["content"]


@pytest.mark.parametrize(
    ("answer", "status", "words"),
    [
        ({"decision": "deny", "reason": "Too much."}, "denied", "Too much."),
        ({"decision": "respond", "value": "Offer a voucher."}, "skipped", "Offer a voucher."),
    ],
)
def test_a_refusal_reaches_the_model(refunds, model, reviewer, answer, status, words):
    model.play(Turn(calls=[REFUND]), Turn("Done."))
    run = run_agent(reviewer, "support")
    decide(reviewer, run.requests.get(), **answer)
    assert (fresh(run).state, refunds) == ("completed", [])
    assert blocks_of(run, "tool_use")[0]["status"] == status
    assert words in model.requests[-1]["messages"][-1]["content"]


def test_the_run_resumes_once_every_request_is_resolved(refunds, model, reviewer):
    question = ("ask_user", {"question": "Which region?", "options": ["eu", "us"]})
    model.play(Turn(calls=[REFUND, question, ("confirm", {"action": "Email them"})]), Turn("Done."))
    run = run_agent(reviewer, "support")
    assert run.requests.get(hitl_type="ask_user").data == {
        "message": "Which region?",
        "options": ["eu", "us"],
    }
    decide(reviewer, run.requests.get(hitl_type="permission"), "approve")
    decide(reviewer, run.requests.get(hitl_type="ask_user"), "respond", value="eu")
    assert (fresh(run).state, refunds) == ("suspended", [])
    cancel(run.requests.get(hitl_type="confirm"), by=reviewer.caller)
    work()
    assert tool_messages(run) == [
        "Refunded 480.0.",
        "The reviewer answered: eu",
        "The request was cancelled. Do not take that as approval.",
    ]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (
            ("refund", {"order_id": "A-1", "amount": "lots"}),
            "arguments.amount: Input should be a valid number",
        ),
        (("refund", {"order_id": "A-1"}), "arguments.amount: Field required"),
        (("refund", {"order_id": "A-1", "amount": 1, "force": True}), "arguments.force"),
        (("refund", '{"order_id": "A-1", "amount": NaN}'), "NaN"),
        (("refund", {"order_id": "A-1", "amount": "inf"}), "finite"),
        (("refund", '{"order_id": "\\ud800", "amount": 1}'), "Invalid arguments"),
        (("refund", '{"order_id": '), "not valid JSON"),
        (("refund", "[1]"), "must be a JSON object"),
        (("ask_user", {"question": " "}), "arguments.question"),
        (("wire_money", {}), "The tools are: refund, look_up, ask_user, confirm"),
    ],
)
def test_a_bad_call_goes_back_to_the_model_alone(refunds, model, reviewer, call, words):
    model.play(Turn(calls=[call]), Turn("Sorry."))
    run = run_agent(reviewer, "support")
    assert (run.state, run.requests.count(), refunds) == ("completed", 0, [])
    assert words in tool_messages(run)[0]
    assert blocks_of(run, "tool_use")[0]["status"] == "failed"


def test_a_follow_up_has_the_history_of_its_session(refunds, model, reviewer):
    model.play(Turn(calls=[LOOK_UP]), Turn("It was 480."), Turn("You are welcome."))
    first = run_agent(reviewer, "support", "How much?")
    second = run_agent(reviewer, "support", "Thanks.", session_id=first.session_id)
    given = model.requests[-1]["messages"]
    assert [each["role"] for each in given] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert (second.output, second.model_calls.get().messages_given()) == ("You are welcome.", given)


def test_an_agent_can_do_without_the_built_in_tools(host, model, reviewer):
    host(Agent(name="quiet", ask_user=False, confirm=False))
    assert run_agent(reviewer, "quiet").state == "completed"
    assert not model.requests[0].get("tools")
