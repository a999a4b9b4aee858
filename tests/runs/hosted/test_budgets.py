from types import SimpleNamespace

import pytest

from runs.agent import Agent, Budget, tool
from tests.support.agents import decide, expire_now, pending, run_agent
from tests.support.model import Turn
from tests.support.runs import fresh


@pytest.fixture
def endless(host, model, reviewer):
    def run(budget, ping=lambda: None, **options):
        host(Agent(name="busy", tools=[tool(ping, name="ping", **options)], budget=budget))
        model.play(Turn(calls=[("ping", {})]))
        return run_agent(reviewer, "busy")

    return run


@pytest.fixture
def clock(monkeypatch):
    now = SimpleNamespace(seconds=0)
    monkeypatch.setattr("runs.hosted.run_context.time", SimpleNamespace(monotonic=lambda: now.seconds))
    return now


def test_at_its_limit_a_run_asks_and_gets_as_much_again(endless, reviewer):
    run = endless(Budget(steps=2))
    assert (run.state, run.steps) == ("suspended", 2)
    assert pending(run).data["action"] == "Let busy go on past its budget of 2 steps"
    decide(reviewer, pending(run), "approve")
    assert (fresh(run).state, fresh(run).steps) == ("suspended", 4)
    decide(reviewer, pending(run), "deny")
    assert (fresh(run).state, fresh(run).steps) == ("aborted", 4)
    assert fresh(run).error == "Stopped at its budget of 4 steps: going on was denied by reviewer."


def test_silence_does_not_raise_a_budget(endless):
    run = endless(Budget(tokens=1))
    assert "1 tokens" in pending(run).data["action"]
    expire_now(pending(run))
    assert (fresh(run).state, fresh(run).steps) == ("aborted", 1)


def test_cost_adds_up(endless, monkeypatch):
    monkeypatch.setattr("runs.hosted.providers.asking.list_price", lambda *_: 0.25)
    run = endless(Budget(cost=0.6))
    assert (run.steps, run.usage["cost"]) == (3, 0.75) and "$0.6" in pending(run).data["action"]


def test_working_time_counts_and_waiting_does_not(endless, reviewer, clock):
    def ping():
        clock.seconds += 40

    run = endless(Budget(seconds=60), ping, requires_permission=True)
    for worked in (40, 80):
        assert pending(run).hitl_type == "permission"
        clock.seconds += 86_400
        decide(reviewer, pending(run), "approve")
        assert fresh(run).worked_seconds == worked
    assert "60 s of work" in pending(run).data["action"]


def test_a_budget_is_checked_where_it_is_declared():
    with pytest.raises(ValueError, match="steps must be a number above 0"):
        Budget(steps=0)
