"""Real threads on real connections. Each race is run several times, since either side may win."""

from datetime import timedelta
from functools import partial

import pytest
from django.utils import timezone

from reviews.actions.quorum import counted_votes
from reviews.actions.routing import remind_and_escalate
from reviews.models.groups import Assignment, Queue
from runs.models import AuditEntry, HitlRequest
from runs.protocol.errors import Conflict
from runs.worker.sweep import expire_requests
from tests.support.runs import ask, at_once, external_run, fresh
from tests.support.teams import add_rule, refund, say

pytestmark = pytest.mark.django_db(transaction=True)
ROUNDS = range(8)


def actions_on(request):
    entries = AuditEntry.objects.filter(subject=request.hitl_id).order_by("pk")
    return [entry.action.removeprefix("request.") for entry in entries]


def test_of_two_last_votes_at_once_one_settles_and_the_other_is_told(admin, reviewer, teammate, agent):
    add_rule(admin, "ask", approvals=2)
    for _ in ROUNDS:
        request = say(admin, ask(external_run(agent)))
        results = at_once(partial(say, reviewer, request), partial(say, teammate, request))
        assert {type(result) for result in results} == {HitlRequest, Conflict}
        assert (fresh(request).outcome, counted_votes(request).count()) == ("approved", 2)
        assert actions_on(request) == ["voted", "answered"]


def test_two_votes_at_once_make_a_quorum_only_if_two_people_cast_them(admin, reviewer, teammate, agent):
    add_rule(admin, "ask", approvals=2)
    for _ in ROUNDS:
        both, twice = ask(external_run(agent)), ask(external_run(agent))
        at_once(
            partial(say, reviewer, both), partial(say, teammate, both), *[partial(say, reviewer, twice)] * 2
        )
        assert (fresh(both).outcome, fresh(both.invocation).state) == ("approved", "running")
        assert (fresh(twice).outcome, actions_on(twice)) == ("pending", ["voted"])


def test_an_answer_against_expiry_ends_one_way_and_says_which(reviewer, agent):
    outcomes = set()
    for milliseconds in (-1, 2, 4, 8, 16, 32, 64, 600_000):
        request = ask(external_run(agent))
        deadline = timezone.now() + timedelta(milliseconds=milliseconds)
        HitlRequest.objects.filter(pk=request.pk).update(expires_at=deadline)
        result, swept = at_once(partial(say, reviewer, request), expire_requests)
        expected = "expired" if isinstance(result, Conflict) else "answered"
        assert (swept, fresh(request).status, actions_on(request)) == (None, expected, [expected])
        assert request.votes.exists() == (expected == "answered")
        outcomes.add(expected)
    assert outcomes == {"expired", "answered"}


def test_a_vote_against_an_edit_never_counts_for_arguments_it_did_not_see(admin, reviewer, teammate, agent):
    add_rule(admin, "ask", approvals=2)
    for turn in ROUNDS:
        request = say(admin, ask(external_run(agent)))
        racers = [partial(say, reviewer, request), partial(say, teammate, request, arguments=refund(9000))]
        order = 1 if turn % 2 else -1
        vote, edit = at_once(*racers[::order])[::order]
        request = fresh(request)
        voters = [each.name for each in counted_votes(request)]
        assert isinstance(vote, Conflict) != isinstance(edit, Conflict)
        if isinstance(edit, Conflict):
            assert (request.outcome, request.arguments, voters) == (
                "approved",
                refund(480),
                ["owner", "reviewer"],
            )
        else:
            assert (request.outcome, request.arguments, voters) == ("pending", refund(9000), ["teammate"])


def test_two_sweepers_remind_once(agent):
    Queue.objects.create(project=agent.project, name="All", remind_after=60)
    request = ask(external_run(agent))
    Assignment.objects.update(remind_at=timezone.now())
    assert at_once(remind_and_escalate, remind_and_escalate) == [None, None]
    assert actions_on(request) == ["reminded"]
