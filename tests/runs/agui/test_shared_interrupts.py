"""One LangGraph interrupt over several calls: what the rules say of it, and how far its decision holds."""

import json

import pytest

from tests.support.remote_agents import DONE, FINISHED, STARTED, add_rule, call, sse

TURN = [*call("c1", "delete", '{"table": "scratch"}'), *call("c2", "delete", '{"table": "customers"}')]
CUSTOMERS = [{"path": "table", "op": "eq", "value": "customers"}]
SCRATCH = [{"path": "table", "op": "eq", "value": "scratch"}]


def asks(value, *events):
    announced = {
        "type": "CUSTOM",
        "name": "on_interrupt",
        "value": json.dumps(value),
        "rawEvent": {"id": "i"},
    }
    return sse(STARTED, *events, announced, FINISHED)


def about(table):
    return {"tool": "delete", "args": {"table": table}}


def sent(server):
    return [post["resume"][0]["payload"] for post in server.posts[1:]]


def test_the_page_shows_every_call_and_takes_no_edit(admin, play, remote):
    play(asks(about("scratch"), *TURN))
    [request] = remote.pending
    page = admin.pages.get(request.get_absolute_url()).content.decode()
    assert all(words in page for words in ("scratch", "customers", "holds for all of them"))
    remote.answer(request, "approve", status=422, arguments={"table": "other"})
    remote.answer(request, "approve", status=422, scope="always")


def test_an_allow_rule_must_cover_every_call(admin, play, remote, server):
    add_rule(admin, "delete", effect="allow", when=SCRATCH)
    assert play(asks(about("scratch"), *TURN)).state == "suspended"
    remote.act("abort")
    add_rule(admin, "delete", effect="allow", when=CUSTOMERS)
    server.posts.clear()
    server.replies = [asks(about("scratch"), *TURN), asks(about("customers")), DONE]
    assert (remote.start().state, sent(server)) == ("completed", [{"approved": True}] * 2)


def test_a_siblings_quorum_holds(admin, reviewer, teammate, play, remote, server):
    add_rule(admin, "delete", effect="ask", when=CUSTOMERS, approvals=2)
    play(asks("Delete scratch?", *TURN), DONE)
    [request] = remote.pending
    assert request.decisions == ["approve", "deny"]  # A reply, which one person gives, would read as a yes.
    assert (remote.decide("approve").state, sent(server)) == ("suspended", [])


def test_a_form_cannot_let_a_denied_sibling_through(admin, play, server):
    add_rule(admin, "delete", effect="deny", when=CUSTOMERS)
    play(asks({"responseSchema": {"type": "integer"}}, *TURN), DONE)
    assert sent(server) == [False]


@pytest.mark.parametrize(
    ("then", "holds"),
    [
        (asks("Delete customers?"), True),
        (asks("This drops 5,000 rows. Go on?"), False),
        (asks("Delete customers?", *call("c3", "delete", '{"table": "orders"}')), False),
    ],
    ids=["the same question", "another question", "another call"],
)
def test_an_approval_answers_only_the_same_question_about_the_same_calls(then, holds, play, remote):
    play(asks("Delete scratch?", *TURN), then, DONE)
    assert remote.decide("approve").state == ("completed" if holds else "suspended")


@pytest.mark.parametrize("decision", ["approve", "deny"])
def test_a_decision_is_sent_at_most_once_for_each_call(decision, play, remote, server):
    play(asks(about("scratch"), *TURN), asks(about("scratch")))
    assert (remote.decide(decision).state, len(sent(server)), len(remote.pending)) == ("suspended", 2, 1)


def test_a_deny_rule_made_since_the_approval_stops_the_rest(admin, play, remote, server):
    play(asks(about("scratch"), *TURN), asks(about("customers")), DONE)
    add_rule(admin, "delete", effect="deny", when=CUSTOMERS)
    remote.decide("approve")
    assert sent(server) == [{"approved": True}, False]


def test_a_subgraphs_calls_cannot_be_approved_if_their_arguments_never_came(admin, play, remote):
    add_rule(admin, "delete", effect="allow")
    start, _, end = call("c2", "delete")
    streamed = [each | {"parentMessageId": "m"} for each in (*TURN[:3], start, end)]
    snapshot = {"type": "MESSAGES_SNAPSHOT", "messages": [{"id": "u", "role": "user", "content": "A1"}]}
    play(asks(about("scratch"), *streamed, snapshot))
    [request] = remote.pending
    assert request.decisions == ["deny"] and "did not report the arguments" in request.data["warning"]
