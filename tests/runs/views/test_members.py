import re

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client

from runs.actions.members import create_first_admin, create_token
from runs.models import AuditEntry, Caller, Membership, Project, Token
from runs.protocol.errors import Conflict, Invalid
from tests.support.forms import confirmed, fields_of


def test_an_admin_adds_changes_and_removes_a_member(admin):
    form = {"username": "second", "password": "short", "role": "reviewer"}
    refused = admin.pages.post("/settings/members/", form)
    assert (refused.status_code, b"too short" in refused.content, b'value="second"' in refused.content) == (
        422,
        True,
        True,
    )
    admin.pages.post("/settings/members/", form | {"password": "long enough"})
    membership = Membership.objects.get(user__username="second", role="reviewer")
    confirmed(admin.pages, f"/settings/members/{membership.pk}/", {"role": "annotator"})
    assert Membership.objects.get(pk=membership.pk).role == "annotator"
    confirmed(admin.pages, f"/settings/members/{membership.pk}/", {"remove": ""})
    assert not Membership.objects.filter(pk=membership.pk).exists()


def test_an_admin_cannot_set_the_password_of_another_projects_member(admin, outsider):
    form = {"username": "outsider", "password": "long enough", "role": "admin"}
    assert admin.pages.post("/settings/members/", form).status_code == 422
    assert not User.objects.get(username="outsider").has_usable_password()


def test_the_last_admin_stays(admin, reviewer, outsider):
    url = f"/settings/members/{admin.user.memberships.get().pk}/"
    assert [each.pages.post(url, {"remove": ""}).status_code for each in (admin, reviewer, outsider)] == [
        409,
        403,
        404,
    ]


def test_a_token_is_shown_once_and_can_be_revoked(admin, reviewer):
    assert reviewer.pages.post("/settings/tokens/", {"name": "ci", "kind": "agent"}).status_code == 403
    shown = admin.pages.post("/settings/tokens/", {"name": "ci", "kind": "agent"}).content.decode()
    secret = re.search(r'id="secret">(\S+)<', shown)[1]
    assert Caller.for_token(secret).role == "agent"
    assert secret not in admin.pages.get("/settings/tokens/").content.decode()

    revoke = f"/settings/tokens/{Token.objects.get(name='ci').pk}/revoke/"
    assert reviewer.pages.post(revoke).status_code == 403
    confirmed(admin.pages, revoke)
    assert Caller.for_token(secret) is None


def test_wrong_passwords_lock_an_account_out_for_a_while(client, admin, settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    admin.user.set_password("long enough")
    admin.user.save()
    right = {"username": "owner", "password": "long enough"}
    assert Client().post("/login/", right).status_code == 302
    tries = [client.post("/login/", right | {"password": "guess"}).status_code for _ in range(5)]
    assert tries == [200, 200, 200, 200, 429]
    assert client.post("/login/", right).status_code == 429


@pytest.mark.parametrize(
    ("password", "cause"),
    [("password1", "too common"), ("90417736251", "entirely numeric"), ("second-user", "too similar")],
)
def test_a_password_that_is_easy_to_guess_is_refused(admin, password, cause):
    form = {"username": "second", "password": password, "role": "reviewer"}
    assert cause in admin.pages.post("/settings/members/", form).text
    assert not User.objects.filter(username="second").exists()


def test_opening_the_sign_out_address_asks_first(admin):
    assert "Sign out of Sayso?" in admin.pages.get("/logout/").text
    assert admin.pages.get("/settings/tokens/").status_code == 200
    admin.pages.post("/logout/")
    assert admin.pages.get("/settings/tokens/").url.startswith("/login/")


def test_a_post_needs_its_csrf_token(admin):
    strict = Client(enforce_csrf_checks=True)
    strict.cookies = admin.pages.cookies
    assert strict.post("/settings/tokens/", {"name": "ci"}).status_code == 403


def test_a_page_acts_in_the_project_that_it_names(admin, outsider):
    Membership.objects.create(project=outsider.project, user=admin.user, role="admin")
    admin.pages.get("/settings/tokens/?project=elsewhere")
    admin.pages.post("/settings/tokens/", {"name": "from the first tab", "_project": "default"})
    assert Token.objects.get(name="from the first tab").project.slug == "default"
    assert outsider.pages.get("/settings/tokens/?project=default").status_code == 404


def test_a_new_member_without_a_password_is_told_apart_from_a_short_one(admin):
    refused = admin.pages.post("/settings/members/", {"username": "second", "role": "reviewer"})
    assert refused.status_code == 422 and "There is no account named" in refused.text


def test_sign_in_points_to_the_printed_link_until_there_is_an_account(db, client):
    assert "no account yet" in client.get("/login/").text
    User.objects.create_user("first")
    assert "no account yet" not in client.get("/login/").text


def test_only_an_account_with_a_password_is_offered_to_change_it(admin):
    assert "no password to change" in admin.pages.get("/settings/password/").text
    admin.user.set_password("long enough")
    admin.user.save()
    admin.pages.force_login(admin.user, "django.contrib.auth.backends.ModelBackend")
    assert "Old password" in admin.pages.get("/settings/password/").text


@pytest.fixture
def quick_hashes(settings, monkeypatch):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
    monkeypatch.setenv("SAYSO_PASSWORD", "long enough")


def entries(action):
    return list(
        AuditEntry.objects.filter(action=action)
        .order_by("pk")
        .values_list("project__slug", "actor", "subject")
    )


@pytest.mark.parametrize("password", ["", "long enough"])
@pytest.mark.parametrize(
    ("name", "cause"), [("émile", "already a member, as admin"), ("ÉMILE", "differ only in case")]
)
def test_adding_a_taken_name_changes_nothing(admin, quick_hashes, name, cause, password):
    call_command("adduser", "émile", role="admin")
    refused = admin.pages.post(
        "/settings/members/", {"username": name, "password": password, "role": "annotator"}
    )
    assert refused.status_code == 422 and cause in refused.text
    assert list(Membership.objects.values_list("role", flat=True)) == ["admin", "admin"]
    with pytest.raises(Invalid, match="differ only in case"):
        call_command("adduser", "Émile", role="admin")


def test_stored_accounts_that_differ_only_in_case_both_work(admin, quick_hashes):
    for name in ("sam", "Sam"):
        user, client = User.objects.create_user(name, password=f"{name}'s password"), Client()
        admin.pages.post("/settings/members/", {"username": name, "role": "reviewer"})
        client.post("/login/", {"username": name, "password": f"{name}'s password"})
        assert client.get("/inbox/").context["caller"].user == user


def test_a_removal_does_only_what_it_listed(admin, reviewer):
    url = f"/settings/members/{reviewer.user.memberships.get().pk}/"
    question = admin.pages.post(url, {"remove": ""})
    create_token("laptop", by=reviewer.caller, user=reviewer.user)
    again = admin.pages.post(url, fields_of(question.text))
    assert again.status_code == 428 and "this list has changed" in again.text and "laptop" in again.text
    assert Token.objects.filter(user=reviewer.user).count() == 2
    admin.pages.post(url, fields_of(again.text))
    assert not Token.objects.filter(user=reviewer.user).exists()


def test_only_an_admin_of_every_project_makes_a_project(admin):
    assert admin.pages.post("/projects/new/", {"project": "staging"}).status_code == 403
    assert "New project" not in admin.pages.get("/runs/").text
    User.objects.update(is_superuser=True)
    for name in ("Default", "two words", "x" * 61, "a\x00"):
        assert admin.pages.post("/projects/new/", {"project": name}).status_code == 422
    assert (
        "Members of staging" in admin.pages.post("/projects/new/", {"project": "staging"}, follow=True).text
    )
    assert (Project.objects.count(), entries("project.created")) == (2, [("staging", "owner", "staging")])


def test_the_commands_audit_what_they_did(db, quick_hashes):
    create_first_admin("first", None)
    call_command("adduser", "second", role="annotator", project="staging", superuser=True)
    assert entries("project.created") == [("staging", "sayso", "staging")]
    assert entries("member.made_admin_of_every_project")[1:] == [
        ("default", "sayso", "second"),
        ("staging", "sayso", "second"),
    ]
    assert "annotator" not in str(list(AuditEntry.objects.values()))
    with pytest.raises(Conflict, match="admin of every project"):
        call_command("adduser", "first", role="annotator")
    call_command("adduser", "first", "--no-superuser", role="annotator")
    first = User.objects.get(username="first")
    assert Caller.for_user(first, Project.objects.get(slug="default")).role == "annotator"

    call_command("changepassword", "first")
    client = Client()
    client.post("/login/", {"username": "first", "password": "long enough"})
    form = {"old_password": "long enough", "new_password1": "longer still", "new_password2": "longer still"}
    assert "Your password is changed" in client.post("/settings/password/", form, follow=True).text
    assert entries("member.password_changed") == [
        ("default", "sayso", "first"),
        ("default", "first", "first"),
    ]
