"""The exchange with the provider, and whose account it leads to."""

import re
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.contrib.auth.models import User
from django.test import Client
from hypothesis import given
from hypothesis import strategies as st
from joserfc.jwk import ECKey

from agentsite.sign_on import provider as exchange
from agentsite.sign_on.claims import read_person
from runs.actions.members import build_user, grant_superuser
from runs.models import AuditEntry, Caller, Identity, Membership
from runs.protocol.errors import Forbidden

pytestmark = pytest.mark.usefixtures("mapped")

PASSWORD = "a long enough password"
REVIEWER = {"groups": ["reviewers"]}


def who(browser):
    reply = browser.get("/settings/tokens/")
    return reply.context["caller"].name if reply.status_code == 200 else None


def last_failure():
    return AuditEntry.objects.filter(action="user.sign_in_failed").latest("pk").detail["cause"]


def test_a_person_is_the_issuer_and_sub(provider):
    first = provider.sign_in("1", preferred_username="sam", next="/runs/?q=a", **REVIEWER)
    assert (first["Location"], who(first.client)) == ("/runs/?q=a", "sam")
    assert who(provider.sign_in("1", preferred_username="renamed", **REVIEWER).client) == "sam"
    assert who(provider.sign_in("2", preferred_username="SAM", **REVIEWER).client) == "SAM-2"
    Identity.objects.filter(subject="1").update(issuer="https://earlier.example")
    assert who(provider.sign_in("1", preferred_username="sam", **REVIEWER).client) == "sam-3"
    entry = AuditEntry.objects.filter(action="user.signed_in").earliest("pk")
    assert (entry.actor, entry.role, entry.detail["method"], entry.detail["sub"]) == (
        "sam",
        "reviewer",
        "oidc",
        "1",
    )


def test_no_name_or_email_leads_into_an_account(provider, admin):
    User.objects.filter(pk=admin.user.pk).update(username="owner@example.com", email="owner@example.com")
    provider.link(admin.pages, "the owner")
    email = {"email": "owner@example.com", **REVIEWER}
    names = [
        who(provider.sign_in("a", **email, email_verified=False).client),
        who(provider.sign_in("b", **email, email_verified=True).client),
        who(provider.sign_in("c", preferred_username="owner@example.com", **REVIEWER).client),
        who(provider.sign_in("d", name="sayso", **REVIEWER).client),
        who(provider.sign_in("e", name="<b>Zoë\0 " + "x" * 300, **REVIEWER).client)[:8],
    ]
    assert names == ["a", "owner@example.com-2", "owner@example.com-3", "sayso-2", "b-Zoë-xx"]
    assert Identity.objects.get(user=admin.user).subject == "the owner"


def test_a_member_who_has_not_linked_gets_no_second_account(provider, with_password, settings):
    User.objects.filter(pk=with_password.user.pk).update(username="sam_lee", email="sl@example.com")
    accounts = User.objects.count()
    for claims in (
        {"preferred_username": "SAM_LEE"},
        {"name": "Sam Lee", "preferred_username": "u123"},
        {"email": "sam.lee@example.com", "email_verified": True},
        {"email": "sl@example.com"},
    ):
        reply = provider.sign_in("1", **claims, **REVIEWER)
        assert (reply.status_code, who(reply.client), last_failure()) == (409, None, "account not linked")
        assert "Sign in and link" in reply.text
    assert (User.objects.count(), Identity.objects.count()) == (accounts, 0)
    assert "sam_lee" not in provider.sign_in("1", name="Sam Lee").text  # No mapped group, so learns nothing.
    settings.SAYSO_PASSWORDS = False
    assert "sayso signin" in provider.sign_in("1", name="Sam Lee", **REVIEWER).text

    Membership.objects.filter(user=with_password.user).delete()
    assert who(provider.sign_in("1", preferred_username="sam_lee", **REVIEWER).client) == "sam_lee-2"


def test_someone_with_no_mapping_gets_nothing_and_learns_whom_to_ask(provider, admin, settings):
    grant_superuser(admin.user, by=Caller.system(admin.project))
    reply = provider.sign_in("1", groups=["<sales>", "Reviewers"])
    assert reply.status_code == 403 and "Ask owner for access" in reply.text and "&lt;sales&gt;" in reply.text
    assert (who(reply.client), User.objects.count(), last_failure()) == (None, 1, "no mapping")
    settings.SAYSO_OIDC_CONTACT = "it@example.com"
    page = provider.sign_in("1").text
    assert "Ask it@example.com" in page and "sent no <code>groups</code> claim" in page


def test_an_id_token_that_is_not_for_this_sign_in_is_refused(provider):
    for wrong in ({"aud": "another"}, {"nonce": "another"}, {"iss": "https://another.example"}, {"exp": 1}):
        reply = provider.sign_in("1", **REVIEWER, **wrong)
        assert (reply.status_code, who(reply.client), last_failure()) == (403, None, "bad id token"), wrong
    provider.signing_key = ECKey.generate_key("P-256")
    assert provider.sign_in("1", **REVIEWER).status_code == 403
    unsigned = {"iss": provider.url, "sub": "1", **REVIEWER}
    provider.replies["/token"] = 200, {"access_token": "a", "token_type": "Bearer", "userinfo": unsigned}
    assert "no ID token" in provider.sign_in("1").text
    assert not Identity.objects.exists()


def test_a_callback_works_once_and_only_in_its_own_browser(provider, monkeypatch):
    browser, other = Client(), Client()
    back = provider.authorize(browser.get("/login/oidc/")["Location"], "1", **REVIEWER)
    assert (other.get(back).status_code, who(other)) == (400, None)
    assert [browser.get(back).status_code for _ in range(2)] == [302, 400]
    # A stolen code does not fit another attempt's PKCE verifier.
    stolen = provider.authorize(browser.get("/login/oidc/")["Location"], "1", **REVIEWER)
    own = provider.authorize(other.get("/login/oidc/")["Location"], "2")
    assert "invalid_grant" in other.get(f"{stolen.split('&')[0]}&{own.split('&')[1]}").text
    assert "call us" not in other.get("/login/oidc/callback/?error=x&error_description=call us").text
    monkeypatch.setattr(exchange, "ATTEMPT_SECONDS", -1)
    late = provider.authorize(browser.get("/login/oidc/")["Location"], "1", **REVIEWER)
    assert "took too long" in browser.get(late).text


def test_next_stays_on_this_site(provider):
    for url in (
        "https://evil.example/",
        "//evil.example",
        "/\\evil.example",
        "javascript:alert(1)",
        "///e.example",
    ):
        assert provider.sign_in("1", next=url, **REVIEWER)["Location"] == "/"


def test_a_provider_that_is_down_or_broken_gives_a_clear_page(provider, monkeypatch):
    for path, reply in [("/token", (503, "<html>")), ("/jwks", (200, "[]")), ("/userinfo", (500, ""))]:
        provider.replies = {path: reply}
        failed = provider.sign_in("1")
        assert failed.status_code in (403, 502) and "Single sign-on failed" in failed.text, path
    for reply in [(404, ""), (200, "<html>"), (200, "[]"), (200, {"issuer": provider.url})]:
        provider.replies = {"/.well-known/openid-configuration": reply}
        assert Client().get("/login/oidc/").status_code == 502, reply
    provider.is_stalled = True
    monkeypatch.setattr(exchange, "TIMEOUT_SECONDS", 0.05)
    assert "not answering" in Client().get("/login/oidc/").text
    assert last_failure() == "provider down"


def test_groups_that_are_unknown_change_nothing_and_missing_ones_remove(provider):
    provider.sign_in("1", **REVIEWER)
    before = list(Identity.objects.values())
    for claims in ({"_claim_names": {"groups": "src1"}}, {"hasgroups": True}, {"groups": [{"id": 1}]}):
        reply = provider.sign_in("1", **claims)
        assert (reply.status_code, who(reply.client)) == (403, None)
        assert (
            list(Identity.objects.values()) == before and Membership.objects.filter(is_mapped=True).exists()
        )
    provider.userinfo = {"groups": ["admins"]}
    provider.sign_in("1")
    assert Membership.objects.get(is_mapped=True).role == "admin"
    provider.userinfo = {"groups": ["admins"], "sub": "2"}
    assert provider.sign_in("1").status_code == 403
    provider.userinfo = {}
    assert provider.sign_in("1").status_code == 403
    assert not Membership.objects.filter(is_mapped=True).exists()


def test_other_claims_can_serve_as_groups():
    claims = {
        "iss": "i",
        "sub": "1",
        "realm": {"roles": ["b", "a"]},
        "a.b/c": "one",
        "email": "a@example.com",
    }
    found = [read_person(claims, name).groups for name in ("realm.roles", "a.b/c", "email", "sub.x")]
    assert found == [["a", "b"], ["one"], [], []]
    assert read_person(claims | {"email_verified": True}, "email").groups == ["a@example.com"]


JSON = st.recursive(st.none() | st.booleans() | st.integers() | st.text(), st.lists, max_leaves=3)


@given(st.dictionaries(st.sampled_from(["sub", "email", "email_verified", "name", "groups"]), JSON))
def test_any_claims_give_a_person_or_a_refusal(claims):
    try:
        person = read_person({"iss": "i", "sub": "1"} | claims, "groups")
    except Forbidden:
        return
    assert all(isinstance(each, str) for each in (person.subject, person.name, *person.groups))


@pytest.fixture
def with_password(reviewer):
    reviewer.user.password = build_user("any", PASSWORD).password
    reviewer.user.save()
    return reviewer


def test_linking_needs_a_post_with_the_password_and_then_ends_the_password(provider, with_password):
    browser, elsewhere = with_password.pages, Client()
    elsewhere.post("/login/", {"username": "reviewer", "password": PASSWORD})
    assert "url" not in browser.get("/settings/account/", {"password": PASSWORD}).context
    assert browser.post("/settings/account/", {"password": "wrong"}).status_code == 422
    strict = Client(enforce_csrf_checks=True)
    strict.cookies = browser.cookies
    assert strict.post("/settings/account/", {"password": PASSWORD}).status_code == 403
    url = browser.post("/settings/account/", {"password": PASSWORD}).context["url"]
    assert dict(parse_qsl(urlsplit(url).query))["prompt"] == "login"
    assert who(elsewhere) == "reviewer"

    browser.get(provider.authorize(url, "1"))
    assert (who(browser), who(elsewhere), who(provider.sign_in("1").client)) == ("reviewer", None, "reviewer")
    assert Client().post("/login/", {"username": "reviewer", "password": PASSWORD}).status_code == 200
    new = {"old_password": PASSWORD, "new_password1": PASSWORD * 2, "new_password2": PASSWORD * 2}
    assert browser.post("/settings/password/", new).status_code == 403
    assert AuditEntry.objects.get(action="user.linked").detail["sub"] == "1"


def test_only_the_link_page_links_and_only_a_free_sign_on(provider, reviewer, teammate):
    browser = reviewer.pages
    browser.get(provider.authorize(browser.get("/login/oidc/?link=1")["Location"], "sam", **REVIEWER))
    assert who(browser) == "sam"
    taken = provider.link(teammate.pages, "sam")
    assert taken.status_code == 409 and re.search("belongs to the account “sam”", taken.text)
    back = provider.authorize(teammate.pages.post("/settings/account/").context["url"], "2")
    teammate.pages.post("/logout/")
    assert teammate.pages.get(back).status_code == 400
    assert [each.user.username for each in Identity.objects.all()] == ["sam"]
