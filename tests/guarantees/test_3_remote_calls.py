"""A stand-in for LangGraph's `ToolNode`, which hands an answer to whichever call asks first."""

import json
from itertools import permutations

import pytest

from tests.support.remote_agents import FINISHED, STARTED, Playback, Remote, add_rule, call, sse

TABLES = ("scratch", "customers", "orders")


def tool_node(server, order, deleted):
    """Runs the calls in another order each time, and gives the nth to ask the nth answer so far."""

    def reply(handler):
        answers = [post["resume"][0]["payload"] for post in server.posts[1:]]
        racing = [*order[len(answers) :], *order[: len(answers)]]
        deleted.update(table for table, answer in zip(racing, answers, strict=False) if answer)
        turn = [event for table in TABLES for event in call(table, "delete", json.dumps({"table": table}))]
        asks = [
            {"type": "CUSTOM", "name": "on_interrupt", "value": f"Delete {table}?", "rawEvent": {"id": "i"}}
            for table in racing[len(answers) :]
        ]
        handler.answer(sse(STARTED, *([] if answers else turn), *asks[:1], FINISHED))

    return reply


@pytest.mark.parametrize("decision", ["approve", "deny", "a rule denies one"])
def test_only_calls_that_were_shown_and_approved_run_whichever_asks_first(decision, transactional_db, admin):
    server = Playback()
    remote = Remote(admin).register(server.url)
    if decision == "a rule denies one":
        add_rule(admin, "delete", effect="deny", when=[{"path": "table", "op": "eq", "value": "customers"}])
    try:
        for order in permutations(TABLES):
            deleted = set()
            server.posts.clear()
            server.replies = [tool_node(server, order, deleted)]
            if remote.start().state == "suspended":
                remote.decide(decision)
            request = remote.run.requests.get()
            shown = {each["arguments"]["table"] for each in request.data["calls"]}
            assert (remote.run.state, shown) == ("completed", set(TABLES))
            assert deleted == (shown if decision == "approve" else set())
    finally:
        server.close()
