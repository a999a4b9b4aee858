"""A person who decides whether to repeat a call relies on its receipt, so a receipt never guesses."""

import threading

import pytest

from reviews.inbox.receipts import receipt_for
from runs.actions.control import abort
from runs.agent import Agent, tool
from tests.support import agents
from tests.support.agents import decide
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.runs import fresh


@pytest.fixture
def finish_late():
    event = threading.Event()
    yield event
    event.set()
    for thread in threading.enumerate():
        if thread.name == "tool-pay":
            thread.join()


@pytest.fixture
def timed_out(transactional_db, monkeypatch, model, reviewer, finish_late):
    """The permission for a call whose first start is still at work, and the question about it."""
    starts = []

    @tool(requires_permission=True, timeout=0.05)
    def pay() -> str:
        starts.append(None)
        if len(starts) > 1:
            return "Paid again."
        finish_late.wait()
        raise RuntimeError("declined")

    agents.host(monkeypatch, Agent(name="solo", tools=[pay]))
    model.play(Turn(calls=[("pay", {})]), Turn("Done."))
    run = agents.run_agent(reviewer, "solo")
    decide(reviewer, permission := run.requests.get(), "approve")
    pay.timeout = None
    return permission, run.requests.get(hitl_type="tool_outcome")


def receipt(request, member):
    call = member.api.get(f"/requests/{request.hitl_id}").json()["call"]
    return receipt_for(fresh(request), member.caller).text, call["outcome"]


UNKNOWN = ("Started; outcome unknown", "unknown")


def test_a_call_that_is_not_run_again_stays_unknown(timed_out, reviewer):
    permission, question = timed_out
    assert receipt(permission, reviewer) == UNKNOWN
    decide(reviewer, question, "deny")
    assert receipt(permission, reviewer) == UNKNOWN


def test_an_abort_does_not_say_that_the_call_failed(timed_out, reviewer):
    permission, _ = timed_out
    abort(permission.invocation, by=reviewer.caller)
    assert receipt(permission, reviewer) == UNKNOWN


def test_a_late_failure_stays_a_failure(timed_out, reviewer, finish_late):
    permission, question = timed_out
    finish_late.set()
    until(lambda: fresh(permission).finished_at)
    decide(reviewer, question, "deny")
    assert receipt(permission, reviewer) == ("Ran and failed", "failed")


def test_each_approval_has_the_result_of_its_own_start(timed_out, reviewer, finish_late):
    permission, question = timed_out
    decide(reviewer, question, "approve")
    assert (receipt(question, reviewer), fresh(question).result) == (("Ran", "succeeded"), "Paid again.")
    assert receipt(permission, reviewer) == UNKNOWN
    finish_late.set()
    until(lambda: fresh(permission).finished_at)
    assert receipt(permission, reviewer) == ("Ran and failed", "failed")
