"""Guarantee 5: deleting a run does not free its keys."""

import pytest
from django.core.management import call_command

from runs.models import HitlRequest, Invocation
from runs.models.keys import UsedKey
from sayso_client import AlreadyStarted, Cancelled, Denied, Expired, Pending, Refused, Sayso
from tests.support.agents import expire_now
from tests.support.people import Member


def prune(admin):
    call_command("prune", "--older-than", "0")


def delete_runs(admin):
    for run in Invocation.objects.all():
        admin.pages.post(f"/runs/{run.pk}/delete/")


def delete_sessions(admin):
    for run in Invocation.objects.all():
        admin.pages.post(f"/sessions/{run.session_id}/delete/")


@pytest.mark.parametrize("delete", [prune, delete_runs, delete_sessions])
def test_a_key_ends_the_same_way_after_its_run_is_deleted(
    delete, live_server, transactional_db, agent, admin
):
    paid = []

    def gated(member):
        @Sayso(live_server.url, member.token).gate(key=lambda order, **_: order, wait=False)
        def pay(order: str, amount: float) -> str:
            paid.append(order)
            if order == "broken":
                raise RuntimeError("card 4242 was refused")
            return "paid to card 4242"

        return pay

    def asked(order):
        with pytest.raises(Pending) as pending:
            pay(order, 20)
        return f"/requests/{pending.value.hitl_id}"

    pay = gated(agent)
    for order in ("paid", "broken"):
        admin.api.post(f"{asked(order)}/answer", {"decision": "approve"})
    pay("paid", 20)
    with pytest.raises(RuntimeError):
        pay("broken", 20)
    admin.api.post(f"{asked('denied')}/answer", {"decision": "deny", "reason": "Card 4242 is stolen."})
    admin.api.post(f"{asked('cancelled')}/cancel")
    expire_now(HitlRequest.objects.get(hitl_id=asked("expired").rpartition("/")[2]))
    admin.api.post("/rules", {"tool": "pay", "effect": "allow"})

    delete(admin)
    assert not Invocation.objects.exists() and "4242 " not in str(list(UsedKey.objects.values()))
    for order, outcome in {"paid": "succeeded", "broken": "failed"}.items():
        with pytest.raises(AlreadyStarted) as started:
            gated(Member("bot", "agent"))(order, 20)
        assert (started.value.outcome, started.value.result) == (outcome, None)
    for order, kind in {"denied": Denied, "cancelled": Cancelled, "expired": Expired}.items():
        with pytest.raises(Denied, match="has since been deleted") as refused:
            pay(order, 20)
        assert type(refused.value) is kind
    with pytest.raises(Refused, match="409 hitl_id_taken"):
        pay("paid", 21)
    with pytest.raises(Refused, match="404"):
        gated(Member("rival", "agent"))("paid", 20)
    assert paid == ["paid", "broken"] and not Invocation.objects.exists()


def test_a_call_that_never_reported_stays_unknown(agent, admin):
    body = {"hitl_type": "permission", "hitl_id": "key", "tool_name": "pay", "arguments": {"a": 1.0, "b": 2}}
    run_id = agent.api.post("/requests", body).json()["invocation_id"]
    admin.api.post("/requests/key/answer", {"decision": "approve"})
    agent.api.post("/requests/key/start")
    admin.api.post(f"/invocations/{run_id}/abort")
    prune(admin)
    again = agent.api.post("/requests", body | {"arguments": {"b": 2, "a": 1}})
    assert (again.status_code, again.json()["call"]["outcome"]) == (200, "unknown")
    assert agent.api.post("/requests/key/start").status_code == 404
