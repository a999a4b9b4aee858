"""Running evals inside the test's process."""

import re

from reviews.evals.runner import Runner, claim
from reviews.models.evals import Eval, EvalState
from tests.support.labels import refund_run, request_for, rule_on
from tests.support.model import Turn


def finish_evals():
    """Do what a worker would, on this thread."""
    for evaluation in Eval.objects.filter(state=EvalState.RUNNING):
        Runner(claim(evaluation), "").run()


def start_eval(admin, **settings):
    response = admin.api.post("/evals", {"model": "candidate"} | settings)
    assert response.status_code == 201, response.content
    return response.json()


def run_eval(admin, **settings):
    started = start_eval(admin, **settings)
    finish_evals()
    return admin.api.get(f"/evals/{started['id']}").json()


def counts(evaluation):
    """Those that are not zero."""
    return {name: count for name, count in evaluation["counts"].items() if count and name != "cases"}


def refund(amount, order="A-1"):
    return ("refund", {"order_id": order, "amount": amount})


def decided_refund(agent, reviewer, decision, order="A-1", **answer):
    """A run whose refund of 480, in message 3, a reviewer decided."""
    run = refund_run(agent, order)
    rule_on(request_for(run, 3), reviewer, decision, **answer)
    return run


def three_decisions(agent, reviewer):
    """A-1 was denied, A-2 edited to 130, and A-3 approved."""
    return [
        decided_refund(agent, reviewer, "deny", "A-1", reason="Only the lamp broke."),
        decided_refund(agent, reviewer, "approve", "A-2", arguments={"order_id": "A-2", "amount": 130}),
        decided_refund(agent, reviewer, "approve", "A-3"),
    ]


def order_in(request):
    return re.search(r"A-\d+", str(request["messages"]))[0]


def refunding(amount):
    """A script that refunds `amount` on the order that it is asked about."""
    return lambda request: Turn("Refunding.", [refund(amount, order_in(request))])
