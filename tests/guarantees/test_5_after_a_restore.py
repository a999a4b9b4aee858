"""Guarantee 5: whatever may have run after a backup is an unknown outcome once that backup is restored.

Each test's database stands for the backup, and `--pause-only` does to it what any restore does.
"""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.management import call_command

from reviews.models.notifications import Delivery, NotificationEvent
from reviews.notifications.targets import add_target
from runs.actions.control import pause, resume, retry
from runs.agent import Agent, ToolContext, tool
from runs.models import HitlRequest, Invocation
from runs.starting import start_agent
from sayso_client import Sayso
from tests.runs.agui.conftest import play, remote, server  # noqa: F401
from tests.support.agents import decide, host, pending, run_agent, tool_messages
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.remote_agents import ASKS, DONE, REFUNDS, add_rule
from tests.support.runs import external_run, fresh, work

pytestmark = pytest.mark.django_db(transaction=True)

PAY = {"hitl_type": "permission", "hitl_id": "pay-1", "tool_name": "pay", "arguments": {"amount": 5}}


def restore_and_resume(admin):
    call_command("restore", "--pause-only")
    for run in Invocation.objects.filter(state="paused", parent=None):
        resume(run, by=admin.caller)
    work()


def answer(member, request, decision="approve", **fields):
    body = {"decision": decision, "revision": fresh(request).revision, **fields}
    return member.api.post(f"/requests/{request.hitl_id}/answer", body)


def assert_is_unknown(request, admin):
    shown = admin.api.get(f"/requests/{request.hitl_id}").json()
    assert (shown["status"], shown["hitl_type"]) == ("pending", "tool_outcome")
    page = admin.pages.get(request.get_absolute_url()).text
    assert f"Did {request.tool_name} take effect?" in page
    assert "restored from a backup" in page and "restored from a backup" in str(shown)


@pytest.fixture
def ran(monkeypatch, model):
    effects = []

    @tool(requires_permission=True)
    def pay(amount: int) -> str:
        """Pay."""
        effects.append(amount)
        return "Paid."

    @tool
    def notify(context: ToolContext, ask_first: bool = False) -> str:
        """Send a message."""
        if ask_first and context.checkpoint is None:
            context.ask("To whom?", state={})
        effects.append("sent")
        return "Sent."

    @tool(idempotent=True)
    def look_up() -> str:
        """Read."""
        effects.append("read")
        return "Found."

    clerk = Agent(name="clerk", instructions="Clerk.", tools=[pay, notify, look_up])
    host(monkeypatch, clerk, Agent(name="boss", instructions="Boss.", sub_agents=[clerk]))
    model.play(Turn(calls=[("pay", {"amount": 5})]), Turn("Done."))
    return effects


@pytest.mark.parametrize("was_approved", [False, True])
@pytest.mark.parametrize("had_run", [False, True])
def test_a_hosted_call(ran, admin, was_approved, had_run):
    run = run_agent(admin, "clerk")
    request = pending(run)
    if was_approved:
        answer(admin, request, arguments={"amount": 3})
    restore_and_resume(admin)
    assert_is_unknown(request, admin)
    assert admin.api.post(f"/requests/{request.hitl_id}/answer", {"decision": "approve"}).status_code == 409
    work()
    assert ran == []

    answer(admin, request, **({"decision": "respond", "value": "It was paid."} if had_run else {}))
    work()
    assert fresh(run).state == "completed"
    assert ran == ([] if had_run else [3 if was_approved else 5])
    assert ("It was paid." if had_run else "Paid.") in tool_messages(run)[0]
    assert fresh(request).result == (None if had_run else "Paid.")


def test_calls_that_a_hosted_run_had_yet_to_make_pass_no_rule(ran, model, admin):
    add_rule(admin, "*", effect="allow")
    add_rule(admin, "pay", effect="deny", when=[{"path": "amount", "op": "gt", "value": 100}])
    calls = [("look_up", {}), ("notify", {}), ("pay", {"amount": 5}), ("pay", {"amount": 500})]

    def script(request):
        system, _, *rest = request["messages"]
        delegation = [("delegate", {"agent": "clerk", "task": "Pay."})]
        return Turn("Done.") if rest else Turn(calls=delegation if "Boss" in system["content"] else calls)

    model.script = script
    start_agent("boss", by=admin.caller, input="Go.")
    restore_and_resume(admin)
    asked = HitlRequest.objects.filter(status="pending")
    assert ran == ["read"] and sorted(each.tool_name for each in asked) == ["notify", "pay"]
    for request in asked:
        assert_is_unknown(request, admin)

    run_agent(admin, "clerk")  # A new run is in no doubt.
    assert sorted(map(str, ran)) == ["5", "read", "read", "sent"]


def test_a_tool_whose_question_was_answered(ran, model, admin):
    model.play(Turn(calls=[("notify", {"ask_first": True})]), Turn("Done."))
    run = run_agent(admin, "clerk")
    answer(admin, pending(run), "respond", value="Finance.")
    restore_and_resume(admin)
    assert_is_unknown(pending(run), admin)
    assert ran == []
    decide(admin, pending(run), "approve")
    assert (ran, fresh(run).state) == (["sent"], "completed")


def test_a_failed_run_that_may_have_been_retried(ran, model, admin):
    add_rule(admin, "pay", effect="allow")
    run = start_agent("clerk", by=admin.caller, input="Go.")
    Invocation.objects.update(state="failed")
    restore_and_resume(admin)
    retry(run, by=admin.caller)
    work()
    assert_is_unknown(pending(run), admin)
    assert ran == []


@pytest.mark.parametrize("was_approved", [False, True])
def test_an_outside_agents_call(agent, admin, was_approved):
    agent.api.post("/requests", PAY | {"expires_in": 60})
    request = HitlRequest.objects.get()
    if was_approved:
        answer(admin, request)
    restore_and_resume(admin)
    assert_is_unknown(request, admin)
    again = agent.api.post("/requests", PAY).json()
    assert (again["status"], again["expires_at"]) == ("pending", None)
    assert agent.api.post("/requests/pay-1/start").status_code == 409
    answer(admin, request)
    assert [agent.api.post("/requests/pay-1/start").status_code for _ in "12"] == [200, 409]


def test_a_client_that_held_an_approval_waits_for_the_new_answer(live_server, agent, admin):
    paid = []

    def approve_while_paused(decision):
        request = HitlRequest.objects.get()
        pause(request.invocation, by=admin.caller)
        answer(admin, request)

    @Sayso(live_server.url, agent.token).gate(on_pending=approve_while_paused)
    def pay(amount: int) -> None:
        paid.append(amount)

    with ThreadPoolExecutor(1) as pool:
        call = pool.submit(pay, 5)
        try:
            request = until(lambda: HitlRequest.objects.exclude(delivered_at=None).first())
            restore_and_resume(admin)
            assert paid == []
            answer(admin, request)
            call.result(60)
        finally:
            admin.api.post(f"/invocations/{Invocation.objects.get().id}/abort")
    assert paid == [5]


def test_a_quorum_keeps_its_votes_and_its_demands(agent, admin, reviewer, teammate):
    add_rule(admin, "pay", effect="ask", approvals=2)
    for hitl_id in ("half", "whole"):
        agent.api.post("/requests", PAY | {"hitl_id": hitl_id})
    half, whole = HitlRequest.objects.order_by("hitl_id")
    for member, request in [(reviewer, half), (reviewer, whole), (teammate, whole)]:
        answer(member, request)
    restore_and_resume(admin)
    assert answer(reviewer, half).json()["status"] == "pending"
    assert [answer(admin, each).json()["status"] for each in (half, whole)] == ["answered", "pending"]


@pytest.mark.parametrize("edits_since_the_backup", [0, 1, 2])
def test_a_tab_left_open_cannot_approve(agent, admin, edits_since_the_backup):
    agent.api.post("/requests", PAY)
    request = HitlRequest.objects.get()
    restore_and_resume(admin)
    assert answer(admin, request, revision=edits_since_the_backup).status_code == 409
    stale = {"do": "approve", "revision": edits_since_the_backup}
    for reply in (
        admin.pages.get(f"/inbox/{request.id}/status/", stale),
        admin.pages.post(f"/inbox/{request.id}/answer/", stale),
    ):
        assert "Sayso was restored from a backup" in reply.text and "edited this" not in reply.text
    assert fresh(request).is_pending


def test_targets_are_told_of_each_request_that_waits_again(agent, admin):
    for hitl_id in ("approved", "denied", "waiting"):
        agent.api.post("/requests", PAY | {"hitl_id": hitl_id})
    answer(admin, HitlRequest.objects.get(hitl_id="approved"))
    answer(admin, HitlRequest.objects.get(hitl_id="denied"), "deny")
    add_target("team", "webhook", "http://127.0.0.1:9/", [NotificationEvent.OPENED], by=admin.caller)
    call_command("restore", "--pause-only")
    told = [each.data for each in Delivery.objects.all()]
    assert sorted(each["hitl_id"] for each in told) == ["approved", "waiting"]
    assert {each["summary"] for each in told} == {"pay(amount=5), outcome unknown after a restore"}


def test_a_question_is_warned_of_and_stays_what_it_is(agent, admin):
    body = {"hitl_type": "confirm", "hitl_id": "sure", "data": {"action": "Drop the table"}}
    body["invocation_id"] = str(external_run(agent).id)
    agent.api.post("/requests", body)
    answer(admin, HitlRequest.objects.get())
    restore_and_resume(admin)
    shown = agent.api.post("/requests", body).json()
    assert (shown["hitl_type"], shown["status"]) == ("confirm", "pending")
    assert "restored from a backup" in shown["warning"]


@pytest.mark.parametrize("was_approved", [False, True])
def test_a_remote_agents_call(play, remote, server, admin, was_approved):  # noqa: F811
    play(ASKS, REFUNDS)
    (request,) = remote.pending
    if was_approved:
        answer(admin, request)
    restore_and_resume(admin)
    assert_is_unknown(request, admin)
    assert len(server.posts) == 1
    answer(admin, request)
    assert remote.work().state == "completed"
    assert server.posts[1]["resume"][0]["payload"] == {"approved": True}


def test_a_message_that_a_remote_agent_may_have_been_sent(remote, server, admin):  # noqa: F811
    add_rule(admin, effect="allow")
    server.replies = [ASKS, DONE]
    remote.register(server.url).queue()
    restore_and_resume(admin)
    assert server.posts == [] and "restored from a backup" in remote.pending[0].data["details"]
    remote.decide("approve")
    assert len(server.posts) == 1
    assert_is_unknown(remote.pending[0], admin)
