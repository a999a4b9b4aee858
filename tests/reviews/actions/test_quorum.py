import pytest

from reviews.actions.quorum import approvable_by, counted_votes, why_not_approve
from runs import hooks
from runs.actions.locks import lock
from runs.actions.members import remove_member
from runs.actions.requests import Question, open_request
from runs.models import AuditEntry, HitlRequest, Via
from runs.protocol.errors import Conflict, Forbidden, Invalid
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import add_group, add_rule, refund, say


@pytest.fixture
def needs_two(admin, agent):
    add_rule(admin, "ask", ("amount", "gt", 100), approvals=2)
    return ask(external_run(agent))


def test_two_approvals_take_two_people(needs_two, reviewer, teammate):
    for reason in (None, None, "I said so"):
        request = say(reviewer, needs_two, reason=reason)
        assert (request.status, request.approvals_given) == ("pending", 1)
    assert "someone else" in why_not_approve(request, reviewer.caller)
    assert fresh(request.invocation).state == "suspended"

    request = say(teammate, request)
    assert request.outcome == "approved"
    assert [vote.name for vote in counted_votes(request)] == ["reviewer", "teammate"]
    assert AuditEntry.objects.get(action="request.voted").actor == "reviewer"
    assert AuditEntry.objects.get(action="request.answered").detail["approvers"] == ["reviewer", "teammate"]
    assert fresh(request.invocation).state == "running"


def test_each_voter_may_repeat_but_not_change_an_answer(needs_two, admin, reviewer, teammate):
    say(reviewer, needs_two)
    say(teammate, needs_two)
    assert say(reviewer, needs_two).is_approved
    assert say(teammate, needs_two, arguments=refund(480)).is_approved
    for member, fields in [(admin, {}), (reviewer, {"decision": "deny"}), (teammate, {"scope": "session"})]:
        with pytest.raises(Conflict, match="teammate already approved"):
            say(member, needs_two, **fields)


def test_one_denial_ends_it_even_from_someone_who_approved(needs_two, reviewer):
    say(reviewer, needs_two)
    assert say(reviewer, needs_two, "deny").outcome == "denied"


def test_an_edit_resets_the_votes(needs_two, reviewer, teammate):
    say(reviewer, needs_two)
    for _retry in range(2):
        request = say(teammate, needs_two, arguments=refund(200), reason="One item only.")
        assert (request.status, request.revision, request.approvals_given) == ("pending", 1, 1)
    with pytest.raises(Conflict, match="revision 1"):
        say(reviewer, request)

    request = say(reviewer, request, revision=1)
    assert (request.outcome, request.arguments, request.reason) == ("edited", refund(200), "One item only.")
    entry = AuditEntry.objects.get(action="request.edited")
    assert (entry.actor, entry.detail["before"], entry.detail["after"]) == (
        "teammate",
        refund(480),
        refund(200),
    )


def test_an_edit_cannot_lower_what_was_demanded(needs_two, reviewer):
    request = say(reviewer, needs_two, arguments=refund(5))
    assert (request.status, request.approvals_needed, request.asked_by_rule) == ("pending", 2, True)


def test_an_edit_meets_the_rule_for_its_new_value_and_can_be_taken_back(admin, reviewer, agent):
    leads = add_group("leads", admin)
    add_rule(admin, "ask", ("amount", "gt", 500), approvers="leads", expires_in=600, name="Large")
    request = say(reviewer, ask(external_run(agent), arguments=refund(45)), arguments=refund(4000))
    assert (request.status, request.approvals_given, request.rule_name) == ("pending", 0, "Large")
    assert fresh(request).assignment.group == leads
    assert request.expires_at
    with pytest.raises(Forbidden, match="leads"):
        say(reviewer, request, revision=1)

    request = say(reviewer, request, arguments=refund(40), revision=1)
    assert (request.outcome, request.arguments, request.rule_name) == ("edited", refund(40), "")


def test_a_deny_rule_refuses_an_edit_and_changes_nothing(admin, reviewer, agent):
    add_rule(admin, "deny", ("amount", "gt", 1000), name="Cap")
    request = ask(external_run(agent))
    with pytest.raises(Invalid, match="arguments: the rule “Cap” forbids"):
        say(reviewer, request, arguments=refund(4000))
    assert (fresh(request).status, fresh(request).arguments) == ("pending", refund(480))


def test_rules_see_an_edit_as_a_further_check_coerced_it(admin, reviewer, agent, monkeypatch):
    monkeypatch.setattr(hooks, "check_edit", hooks.Hook())
    hooks.check_edit.connect(lambda _, arguments: {"amount": int(arguments["amount"])})
    add_rule(admin, "deny", ("amount", "gt", 1000))
    request = ask(external_run(agent), tool_name="refund", arguments={"amount": 1})
    with pytest.raises(Invalid, match="forbids"):
        say(reviewer, request, arguments={"amount": "4000"})
    for _retry in range(2):
        assert say(reviewer, request, arguments={"amount": "40"}).arguments == {"amount": 40}


def test_only_people_in_every_named_group_approve_but_anyone_denies(admin, reviewer, teammate, agent):
    add_group("leads", reviewer, teammate)
    add_group("finance", teammate)
    add_rule(admin, "ask", approvers="leads")
    add_rule(admin, "ask", approvers="finance")
    first, second = ask(external_run(agent)), ask(external_run(agent))
    for member in (admin, reviewer):
        for arguments in (None, refund(1)):
            with pytest.raises(Forbidden, match="finance"):
                say(member, first, arguments=arguments)
    assert say(teammate, first).is_approved
    assert say(reviewer, second, "deny").outcome == "denied"


def test_the_starter_is_barred_in_the_whole_tree(admin, reviewer, teammate, agent):
    add_rule(admin, "ask", bar_starter=True)
    root = external_run(reviewer)
    request = ask(external_run(agent, "helper", parent=root, root=root))
    with pytest.raises(Forbidden, match="You started this run"):
        say(reviewer, request)
    assert say(teammate, request).is_approved


def test_the_vote_of_someone_since_removed_does_not_count(needs_two, admin, reviewer, teammate):
    say(reviewer, needs_two)
    remove_member(reviewer.user.memberships.get(), by=admin.caller)
    assert say(teammate, needs_two).status == "pending"
    assert [vote.name for vote in counted_votes(say(admin, needs_two))] == ["teammate", "owner"]


@pytest.mark.parametrize("risk", ["high", "critical"])
def test_high_risk_is_denied_but_never_approved_in_bulk(reviewer, agent, risk):
    request = ask(external_run(agent), data={"risk_level": risk})
    with pytest.raises(Forbidden, match="never approved in bulk"):
        say(reviewer, request, via=Via.BULK)
    assert say(reviewer, request, "deny", via=Via.BULK).via == "bulk"


def test_the_filter_for_approvable_requests_agrees_with_the_check(admin, reviewer, teammate, agent):
    add_group("leads", teammate)
    add_rule(admin, "ask", tool="two", approvals=2)
    add_rule(admin, "ask", tool="lead", approvers="leads")
    add_rule(admin, "ask", tool="other", bar_starter=True)
    root = external_run(reviewer)
    runs = [root, external_run(agent), external_run(agent, parent=root, root=root)]
    requests = [ask(run, tool_name=tool) for run in runs for tool in ("free", "two", "lead", "other")]
    say(reviewer, requests[1])
    for member, count in ((reviewer, 6), (teammate, 12), (admin, 9)):
        expected = {each for each in HitlRequest.objects.all() if not why_not_approve(each, member.caller)}
        assert set(HitlRequest.objects.filter(approvable_by(member.caller))) == expected
        assert len(expected) == count


def test_running_a_call_again_takes_the_same_quorum(needs_two, reviewer):
    again = open_request(lock(needs_two.invocation), Question(hitl_type="confirm"), repeats=needs_two)
    assert (say(reviewer, again).status, again.rule_id) == ("pending", needs_two.rule_id)


def test_a_bulk_approval_is_one_vote(needs_two, reviewer):
    assert say(reviewer, needs_two, via=Via.BULK).status == "pending"


def test_a_plain_approval_takes_few_queries(reviewer, agent, django_assert_max_num_queries):
    request = ask(external_run(agent))
    with django_assert_max_num_queries(16):
        say(reviewer, request)
