"""What the provider's groups give, and take away."""

import pytest
from django.contrib.auth.models import User
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentsite.sign_on.accounts import admit
from agentsite.sign_on.claims import Person
from reviews.actions.claims import claim, live_claims
from reviews.actions.groups import set_group
from reviews.actions.mappings import Grant, save_mapping
from reviews.models.sign_on import GroupMapping
from runs.actions.members import grant_superuser, remove_member
from runs.models import AuditEntry, Caller, Membership, Token
from tests.support.people import Api
from tests.support.runs import ask, external_run, fresh

pytestmark = pytest.mark.usefixtures("mapped")


def roles(name):
    return dict(Membership.objects.filter(user__username=name).values_list("project__slug", "role"))


def review_groups(name):
    return sorted(User.objects.get(username=name).review_groups.values_list("name", flat=True))


def confirm(browser, url, fields):
    """The reply to the confirmed form, and the effects that were listed."""
    question = browser.post(url, fields)
    assert question.status_code == 428
    return browser.post(url, dict(question.context["fields"])), " ".join(question.context["effects"])


def url_of(provider_group):
    return f"/settings/sign-on/{GroupMapping.objects.get(provider_group=provider_group).pk}/"


@pytest.fixture
def finance(admin, mapped):
    group = set_group("finance", [], by=admin.caller)
    admin.pages.post(
        "/settings/sign-on/", {"provider_group": "money", "role": "reviewer", "review_groups": group.pk}
    )
    return group


@settings(max_examples=12, suppress_health_check=list(HealthCheck))
@given(
    st.lists(
        st.sets(st.sampled_from(["admins", "reviewers", "annotators", "money", "other"])),
        min_size=1,
        max_size=3,
    )
)
def test_only_the_last_sign_ins_groups_count(finance, history):
    for groups in [{"admins", "money"}, *history]:
        admitted = admit(Person("issuer", "1", "sam", sorted(groups), True, ["sam"]))
    by_rank = [
        ("admins", "admin"),
        ("reviewers", "reviewer"),
        ("money", "reviewer"),
        ("annotators", "annotator"),
    ]
    role = next((role for name, role in by_rank if name in groups), None)
    assert (roles("sam").get("default"), bool(admitted)) == (role, bool(role))
    assert review_groups("sam") == (["finance"] if "money" in groups else [])


@pytest.mark.parametrize("groups", [["annotators"], []])
def test_a_removal_ends_votes_claims_tokens_and_sessions(provider, admin, agent, finance, groups):
    browser = provider.sign_in("sam", groups=["money"]).client
    token = Api(browser.post("/settings/tokens/", {"name": "mine"}).context["secret"])
    admin.api.post("/rules", {"tool": "*", "effect": "ask", "approvals": 2})
    asked = ask(external_run(agent))
    answer = f"/requests/{asked.hitl_id}/answer", {"decision": "approve"}
    token.post(*answer)
    claim(asked, "tab", by=Caller.for_user(User.objects.get(username="sam"), admin.project))
    assert (fresh(asked).approvals_given, live_claims().count()) == (1, 1)

    provider.sign_in("sam", groups=groups)
    assert (fresh(asked).approvals_given, live_claims().count(), review_groups("sam")) == (0, 0, [])
    assert (token.post(*answer).status_code, browser.get("/inbox/").status_code) == (
        (403, 403) if groups else (401, 302)
    )
    assert AuditEntry.objects.filter(action__startswith="member.").latest("pk").actor == "sign-on"


def test_a_group_pasted_with_its_quotes_is_refused(provider, admin):
    refused = admin.pages.post("/settings/sign-on/", {"provider_group": '"ops"', "role": "reviewer"})
    assert refused.status_code == 422 and "would match nobody" in refused.text


def test_an_admin_maps_only_into_their_own_project(provider, admin, reviewer, outsider, finance):
    fields = {"provider_group": "staff", "role": "admin"}
    assert reviewer.pages.post("/settings/sign-on/", fields).status_code == 403
    assert outsider.pages.post("/settings/sign-on/", fields | {"_project": "default"}).status_code == 404
    assert (
        outsider.pages.post("/settings/sign-on/", fields | {"review_groups": finance.pk}).status_code == 422
    )
    for url in (url_of("money"), f"/settings/sign-on/members/{reviewer.user.memberships.get().pk}/"):
        assert outsider.pages.post(url, fields).status_code == 404
    outsider.pages.post("/settings/sign-on/", fields)
    assert "money" not in outsider.pages.get("/settings/sign-on/").text
    provider.sign_in("sam", groups=["staff", "annotators"])
    assert roles("sam") == {"elsewhere": "admin", "default": "annotator"}
    assert not User.objects.get(username="sam").is_superuser


def test_bad_mappings_are_refused(admin, finance):
    for fields, cause in [
        ({"provider_group": " money ", "role": "admin"}, "mapped already"),
        (
            {"provider_group": "x", "role": "annotator", "review_groups": finance.pk},
            "Only reviewers and admins",
        ),
        ({"provider_group": "x" * 201, "role": "admin"}, "at most 200"),
    ]:
        assert cause in admin.pages.post("/settings/sign-on/", fields).text
    assert GroupMapping.objects.count() == 4


def test_what_was_given_by_hand_stays_until_it_follows_the_groups(provider, admin, reviewer, finance):
    set_group("finance", ["reviewer"], by=admin.caller)
    provider.link(reviewer.pages, "1", groups=["money", "admins"])
    provider.sign_in("1", groups=["annotators"])
    assert (roles("reviewer"), review_groups("reviewer")) == ({"default": "reviewer"}, ["finance"])

    membership = reviewer.user.memberships.get()
    _, effects = confirm(admin.pages, f"/settings/sign-on/members/{membership.pk}/", {})
    assert "reviewer is annotator" in effects
    assert (roles("reviewer"), review_groups("reviewer")) == ({"default": "annotator"}, [])
    assert admin.pages.post(f"/settings/members/{membership.pk}/", {"role": "admin"}).status_code == 409
    provider.sign_in("1", groups=["money"])
    assert (roles("reviewer"), review_groups("reviewer")) == ({"default": "reviewer"}, ["finance"])


def test_a_changed_mapping_takes_at_once_and_gives_at_the_next_sign_in(provider, admin, finance):
    provider.sign_in("sam", groups=["money", "annotators"])
    _, effects = confirm(admin.pages, url_of("money"), {"role": "admin"})
    assert (effects, roles("sam"), review_groups("sam")) == (
        "sam leaves “finance”.",
        {"default": "reviewer"},
        [],
    )
    browser = provider.sign_in("sam", groups=["money", "annotators"]).client
    browser.post("/settings/tokens/", {"name": "laptop", "kind": "agent"})
    confirm(admin.pages, url_of("money"), {"delete": ""})
    assert roles("sam") == {"default": "annotator"}
    _, effects = confirm(admin.pages, url_of("annotators"), {"delete": ""})
    assert "laptop" in effects and not roles("sam") and not Token.objects.filter(name="laptop").exists()


def test_the_provider_can_remove_the_last_admin_but_a_page_cannot(provider, admin):
    browser = provider.sign_in("sam", groups=["admins"]).client
    remove_member(admin.user.memberships.get(), by=admin.caller)
    refused, _ = confirm(browser, url_of("admins"), {"delete": ""})
    assert refused.status_code == 409 and roles("sam") == {"default": "admin"} and url_of("admins")
    provider.sign_in("sam", groups=["reviewers"])
    assert roles("sam") == {"default": "reviewer"}


def test_groups_do_not_touch_an_admin_of_every_project(provider, admin, outsider):
    browser = provider.sign_in("sam", groups=["admins"]).client
    token = Api(browser.post("/settings/tokens/", {"name": "mine"}).context["secret"])
    grant_superuser(User.objects.get(username="sam"), by=Caller.system(admin.project))
    save_mapping("admins", Grant("annotator", frozenset()), by=admin.caller)
    assert provider.sign_in("sam", groups=[]).status_code == 302
    assert (roles("sam"), token.get("/rules").status_code) == ({}, 200)
