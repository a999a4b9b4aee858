"""What the loop makes of replies that stray. The providers' own tests cover the wire."""

from tests.support import wire
from tests.support.agents import blocks_of, run_agent, tool_messages
from tests.support.model import Turn


def test_a_broken_stream_is_marked_and_the_step_taken_again(refunds, model, reviewer):
    broken = wire.Events(wire.delta(content="Half a"), wire.call("refund", '{"ord', index=0, id="a"))
    model.script = wire.in_order(broken, Turn("Whole."))
    run = run_agent(reviewer, "support")
    assert [(each["content"], each["status"]) for each in blocks_of(run, "text")] == [
        ("Half a", "failed"),
        ("Whole.", "success"),
    ]
    assert blocks_of(run, "tool_use")[0]["status"] == "failed"
    assert (run.output, run.messages.count(), run.requests.count()) == ("Whole.", 2, 0)


def test_a_call_cut_at_the_length_limit_does_not_run(refunds, model, reviewer):
    cut = wire.Events(wire.call("refund", "", index=0, id="a"), wire.finish("length"))
    model.script = wire.in_order(cut, Turn("Sorry."))
    run = run_agent(reviewer, "support")
    assert "cut off" in tool_messages(run)[0]
    assert (run.state, run.requests.count()) == ("completed", 0)


def test_a_refusal_is_shown_as_one(refunds, model, reviewer):
    model.script = wire.in_order(wire.Events(wire.delta(refusal="I cannot."), wire.finish()))
    run = run_agent(reviewer, "support")
    assert (run.output, blocks_of(run, "error")[0]["code"]) == ("I cannot.", "refusal")


def test_a_filtered_reply_fails_the_run(refunds, model, reviewer):
    model.script = wire.in_order(wire.Events(wire.delta(content="Well"), wire.finish("content_filter")))
    run = run_agent(reviewer, "support")
    assert (run.state, blocks_of(run, "error")[0]["code"]) == ("failed", "content_filter")
    assert not run.messages.filter(role="assistant").exists()


def test_a_missing_key_fails_the_run_with_its_fix(refunds, reviewer, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    monkeypatch.delenv("OPENAI_BASE_URL")
    run = run_agent(reviewer, "support")
    assert run.state == "failed" and "OPENAI_API_KEY is not set" in run.error
