import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from reviews.models.groups import Queue
from runs.models import AuditEntry, HitlRequest
from tests.support.inbox import get, ids, listed, post, shown, words
from tests.support.runs import ask, external_run
from tests.support.teams import add_group, say


def test_the_most_urgent_comes_first_and_is_open_on_arrival(reviewer, agent):
    run = external_run(agent)
    old, new, due = ask(run), ask(run), ask(run, expires_in=600)
    risky = ask(run, data={"risk_level": "high"})
    assert listed(reviewer) == ids(risky, due, old, new)
    assert shown(reviewer.pages.get("/inbox/")) == str(risky.id)


def test_filters_are_in_the_url(reviewer, agent, outsider):
    queue = Queue.objects.create(project=reviewer.project, name="Ops", agent="ops")
    refund = ask(external_run(agent))
    confirm = ask(external_run(agent, "ops"), "confirm", data={"risk_level": "high"})
    ask(external_run(outsider))
    assert listed(reviewer) == ids(confirm, refund)
    for filters in ({"type": "confirm"}, {"agent": "ops"}, {"risk": "medium"}, {"queue": queue.pk}):
        assert listed(reviewer, **filters) == ids(confirm)
    assert listed(reviewer, tool="refund") == ids(refund)
    assert "All 2 Permission 1 Confirm 1 Questions Mine" in words(get(reviewer, "/inbox/list/"))
    assert shown(reviewer.pages.get("/inbox/?tool=refund")) == str(refund.id)


@pytest.mark.parametrize("name", ["risk", "queue", "page", "view", "outcome", "mine"])
def test_a_bad_filter_is_named(reviewer, name):
    response = get(reviewer, "/inbox/", **{name: "-\0"})
    assert (response.status_code, response.text.partition(":")[0]) == (422, name)


def test_history_has_the_latest_first(reviewer, teammate, agent):
    run = external_run(agent)
    approved, denied, _ = ask(run), ask(run), ask(run)
    say(teammate, approved)
    say(reviewer, denied, "deny", reason="No photo.")
    assert listed(reviewer, view="history") == ids(denied, approved)
    assert listed(reviewer, view="history", outcome="approved") == ids(approved)
    assert listed(reviewer, view="history", mine=1) == ids(denied)
    assert "“No photo.”" in words(reviewer.pages.get("/inbox/?view=history"))


def test_reassigning_moves_a_request_to_their_mine(reviewer, teammate, annotator, agent):
    run, group = external_run(agent), add_group("leads", teammate)
    for_person, for_group, left = ask(run), ask(run), ask(run)
    post(reviewer, f"/inbox/{for_person.id}/assign/", {"to": f"user:{teammate.user.pk}"})
    response = post(reviewer, f"/inbox/{for_group.id}/assign/", {"to": f"group:{group.pk}"})
    assert shown(response) == str(left.id)
    assert listed(teammate, mine=1) == ids(for_person, for_group)
    assert listed(reviewer, mine=1) == ids(left)
    assert post(reviewer, f"/inbox/{left.id}/assign/", {"to": f"user:{annotator.user.pk}"}).status_code == 422


def test_comments_reach_the_team_and_the_audit_log(reviewer, teammate, agent):
    request = ask(external_run(agent))
    path = f"/inbox/{request.id}/comments/"
    assert [post(reviewer, path, {"comment": text}).status_code for text in (" ", "x" * 5001)] == [422, 422]
    post(reviewer, path, {"comment": "<b>Ask finance</b>"})
    assert "reviewer commented: <b>Ask finance</b>" in words(get(teammate, request.get_absolute_url()))
    assert AuditEntry.objects.get(action="request.commented").actor == "reviewer"


@pytest.mark.slow
def test_ten_thousand_waiting_take_no_more_queries_than_three(reviewer, agent):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert reviewer.pages.get("/inbox/").status_code == 200
        return len(captured)

    run = external_run(agent)
    ask(run), ask(run), ask(run)
    queries()
    few = queries()
    fields = {"project": run.project, "invocation": run, "hitl_type": "confirm"}
    HitlRequest.objects.bulk_create(HitlRequest(hitl_id=str(number), **fields) for number in range(10_000))
    assert queries() == few
    first, second = listed(reviewer), listed(reviewer, page=2)
    assert len(first) == len(second) == len(set(first) - set(second)) == 50
    assert len(listed(reviewer, page=201)) == 3
