"""One error loses nothing, and blocks nothing else."""

import threading
from datetime import timedelta
from unittest.mock import patch

import pytest
from django.db import OperationalError, connection, transaction
from django.utils import timezone
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from runs.actions import due_rows
from runs.actions.control import steer
from runs.actions.events import show
from runs.actions.leases import claim
from runs.actions.runs import start_run
from runs.models import Driver, HitlRequest, Invocation, State, Status
from runs.models.blocks import with_data
from runs.protocol import kinds
from runs.protocol.events import BlockEvent
from runs.worker import event_buffer, sweep
from runs.worker.event_buffer import EventBuffer
from tests.support.processes import until
from tests.support.runs import ask, external_run, fresh


def leased(member):
    return claim(start_run("support", Driver.HOSTED, by=member.caller).id)


def piece(text):
    return BlockEvent("talk", "delta", {"content": text}, kind="text")


def data_of(run, block_id):
    return next((block.data for block in with_data(run.blocks.filter(block_id=block_id))), {})


@pytest.fixture(autouse=True)
def no_earlier_failures():
    due_rows.failures_of.cache_clear()


def test_streamed_text_outlasts_a_database_error(transactional_db, admin, monkeypatch):
    errors, real_show = [OperationalError("gone")] * 2, show

    def fail_twice(*arguments):
        real_show(*arguments)
        if errors:
            raise errors.pop()

    monkeypatch.setattr(event_buffer, "show", fail_twice)
    lease = leased(admin)
    with EventBuffer(lease) as buffer:
        buffer.add(piece("Do NOT "))
        until(lambda: data_of(lease.invocation, "talk"))  # With no further event to prompt it.
        buffer.add(piece("refund."))
        with buffer.held():
            pass
    assert (errors, data_of(lease.invocation, "talk")) == ([], {"content": "Do NOT refund."})


FATES = (
    "commit",
    "rollback",
    "unacknowledged commit",
    "two writes, then rollback",
    "rollback, then guidance",
)


@settings(max_examples=30, database=None, suppress_health_check=list(HealthCheck))
@given(fates=st.lists(st.sampled_from(FATES), max_size=6))
def test_each_event_is_stored_once_and_in_order(transactional_db, admin, fates):
    lease, expected = leased(admin), ""
    buffer = EventBuffer(lease)
    with patch.object(threading.Thread, "start"):  # So that no thread flushes in between.
        buffer.add(piece(""))
    for number, fate in enumerate([*fates, "commit"]):
        buffer.add(piece(f"{number} "))
        expected += f"{number} "
        with buffer.held() as run:
            if fate.startswith("two writes"):
                buffer.add(piece("more "))
                buffer.write(run)
                expected += "more "
            if fate == "unacknowledged commit":
                connection.run_on_commit.clear()
            transaction.set_rollback("rollback" in fate)
        if fate.endswith("guidance"):
            steer(lease.invocation, "This takes the numbers of the lost events.", by=admin.caller)
    assert data_of(lease.invocation, "talk") == {"content": expected}


def test_a_merge_that_raises_is_named_and_its_run_can_be_aborted(transactional_db, agent, admin, monkeypatch):
    locked = []

    def count(data, op, change):
        locked.append(connection.in_atomic_block)
        return {"n": data.get("n", 0) + change["n"], "status": "running"}

    monkeypatch.setitem(kinds.merges, "counter", count)
    run = external_run(agent)

    def report(*changes):
        events = [{"block_id": "c", "kind": "counter", "op": "delta", "data": each} for each in changes]
        key = {"Idempotency-Key": str(changes)}
        return agent.api.post(f"/invocations/{run.id}/events", {"events": events}, headers=key)

    assert [report({"n": 2}).status_code, report({"n": 3}).status_code] == [200, 200]
    assert run.blocks.get().snapshot == {"n": 5, "status": "running"}
    refused = report({"n": 1}, {"m": 1})
    assert (refused.status_code, refused.json()["error"]["message"]) == (
        422,
        "events[1].data: the merge of the kind 'counter' failed: KeyError: 'n'",
    )
    assert admin.api.post(f"/invocations/{run.id}/abort").json()["state"] == "aborted"
    assert data_of(run, "c") == {"n": 5, "status": "aborted"}
    assert set(locked) == {False}


def test_failing_rows_hold_up_no_others_and_are_tried_again_later(agent, monkeypatch, caplog):
    monkeypatch.setattr(sweep, "BATCH", 2)
    monkeypatch.setattr(due_rows, "FIRST_DELAY_SECONDS", 3600)
    requests = [ask(external_run(agent)) for _ in range(3)]
    for age, request in zip((3, 2, 1), requests, strict=True):
        HitlRequest.objects.filter(pk=request.pk).update(expires_at=timezone.now() - timedelta(hours=age))
    broken, expire = {each.pk for each in requests[:2]}, sweep.expire
    monkeypatch.setattr(sweep, "expire", lambda request: 1 / (request.pk not in broken) and expire(request))
    for _ in range(3):
        sweep.expire_requests()
    assert [fresh(each).status for each in requests] == [Status.PENDING, Status.PENDING, Status.EXPIRED]
    assert caplog.text.count("ZeroDivisionError") == 2

    broken.clear()
    later = due_rows.time.monotonic() + 3601
    monkeypatch.setattr(due_rows, "time", type("Clock", (), {"monotonic": staticmethod(lambda: later)}))
    sweep.expire_requests()
    assert {fresh(each).status for each in requests} == {Status.EXPIRED}


def test_no_job_stops_at_a_run_that_cannot_be_read(transactional_db, agent, admin):
    long_ago = timezone.now() - timedelta(days=2)
    hosted = [leased(admin).invocation for _ in range(3)]
    external = [external_run(agent) for _ in range(3)]
    Invocation.objects.filter(driver=Driver.HOSTED).update(lease_until=long_ago)
    Invocation.objects.update(active_at=long_ago)
    with connection.cursor() as cursor:
        for run in (hosted[0], external[0]):
            key = Invocation._meta.pk.get_db_prep_value(run.pk, connection)
            cursor.execute("UPDATE runs_invocation SET vars = 'not JSON' WHERE id = %s", [key])
    sweep.sweep()
    assert [fresh(run).state for run in hosted[1:] + external[1:]] == [State.QUEUED] * 2 + [State.FAILED] * 2


def test_on_sqlite_a_write_outside_a_transaction_takes_the_write_lock(transactional_db, agent):
    run, held = external_run(agent), []

    def note_lock(execute, sql, *arguments):
        held.append((sql[:6], getattr(connection, "is_writing", False)))
        return execute(sql, *arguments)

    with connection.execute_wrapper(note_lock):
        Invocation.objects.filter(id=run.id).update(lease_until=timezone.now())
        fresh(run)
    assert held == [("UPDATE", connection.vendor == "sqlite"), ("SELECT", False)]
