from reviews.models.groups import Group
from reviews.notifications.targets import add_target
from tests.support.forms import confirmed
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import add_group, add_rule, say


def test_a_group_that_a_target_uses_is_not_deleted(admin, reviewer):
    group = add_group("leads", reviewer)
    add_target("pager", "webhook", "http://127.0.0.1:1/", ["request.opened"], group=group, by=admin.caller)
    from_page = admin.pages.post(f"/settings/queues/groups/{group.pk}/", {"delete": ""})
    for refused in (from_page, admin.api.delete("/groups/leads")):
        assert refused.status_code == 409 and "pager" in refused.text
    assert Group.objects.exists()


def test_each_way_to_lose_a_groups_last_reviewer_warns_first(admin, reviewer, agent):
    group = add_group("leads", reviewer)
    add_rule(admin, "ask", approvers="leads", name="Refunds")
    request = ask(external_run(agent))
    member, gap = (
        f"/settings/members/{reviewer.user.memberships.get().pk}/",
        "from “leads”, and nobody can give one",
    )
    ways = [
        (member, {"remove": ""}),
        (member, {"role": "annotator"}),
        (f"/settings/queues/groups/{group.pk}/", {}),
    ]
    for url, form in ways:
        question = admin.pages.post(url, form)
        assert (question.status_code, question.text.count(gap)) == (428, 2)  # The rule, and what waits.
    assert "Too few people" not in admin.pages.get(request.get_absolute_url()).text

    confirmed(admin.pages, *ways[2])
    assert gap in admin.pages.get("/settings/queues/").text
    assert "Too few people may approve it" in admin.pages.get(request.get_absolute_url()).text


def test_a_vote_goes_when_its_author_leaves_the_group(admin, reviewer, teammate, agent):
    add_group("leads", admin, reviewer, teammate)
    add_rule(admin, "ask", approvers="leads", approvals=2)
    request = say(reviewer, ask(external_run(agent)))
    admin.api.put("/groups/leads", {"members": ["owner", "teammate"]})
    assert fresh(request).approvals_given == 0
