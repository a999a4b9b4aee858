import pytest
from playwright.sync_api import expect

from reviews.actions import claims
from runs.actions.members import create_token, grant_superuser, revoke_superuser, superusers
from runs.models import Caller
from runs.protocol.errors import Refused
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.forms import confirmed
from tests.support.people import Api, Member
from tests.support.runs import ask, at_once, external_run, fresh
from tests.support.teams import add_group, add_rule, say

SUPERUSERS = "/settings/members/superusers/"


def superuser(name):
    member = Member(name, "admin")
    grant_superuser(member.user, by=Caller.system(member.project))
    return member


def url_of(member):
    return f"/settings/members/{member.user.memberships.get().pk}/"


@pytest.mark.parametrize("form", [{"remove": ""}, {"role": "annotator"}])
def test_no_page_pretends_to_demote_an_admin_of_every_project(admin, outsider, form):
    first = superuser("first")
    refused = admin.pages.post(url_of(first), form)
    assert refused.status_code == 409 and "admin of every project" in refused.text
    assert first.user.memberships.get().role == "admin"
    assert "<td>first</td>" in outsider.pages.get("/settings/members/").text


def test_only_another_admin_of_every_project_gives_or_takes_that_right(admin):
    first = superuser("first")
    take = {"user": first.user.pk, "revoke": "yes"}
    assert [admin.pages.post(SUPERUSERS, each).status_code for each in (take, {"user": admin.user.pk})] == [
        403,
        403,
    ]
    assert first.pages.post(SUPERUSERS, take).status_code == 409
    confirmed(first.pages, SUPERUSERS, {"user": admin.user.pk})
    confirmed(admin.pages, SUPERUSERS, take)
    assert list(superusers()) == [admin.user]


def test_two_admins_of_every_project_cannot_each_demote_the_other(transactional_db):
    first, second = superuser("first"), superuser("second")
    outcomes = at_once(
        lambda: revoke_superuser(first.user, by=second.caller),
        lambda: revoke_superuser(second.user, by=first.caller),
    )
    assert sum(isinstance(each, Refused) for each in outcomes) == superusers().count() == 1


@pytest.mark.parametrize("how", ["removed", "made annotator", "no longer admin of every project"])
def test_whoever_loses_the_right_to_answer_has_no_say_left(admin, reviewer, agent, how):
    if how == "no longer admin of every project":
        for each in (admin, reviewer):
            grant_superuser(each.user, by=Caller.system(each.project))
        reviewer.user.memberships.all().delete()  # As earlier releases left a removed one.
        url, form = SUPERUSERS, {"user": reviewer.user.pk, "revoke": "yes"}
    else:
        url, form = url_of(reviewer), {"remove": ""} if how == "removed" else {"role": "annotator"}
    group = add_group("leads", admin, reviewer)
    add_rule(admin, "ask", approvals=2)
    voted, other = say(reviewer, ask(external_run(agent))), ask(external_run(agent))
    claims.claim(other, "tab", by=reviewer.caller)
    laptop = Api(create_token("laptop", by=admin.caller, owner=reviewer.user))

    confirmed(admin.pages, url, form)

    assert (fresh(voted).approvals_given, claims.holders([other.id])) == (0, {})
    assert list(group.members.all()) == [admin.user]
    assert say(admin, voted).is_pending
    stays = how == "made annotator"
    by_token = reviewer.api.post(f"/requests/{other.hitl_id}/answer", {"decision": "approve"})
    by_page = reviewer.pages.post(f"/inbox/{other.id}/answer/", {"do": "approve", "revision": 0})
    assert (by_token.status_code, by_page.status_code) == ((403, 403) if stays else (401, 404))
    assert laptop.get("/invocations").status_code == (200 if stays else 401)
    assert reviewer.pages.get("/admin/", follow=True).status_code == 403


def test_the_first_admin_is_removed_and_their_open_page_says_so(site, visit):
    first, second = superuser("first"), superuser("second")
    site.start()
    theirs, mine = visit(first, "/inbox/"), visit(second, "/settings/members/")
    wait_until_live(theirs)
    for button, agreement in (
        ("Take the right away", "Take the right away"),
        ("Remove", "Remove the member"),
    ):
        mine.locator("tr", has_text="first").get_by_role("button", name=button).click()
        expect(mine.locator("#confirmation")).to_be_visible()
        assert_accessible(mine)
        mine.get_by_role("button", name=agreement).click()
        expect(mine.locator("#notices")).to_contain_text("first")
    expect(theirs.get_by_role("link", name="No access")).to_be_visible()
    expect(theirs.get_by_text("Reconnecting")).to_be_hidden()
    theirs.get_by_role("link", name="Go to the start page").click()
    expect(theirs.locator("main")).to_contain_text("You are not a member of any project")
    theirs.get_by_role("button", name="Sign out").click()
    expect(theirs.get_by_role("heading", name="Sign in")).to_be_visible()
