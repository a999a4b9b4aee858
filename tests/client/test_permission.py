import asyncio
import uuid

import pytest

from runs.models import HitlRequest, Invocation, Session
from sayso_client import AlreadyStarted, Denied
from tests.support.inbox_by_api import data_of


def test_an_edit_is_what_runs_and_its_result_is_reported(sayso, desk, background):
    def work():
        with sayso.run("billing") as run, run.permission("refund", {"amount": 480}, call_id="c1") as call:
            call.result(f"Refunded {call.arguments['amount']}.")
        return call.explain("Done.")

    told = background(work)
    request = desk.answer("approve", arguments={"amount": 48})
    assert "changed amount from 480 to 48" in told.result(60)
    assert (request["tool_call_id"], desk.reread(request)["call"]["output"]) == ("c1", "Refunded 48.")


def test_a_denial_raises_and_a_failure_is_reported(sayso, desk, background):
    async def work(run):
        with pytest.raises(Denied, match="Not ours"):
            async with run.permission("refund", {"amount": 1}):
                pytest.fail("A denied call ran.")
        with pytest.raises(OSError, match="Down"):
            async with run.permission("refund", {"amount": 2}, key="A-2"):
                raise OSError("Down")
        with pytest.raises(AlreadyStarted):
            await run.permission("refund", {"amount": 2}, key="A-2").astart()

    def agent():
        with sayso.run("billing") as run:
            asyncio.run(work(run))

    done = background(agent)
    desk.answer("deny", reason="Not ours")
    request = desk.answer("approve")
    done.result(60)
    assert desk.reread(request)["call"]["outcome"] == "failed"
    assert [each["status"] for each in data_of(desk.run(), "tool_use")] == ["denied", "failed", "skipped"]


def test_only_a_rule_stops_an_ungated_call(sayso, desk, admin):
    admin.api.post("/rules", {"effect": "deny", "tool": "wipe", "reason": "Never."})
    with sayso.run("billing") as run:
        schema = {"properties": {"id": {"type": "integer"}}}
        with run.permission("look_up", {"id": "7"}, gated=False, schema=schema) as call:
            call.result("Found.")
        with pytest.raises(Denied, match="Never"):
            run.permission("wipe", gated=False).start()
    assert (call.decision, call.explain("Found.")) == (None, "Found.")
    assert [each.tool_name for each in HitlRequest.objects.all()] == ["wipe"]
    assert [each["status"] for each in data_of(desk.run(), "tool_use")] == ["success", "denied"]


@pytest.mark.parametrize("name", ["thread-42", str(uuid.UUID(int=42))])
def test_a_session_name_belongs_to_the_tokens_name(sayso, admin, name):
    with sayso.run("billing", session_id=name) as first:
        pass
    with sayso.run("billing", session_id=name) as second:
        pass
    assert first.session_id == second.session_id == str(Session.objects.get(key=name).id)
    other = admin.api.post("/invocations", {"agent": "billing", "external": True, "session_id": name})
    assert other.json()["session_id"] != first.session_id


@pytest.mark.django_db
def test_requests_share_the_open_run_of_their_named_session(agent):
    body = {"hitl_type": "permission", "tool_name": "refund", "session_id": "thread-42"}
    assert agent.api.post("/requests", body | {"gated": False}).status_code == 204
    assert not Invocation.objects.exists()
    first, second = (agent.api.post("/requests", body).json() for _ in range(2))
    run = Invocation.objects.get(session__key="thread-42")
    assert first["invocation_id"] == second["invocation_id"] == str(run.id)
    assert first["session_id"] == str(run.session_id)
    assert agent.api.post("/requests", body | {"agent": "other"}).json()["error"]["code"] == "session_busy"
    elsewhere = body | {"invocation_id": str(run.id), "session_id": "thread-43"}
    assert agent.api.post("/requests", elsewhere).status_code == 422
