"""A scripted screening model, and its work done on the test's thread."""

import json

from reviews.screening.work import BACKTESTS, NEW_REQUESTS
from tests.support.model import Turn
from tests.support.runs import ask, external_run, fresh

POLICY = "Refunds under 100 are safe."


def verdict(said, reason="It fits the policy.", **fields):
    return Turn(json.dumps({"reason": reason, "verdict": said}), **fields)


def document_in(request):
    return json.loads(request["messages"][-1]["content"])


def by_amount(request):
    return verdict("safe" if document_in(request)["call"]["arguments"]["amount"] < 100 else "unsafe")


def turn_on(admin, **fields):
    reply = admin.api.put("/screening", {"model": "judge", "policy": POLICY} | fields)
    assert reply.status_code == 200, reply.text
    return reply.json()


def screen():
    NEW_REQUESTS.work()
    BACKTESTS.work()


def ask_refund(agent, amount=40, **fields):
    """In a session of its own."""
    return ask(external_run(agent), arguments={"order_id": "A-1042", "amount": amount}, **fields)


def screened(hitl_request):
    screen()
    return fresh(hitl_request)
