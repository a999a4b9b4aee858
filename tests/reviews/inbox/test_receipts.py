from datetime import timedelta

import pytest
from django.utils import timezone

from reviews.notifications import content
from runs.agent import Agent, tool
from runs.models import AuditEntry, HitlRequest
from runs.protocol.errors import Conflict
from tests.support.agents import host, run_agent
from tests.support.inbox import get, ids, listed, post, press, words
from tests.support.model import Turn
from tests.support.runs import ask, external_run, fresh, work
from tests.support.teams import add_rule, refund, say


@pytest.fixture
def approved(reviewer, agent):
    return say(reviewer, ask(external_run(agent)))


def receipts(member):
    return words(get(member, "/inbox/list/")).partition("Your last answers")[2]


def test_a_receipt_follows_the_call_to_its_result(reviewer, teammate, agent, approved):
    assert "waiting for the agent Withdraw" in receipts(reviewer)
    assert not receipts(teammate)
    agent.api.get(f"/requests/{approved.hitl_id}")
    assert "Delivered; not started yet Withdraw" in receipts(reviewer)
    agent.api.post(f"/requests/{approved.hitl_id}/start")
    assert receipts(reviewer).endswith("outcome unknown")
    agent.api.post(f"/requests/{approved.hitl_id}/result", {"output": "Card declined", "is_error": True})
    assert "Ran and failed Its error Card declined" in words(get(reviewer, f"/inbox/{approved.id}/receipt/"))


def test_an_answer_that_nobody_collects_says_so(reviewer, approved):
    HitlRequest.objects.update(resolved_at=timezone.now() - timedelta(minutes=2))
    assert "Saved; the agent has not collected it yet" in receipts(reviewer)


def test_a_reply_that_ends_its_own_run_still_waits_for_the_agent(reviewer, agent):
    agent.api.post("/requests", {"hitl_id": "q", "hitl_type": "ask_user", "data": {"message": "Where?"}})
    question = say(reviewer, HitlRequest.objects.get(), "respond", value="Here")
    assert fresh(question.invocation).has_ended
    assert receipts(reviewer).endswith("Saved; waiting for the agent")
    agent.api.get("/requests/q")
    assert receipts(reviewer).endswith("Delivered to the agent")


def test_each_approver_of_a_quorum_has_a_receipt_and_the_editor_is_named(admin, reviewer, teammate, agent):
    add_rule(admin, "ask", approvals=2)
    request = say(reviewer, ask(external_run(agent)), arguments=refund(130))
    assert receipts(reviewer).endswith("Your approval is saved; 1 of 2 approvals Withdraw u")
    assert post(teammate, f"/inbox/{request.id}/withdraw/").status_code == 409
    assert post(reviewer, f"/inbox/{request.id}/withdraw/").status_code == 204
    assert receipts(reviewer).endswith("Your approval does not count now")
    assert AuditEntry.objects.get(action="request.vote_withdrawn").actor == "reviewer"
    assert say(teammate, request, revision=1).is_pending

    assert say(admin, request, revision=1).is_approved
    page = words(get(admin, request.get_absolute_url()))
    assert "Edited by reviewer, approved by teammate and owner" in page
    assert "Also approved by owner · Saved; waiting for the agent Withdraw" in receipts(teammate)
    assert listed(teammate, view="history", mine=1) == ids(request)
    with pytest.raises(Conflict, match="owner already approved this request as reviewer edited it"):
        say(reviewer, request, "deny", revision=1)
    run = request.invocation
    for url in (f"/runs/{run.id}/", f"/runs/{run.id}/markdown/", f"/sessions/{run.session_id}/"):
        assert "Edited by reviewer, last approved by owner" in words(admin.pages.get(url)), url
    assert AuditEntry.objects.get(action="request.answered").detail["edited_by"] == "reviewer"
    assert "owner Request approved" in words(admin.pages.get("/audit/"))
    assert "reviewer, last approved by owner" in words(admin.pages.get("/inbox/?view=history"))
    resolved = [("request.resolved", content.about_request(fresh(request)))]
    assert "Edited by reviewer, last approved by owner" in content.compose(resolved, lambda *_: True)[1]


def test_a_withdrawn_approval_cannot_be_spent(reviewer, agent, approved):
    assert post(reviewer, f"/inbox/{approved.id}/withdraw/").status_code == 204
    assert "Withdrawn before it ran" in receipts(reviewer)
    assert agent.api.post(f"/requests/{approved.hitl_id}/start").status_code == 409


def test_it_is_too_late_to_withdraw_once_the_tool_starts(reviewer, agent, approved):
    agent.api.post(f"/requests/{approved.hitl_id}/start")
    response = post(reviewer, f"/inbox/{approved.id}/withdraw/")
    assert response.status_code == 409
    assert "Its tool has started" in response.text
    assert fresh(approved).is_approved


def test_a_pending_request_has_nothing_to_withdraw(reviewer, agent):
    assert post(reviewer, f"/inbox/{ask(external_run(agent)).id}/withdraw/").status_code == 409


def test_a_hosted_call_shows_its_context_and_then_its_result(transactional_db, monkeypatch, model, reviewer):
    @tool
    def look_up(order_id: str) -> str:
        return "One lamp"

    @tool(requires_permission=True)
    def refund(amount: float) -> str:
        return f"Refunded {amount}."

    host(monkeypatch, Agent(name="support", tools=[look_up, refund]))
    calls = [("look_up", {"order_id": "A-1"})], [("refund", {"amount": 480})]
    model.play(Turn(calls=calls[0]), Turn("It arrived broken.", calls[1]), Turn("Done."))
    request = run_agent(reviewer, "support").requests.get()
    page = words(get(reviewer, request.get_absolute_url()))
    assert "Why the agent wants it It arrived broken." in page
    assert 'Last steps ✓ look_up(order_id="A-1") One lamp' in page

    press(reviewer, request, "edit", {"amount": "129.50"})
    work()
    assert "Ran Its result Refunded 129.5." in words(get(reviewer, request.get_absolute_url()))


def test_the_agent_does_not_read_a_withdrawn_approvals_note(admin, reviewer, teammate, agent):
    add_rule(admin, "ask", approvals=2)
    request = say(reviewer, ask(external_run(agent)), reason="I saw the photo.")
    post(reviewer, f"/inbox/{request.id}/withdraw/")
    say(teammate, request, reason="Within policy.")
    assert say(admin, request).reason == "Within policy."
