import pytest
from django.utils import timezone

from reviews.actions.claims import holders
from reviews.inbox.filters import Filters
from reviews.inbox.page import claim_next
from reviews.models.inbox import Claim
from runs.actions.members import remove_member
from runs.models import AuditEntry
from tests.support.inbox import get, ids, post, press, shown, words
from tests.support.people import Member
from tests.support.runs import ask, at_once, external_run, fresh
from tests.support.teams import add_group, add_rule


@pytest.fixture
def waiting(agent):
    run = external_run(agent)
    return [ask(run) for _ in range(3)]


def arrive(member, tab="tab"):
    return shown(get(member, "/inbox/", tab))


def held(requests):
    found = holders(request.id for request in requests)
    return [found.get(request.id) for request in requests]


def test_two_people_get_different_requests_and_see_who_has_which(reviewer, teammate, waiting):
    assert [arrive(reviewer), arrive(teammate)] == ids(*waiting[:2])
    assert "claimed by reviewer" in words(get(teammate, "/inbox/list/"))


def test_people_who_arrive_at_once_never_meet(transactional_db):
    people = [Member(f"reviewer-{number}", "reviewer") for number in range(8)]
    run = external_run(people[0])
    waiting = [ask(run) for _ in people]
    dealt = at_once(*(lambda each=each: claim_next(Filters(), "tab", [], by=each.caller) for each in people))
    assert set(dealt) == set(waiting)


def test_a_tab_holds_one_claim_and_lets_go_when_it_closes(reviewer, waiting):
    for request, tab in zip(waiting, ("one", "one", "two"), strict=True):
        get(reviewer, request.get_absolute_url(), tab)
    assert held(waiting) == [None, "reviewer", "reviewer"]
    post(reviewer, "/inbox/release/", tab="one")
    assert held(waiting) == [None, None, "reviewer"]


def test_a_claim_lapses_unless_it_is_renewed(reviewer, teammate, waiting):
    arrive(reviewer)
    before = Claim.objects.get().until
    post(reviewer, f"/inbox/{waiting[0].id}/claim/")
    assert Claim.objects.get().until > before
    Claim.objects.update(until=timezone.now())
    assert arrive(teammate) == str(waiting[0].id)


def test_a_renewal_that_crosses_an_answer_leaves_the_next_claim_alone(reviewer, teammate, waiting):
    press(reviewer, waiting[0], "approve")
    post(reviewer, f"/inbox/{waiting[0].id}/claim/")
    assert held(waiting) == [None, "reviewer", None]
    assert arrive(teammate) == str(waiting[2].id)


def test_only_taking_over_moves_a_claim(reviewer, teammate, waiting):
    arrive(reviewer)
    assert "reviewer has this open" in words(get(teammate, waiting[0].get_absolute_url()))
    post(teammate, f"/inbox/{waiting[0].id}/claim/")
    assert held(waiting)[0] == "reviewer"
    post(teammate, f"/inbox/{waiting[0].id}/claim/?take_over=1")
    post(reviewer, f"/inbox/{waiting[0].id}/claim/")
    assert held(waiting)[0] == "teammate"
    assert AuditEntry.objects.get(action="request.taken_over").detail == {"before": "reviewer"}


def test_a_claim_never_blocks_an_answer(reviewer, teammate, waiting):
    arrive(reviewer)
    press(teammate, waiting[0], "approve")
    assert fresh(waiting[0]).resolved_by == teammate.user
    assert held(waiting) == [None, "teammate", None]


def test_a_removed_members_claims_are_released(admin, reviewer, teammate, waiting):
    arrive(reviewer), arrive(teammate)
    remove_member(reviewer.user.memberships.get(), by=admin.caller)
    assert held(waiting) == [None, "teammate", None]


def test_what_was_skipped_comes_round_last(reviewer, waiting):
    seen = [arrive(reviewer)]
    for _ in range(4):
        seen.append(shown(post(reviewer, f"/inbox/{seen[-1]}/skip/")))
    assert seen == ids(*waiting, *waiting[:2])


def test_nobody_is_dealt_what_they_cannot_approve(admin, reviewer, agent):
    add_group("leads", admin)
    add_rule(admin, "ask", approvers="leads")
    request = ask(external_run(agent))
    assert "Nothing is left for you" in words(get(reviewer, "/inbox/"))
    assert arrive(admin) == str(request.id)
