import json

import pytest

from runs.actions import control
from runs.agent import Agent, tool
from runs.models import ModelCall
from tests.support import wire
from tests.support.agents import blocks_of, decide, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.runs import fresh

PAGES = 14


@pytest.fixture
def reading(host, model, reviewer):
    """A run that is denied a call, steered, and then reads more pages than its model can hold."""

    def start(declared, real=4000):
        read = tool(lambda page: f"page {page}: " + "lorem " * 300, name="read")
        burn = tool(lambda: None, name="burn", requires_permission=True)
        host(Agent(name="scholar", instructions="Study.", tools=[read, burn], context_tokens=declared))
        turns = [Turn(calls=[("burn", {})]), *(Turn(calls=[("read", {"page": n})]) for n in range(PAGES))]

        def script(request):
            if len(json.dumps(request["messages"])) // 4 > real:
                return wire.Status(400, f"This model's maximum context length is {real} tokens.")
            if not request.get("tools"):
                return Turn("Read some pages.")
            return turns.pop(0) if turns else Turn("Finished.")

        model.script = script
        run = run_agent(reviewer, "scholar", "Read the book.")
        control.steer(run, "Take notes.", by=reviewer.caller)
        decide(reviewer, run.requests.get(), "deny", reason="Never burn books.")
        return fresh(run)

    return start


@pytest.mark.parametrize("declared", [4000, 128_000], ids=["limit declared", "limit learnt from the server"])
def test_older_turns_are_summarised_and_what_matters_stays(reading, model, declared):
    run = reading(declared)
    assert (run.state, run.steps) == ("completed", PAGES + 2)
    assert run.model_calls.exclude(error="").exists() == (declared > 4000)
    system, task, burn, denial, guidance, summary, *recent = model.requests[-1]["messages"]
    assert (system["content"], task["content"]) == ("Study.", "Read the book.")
    assert burn["tool_calls"][0]["id"] == denial["tool_call_id"] and "Never burn books." in denial["content"]
    assert guidance["content"] == "Human guidance: Take notes."
    assert summary["content"].endswith("Read some pages.")
    assert [each["tool_calls"][0]["id"] for each in recent[::2]] == [
        each["tool_call_id"] for each in recent[1::2]
    ]
    assert recent[-1]["content"].startswith(f"page {PAGES - 1}:")
    assert blocks_of(run, "summary")[-1]["content"] == "Read some pages."


def test_stored_messages_stay_and_each_call_records_what_it_saw(reading, model, reviewer):
    run = reading(4000)
    assert [text.split(":")[0] for text in tool_messages(run)[1:]] == [f"page {n}" for n in range(PAGES)]
    assert run.usage["input_tokens"] == sum(call.input_tokens for call in run.model_calls.all())

    run_agent(reviewer, "scholar", "And now?", session_id=run.session_id)
    assert "page 0:" not in str(model.requests[-1]) and "Read some pages." in str(model.requests[-1])
    given = [call.messages_given() for call in ModelCall.objects.order_by("pk")]
    assert given == [request["messages"] for request in model.requests]


def test_what_cannot_be_shortened_fails_with_the_servers_words(host, model, reviewer):
    host(Agent(name="scholar", context_tokens=100))
    model.script = lambda request: wire.Status(400, "The context length is 100 tokens.")
    run = run_agent(reviewer, "scholar", "word " * 1000)
    assert (run.state, len(model.requests)) == ("failed", 1) and "context length" in run.error
