"""Servers that misbehave, and resumes whose fate is unknown."""

import threading

import pytest
from django.utils import timezone

from runs.actions.leases import recover
from runs.agui import driver
from runs.agui.remote import exchange, transport
from runs.models import Invocation
from runs.worker import lease_renewal
from tests.support.processes import free_port, until
from tests.support.remote_agents import (
    ASKS,
    DONE,
    FINISHED,
    REFUNDS,
    STARTED,
    Playback,
    add_rule,
    approval,
    call,
    interrupted,
    result,
    sse,
    text,
)
from tests.support.runs import at_once, fresh, work


def endless_line(handler):
    handler.answer(b"data: ")
    while True:
        handler.wfile.write(b"x" * 2**20)


def stalls_after(*events):
    def reply(handler):
        handler.answer(sse(*events))
        handler.wait_for_hang_up()

    return reply


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (
            lambda h: h.answer(b"bad token made-up-secret", 401),
            "HTTP 401 Unauthorized. Check its headers. It said: bad token [hidden]",
        ),
        (lambda h: h.answer(b"", 404), "HTTP 404"),
        (lambda h: h.answer(b"", 500), "HTTP 500"),
        (lambda h: h.answer(b"", 307, Location=h.server.url), "Redirects are not followed"),
        (lambda h: h.answer(b"<html>Sign in", media="text/html"), "text/html in place of an event stream"),
        (lambda h: None, "connection to the agent broke"),
        (sse(STARTED) + b"data: {nope\n\n", "event 2 is malformed JSON"),
        (b'data: {"type": "STATE_SNAPSHOT", "snapshot": NaN}\n\n', "malformed JSON"),
        (endless_line, "longer than the limit of 16 MiB"),
        (sse(STARTED, *text("Half")[:2]), "ended without RUN_FINISHED"),
        (b"", "ended without RUN_FINISHED"),
        (sse(STARTED, {"type": "RUN_ERROR", "message": "Out of credit."}), "Out of credit."),
        (sse(STARTED, FINISHED, {"type": "RUN_ERROR", "message": "Too late."}), "Too late."),
        (sse(STARTED, FINISHED, STARTED), "ended without RUN_FINISHED"),
        (sse(STARTED, interrupted()), "outcome"),
        (sse(STARTED, interrupted(approval(), approval())), "two interrupts with one id"),
        (sse(STARTED, interrupted(*map(approval, map(str, range(201))))), "the limit is 200"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply_fails_the_run_with_its_cause(reply, cause, play, remote, server):
    run = play(reply, headers={"Authorization": "Bearer made-up-secret"})
    assert (run.state, len(server.posts), remote.pending) == ("failed", 1, [])
    assert cause in run.error
    assert all(block["status"] == "failed" for block in remote.blocks("text"))


def test_a_stalled_stream_fails_the_run_and_is_hung_up_on(play, server):
    assert "stalled" in play(stalls_after(STARTED), timeout=0.3).error
    assert server.hung_up.wait(60)


def test_a_stream_that_never_ends_fails_the_run(play, monkeypatch):
    monkeypatch.setattr(transport, "EXCHANGE_SECONDS", 0.3)
    assert "had not ended" in play(stalls_after(STARTED)).error


def test_a_stream_that_is_too_large_fails_the_run(play, monkeypatch):
    monkeypatch.setattr(transport, "STREAM_BYTES", 100)
    assert "passed the limit" in play(DONE).error


def test_a_stream_that_stays_open_after_its_finish_is_a_success(play, monkeypatch):
    monkeypatch.setattr(exchange, "LINGER_SECONDS", 0.1)
    assert play(stalls_after(STARTED, FINISHED)).state == "completed"


def test_a_wrong_url_fails_the_run_and_a_retry_uses_the_mended_one(remote, server, admin, monkeypatch):
    monkeypatch.setattr(driver, "START_DELAYS", (0.01,))
    address = f"127.0.0.1:{free_port()}"
    assert (
        f"Could not connect to the agent at {address}" in remote.register(f"http://{address}/").start().error
    )
    assert admin.api.put("/agents/remote", {"url": server.url}).status_code == 200
    assert remote.act("retry").state == "completed"


def test_a_resume_waits_for_a_server_that_is_restarting(play, remote, server, monkeypatch):
    play(ASKS)
    server.close()
    restarted, post = [], exchange.post

    def refused_once(*arguments):
        try:
            yield from post(*arguments)
        finally:
            restarted.append(restarted or Playback(server.server_port))

    monkeypatch.setattr(exchange, "post", refused_once)
    assert remote.decide("approve").state == "completed"
    restarted[0].close()
    assert [len(each["resume"]) for each in restarted[0].posts] == [1]


@pytest.mark.parametrize(
    "unclear", [lambda h: None, lambda h: h.answer(b"", 502), sse(STARTED)], ids=["dropped", "502", "cut"]
)
@pytest.mark.parametrize("word", ["approve", "deny", "expire"])
def test_an_unclear_resume_is_sent_again_only_on_a_persons_word(unclear, word, admin, play, remote, server):
    play(ASKS, unclear, REFUNDS)
    add_rule(admin, "*", effect="allow")
    assert (remote.decide("approve").state, len(server.posts)) == ("suspended", 2)
    assert remote.pending[0].data["action"] == "Send the answers to remote again"
    run = remote.decide(word)
    if word == "approve":
        assert (run.state, server.posts[2]["resume"]) == ("completed", server.posts[1]["resume"])
        assert server.posts[2]["runId"] != server.posts[1]["runId"]
    else:
        assert run.state == "failed" and "It was not sent again" in run.error
        assert (remote.act("retry").state, len(server.posts)) == ("suspended", 2)


def test_sending_an_approval_again_takes_the_quorum_that_it_took(
    admin, reviewer, teammate, play, remote, server
):
    add_rule(admin, effect="ask", approvals=2)
    play(ASKS, sse(STARTED), REFUNDS)
    for member, posts in [(reviewer, 1), (teammate, 2), (reviewer, 2), (teammate, 3)]:
        member.api.post(f"/requests/{remote.pending[0].hitl_id}/answer", {"decision": "approve"})
        remote.work()
        assert len(server.posts) == posts


def test_the_person_is_told_what_is_known_to_have_run(play, remote):
    play(
        sse(STARTED, *call("c1"), *call("c2"), interrupted(approval("c1"), approval("c2"))),
        sse(STARTED, result()),
    )
    for request in remote.pending:
        remote.answer(request, "approve")
    assert remote.pending[0].data["details"].count("refund has already run") == 1


def test_a_stream_that_stops_after_the_results_fails_and_a_retry_goes_on_from_them(play, remote, server):
    play(ASKS, sse(STARTED, result(), *text("Half")[:2]), DONE)
    assert "without RUN_FINISHED" in remote.decide("approve").error
    assert remote.act("retry").state == "completed"
    assert "resume" not in server.posts[2] and server.posts[2]["messages"][-1]["content"] == "refunded"
    assert [message["content"] for message in remote.messages] == ["A1", None, "refunded", "Done."]


def test_retrying_after_the_agents_own_error_asks_before_it_repeats_an_approval(play, remote, server):
    play(ASKS, sse(STARTED, {"type": "RUN_ERROR", "message": "Broke."}))
    assert remote.decide("approve").state == "failed"
    assert (remote.act("retry").state, len(server.posts)) == ("suspended", 2)


def test_a_resume_that_was_turned_away_fails_and_a_retry_sends_it(play, remote, server):
    play(ASKS, lambda h: h.answer(b"", 401), REFUNDS)
    assert "401" in remote.decide("approve").error
    assert remote.act("retry").state == "completed"
    assert server.posts[2]["resume"] == server.posts[1]["resume"]


def test_a_worker_that_takes_over_in_mid_resume_asks_first(admin, play, remote, server):
    frozen = threading.Event()

    def answers_too_late(handler):
        frozen.wait(60)
        handler.answer(REFUNDS)

    def lapse():
        until(lambda: len(server.posts) == 2)
        Invocation.objects.update(lease_until=timezone.now())
        recover(remote.run)
        frozen.set()

    play(ASKS, answers_too_late)
    admin.api.post(f"/requests/{remote.pending[0].hitl_id}/answer", {"decision": "approve"})
    assert at_once(work, lapse) == [None, None]
    assert (remote.work().state, len(server.posts)) == ("suspended", 2)
    assert "Sayso stopped" in remote.pending[0].data["details"]


def test_an_abort_hangs_up_on_the_agent(admin, remote, server):
    server.replies = [stalls_after(STARTED, *text("Working")[:2])]
    run = remote.register(server.url).queue()

    def abort():
        until(run.blocks.exists)
        admin.api.post(f"/invocations/{run.id}/abort")
        lease_renewal.check_leases()

    assert at_once(work, abort) == [None, None]
    assert server.hung_up.wait(60)
    assert (fresh(run).state, remote.blocks("text")[0]["status"]) == ("aborted", "aborted")


def test_headers_under_another_secret_key_fail_the_run(remote, server, settings):
    server.replies = [DONE]
    remote.register(server.url, headers={"X-Key": "made-up"})
    settings.SECRET_KEY = "another"
    assert "another secret key" in remote.start().error
    assert not server.posts
