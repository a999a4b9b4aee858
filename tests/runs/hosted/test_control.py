import io
import threading

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from runs.actions import control
from runs.agent import Agent, ToolContext, tool
from runs.models import Invocation
from runs.protocol.errors import Conflict, Invalid
from runs.starting import start_agent
from tests.support import wire
from tests.support.agents import blocks_of, decide, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.runs import fresh, work

REFUND = ("refund", {"order_id": "A-1042", "amount": 480})


def during_first_reply(model, act):
    """Call `act(run)` while the model has the first request."""
    script = model.script

    def interrupted(request):
        if len(model.requests) == 1:
            act(Invocation.objects.get())
            connection.close()
        return script(request)

    model.script = interrupted


def test_guidance_to_a_waiting_run_follows_the_results_in_order(refunds, model, reviewer):
    model.play(Turn(calls=[REFUND]), Turn("Done."))
    run = run_agent(reviewer, "support")
    for text in ("Be brief.", "Sign as Support."):
        control.steer(run, text, by=reviewer.caller)
    assert [block["status"] for block in blocks_of(run, "guidance")] == ["queued", "queued"]
    decide(reviewer, run.requests.get(), "approve")
    assert [each["content"] for each in model.requests[-1]["messages"][-3:]] == [
        "Refunded 480.0.",
        "Human guidance: Be brief.",
        "Human guidance: Sign as Support.",
    ]
    assert [(block["status"], block["step"]) for block in blocks_of(run, "guidance")] == [
        ("delivered", 2)
    ] * 2


def test_guidance_during_the_last_turn_earns_another(refunds, model, reviewer):
    model.play(Turn("Goodbye."), Turn("Au revoir."))
    during_first_reply(model, lambda run: control.steer(run, "In French.", by=reviewer.caller))
    run = run_agent(reviewer, "support")
    assert (run.state, run.output) == ("completed", "Au revoir.")
    with pytest.raises(Conflict):
        control.steer(run, "Too late.", by=reviewer.caller)


def test_a_pause_holds_at_the_next_boundary(refunds, model, reviewer):
    model.play(Turn(calls=[("look_up", {"order_id": "A-1"})]), Turn("Done."))
    during_first_reply(model, lambda run: control.pause(run, by=reviewer.caller))
    run = run_agent(reviewer, "support")
    assert (run.state, run.tool_calls.get().starts) == ("paused", 0)
    control.steer(run, "Carry on.", by=reviewer.caller)
    control.resume(run, by=reviewer.caller)
    work()
    assert (fresh(run).state, run.tool_calls.get().starts) == ("completed", 1)
    assert model.requests[-1]["messages"][-1]["content"] == "Human guidance: Carry on."


def test_an_approval_waits_out_a_pause(refunds, model, reviewer):
    model.play(Turn(calls=[REFUND]), Turn("Done."))
    run = run_agent(reviewer, "support")
    control.pause(run, by=reviewer.caller)
    decide(reviewer, run.requests.get(), "approve")
    assert (fresh(run).state, refunds) == ("paused", [])
    control.resume(run, by=reviewer.caller)
    work()
    assert refunds == [("A-1042", 480)]


def test_abort_stops_a_stream_and_keeps_its_text(refunds, model, reviewer, worker):
    model.play(Turn("word " * 100_000, pause=0.02))
    run = start_agent("support", by=reviewer.caller, input="Talk.")
    working = worker()
    until(lambda: any(block["content"] for block in blocks_of(run, "text")))
    control.abort(run, by=reviewer.caller)
    working.result(60)
    (block,) = blocks_of(run, "text")
    assert (fresh(run).state, block["status"], block["content"][:4]) == ("aborted", "aborted", "word")
    assert run.model_calls.get().error == "The run was aborted."


def test_abort_cancels_what_waits_and_leaves_a_whole_history(refunds, model, reviewer):
    model.play(Turn(calls=[REFUND, REFUND, ("look_up", {"order_id": "A-1"})]), Turn("Hello again."))
    run = run_agent(reviewer, "support")
    decide(reviewer, run.requests.first(), "approve")
    control.steer(run, "Hurry.", by=reviewer.caller)
    control.abort(run, by=reviewer.caller)
    assert [request.status for request in run.requests.all()] == ["cancelled", "cancelled"]
    assert [block["status"] for block in blocks_of(run, "tool_use")] == ["aborted", "aborted", "success"]
    assert blocks_of(run, "guidance")[0]["status"] == "undelivered"

    assert run_agent(reviewer, "support", "Hello?", session_id=run.session_id).state == "completed"
    _, _, turn, *results, follow_up = model.requests[-1]["messages"]
    assert [each["tool_call_id"] for each in results] == [call["id"] for call in turn["tool_calls"]]
    assert results[0]["content"] == "The run was aborted before this ran."
    assert (follow_up["content"], refunds) == ("Hello?", [])


def test_a_tool_sees_an_abort_and_its_result_is_kept(host, model, reviewer, worker):
    began = threading.Event()

    @tool
    def crawl(ctx: ToolContext) -> str:
        began.set()
        until(lambda: ctx.aborted)
        return "Stopped after 3 pages."

    host(Agent(name="crawler", tools=[crawl]))
    model.play(Turn(calls=[("crawl", {})]))
    run = start_agent("crawler", by=reviewer.caller, input="Go.")
    working = worker()
    assert began.wait(60)
    control.abort(run, by=reviewer.caller)
    working.result(60)
    assert until(lambda: run.tool_calls.get().late_result) == "Stopped after 3 pages."
    assert blocks_of(run, "tool_use")[0]["status"] == "aborted"
    assert "may have taken effect" in tool_messages(run)[0]


def test_a_failed_run_is_retried_from_its_last_good_step(refunds, model, reviewer):
    model.script = wire.in_order(Turn(calls=[REFUND]), wire.Status(401, "Bad key"), Turn("Done."))
    run = run_agent(reviewer, "support")
    decide(reviewer, run.requests.get(), "approve")
    assert fresh(run).state == "failed" and "OPENAI_API_KEY" in fresh(run).error
    control.retry(run, by=reviewer.caller)
    work()
    assert (fresh(run).state, fresh(run).error, len(refunds)) == ("completed", None, 1)


def test_sayso_steer_takes_an_argument_or_lines(refunds, model, reviewer, monkeypatch):
    model.play(Turn(calls=[REFUND]))
    run = run_agent(reviewer, "support")
    call_command("steer", str(run.id), "First.")
    monkeypatch.setattr("sys.stdin", io.StringIO("ERROR: disk full\n\nsupport: Third.\n*: Fourth.\n"))
    call_command("steer", str(run.id))
    texts = [guidance.text for guidance in run.guidance.order_by("pk")]
    assert texts == ["First.", "ERROR: disk full", "Third.", "Fourth."]
    with pytest.raises(Invalid, match="blank"):
        call_command("steer", str(run.id), "  ")
    with pytest.raises(CommandError, match="There is no run"):
        call_command("steer", "nonsense", "Hello.")
