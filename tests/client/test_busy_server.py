"""The client beside a busy server, and while it waits."""

import threading
import time

import httpx
import pytest

from runs.models import HitlRequest, Invocation
from runs.models.blocks import with_data
from sayso_client import Sayso, connection, reporter
from tests.support.processes import until
from tests.support.runs import ask, external_run, fresh


@pytest.fixture
def intercept(monkeypatch):
    """`intercept(function)` shows it each call. If it returns a response, the server never gets the call."""
    request = httpx.Client.request

    def install(function):
        monkeypatch.setattr(
            httpx.Client, "request", lambda http, **call: function(call) or request(http, **call)
        )

    return install


def test_a_busy_server_slows_the_agent_down_and_loses_nothing(
    live_server, sayso, agent, intercept, monkeypatch
):
    monkeypatch.setattr(reporter, "BUFFER_BYTES", 500)
    attempts, pauses, pause = {}, [], connection.Busy.pause.fget
    monkeypatch.setattr(connection.Busy, "pause", property(lambda busy: pauses.append(pause(busy)) or 0.01))

    def refuse_twice(call):
        key = call["headers"].get("Idempotency-Key")
        attempts[key] = attempts.get(key, 0) + 1
        return httpx.Response(429, headers={"Retry-After": "7"}) if attempts[key] <= 2 else None

    intercept(refuse_twice)
    monkeypatch.setattr(reporter, "STALL_SECONDS", 600)
    with Sayso(live_server.url, agent.token, retry_for=0).run("billing") as run, run.text() as text:
        assert run.id
        for number in range(30):
            text.write(f"{number} ")
    stored = Invocation.objects.get()
    assert stored.state == "completed"
    assert [block.data["content"] for block in with_data(stored.blocks.all())] == [
        "".join(f"{number} " for number in range(30))
    ]
    assert 7 <= min(pauses) < max(pauses) <= 10.5


def test_a_gate_outlasts_a_busy_server(live_server, transactional_db, agent, admin, intercept):
    admin.api.post("/rules", {"tool": "refund", "effect": "allow"})
    refusals = [httpx.Response(429, headers={"Retry-After": "0"}) for _ in range(3)]
    intercept(lambda call: refusals.pop() if refusals else None)

    @Sayso(live_server.url, agent.token, retry_for=0.01).gate
    def refund() -> str:
        return "refunded"

    assert (refund(), refusals) == ("refunded", [])


def test_no_heartbeat_is_sent_during_a_poll(sayso, reviewer, background, intercept, monkeypatch):
    monkeypatch.setattr(reporter, "HEARTBEAT_SECONDS", 0.01)
    calls, may_leave = [], threading.Event()

    def note(call):
        calls.append("poll" if "wait=" in call["url"] else call.get("content"))
        time.sleep(0.02)

    def work():
        with sayso.run("billing") as run:
            run.confirm("Refund?")
            may_leave.wait(120)

    intercept(note)
    heartbeat, working = '{"events":[]}', background(work)
    until(lambda: calls.count("poll") >= 8)
    assert calls[calls.index("poll") :].count(heartbeat) <= 1  # One may have been under way.
    calls.clear()
    reviewer.api.post(f"/requests/{HitlRequest.objects.get().hitl_id}/answer", {"decision": "approve"})
    until(lambda: heartbeat in calls)
    may_leave.set()
    working.result()


def test_a_waiting_run_s_heartbeat_writes_nothing(agent):
    run = fresh(ask(external_run(agent)).invocation)
    assert agent.api.post(f"/invocations/{run.id}/events", {"events": []}).json() == {"seq": run.seq}
    assert fresh(run).active_at == run.active_at
