"""Access ends with time, passwords can be off, and the command line is the way back in."""

import os
import re
import subprocess
import sys
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import Client
from django.utils import timezone

from runs.actions.members import create_user
from runs.agui.serving.stream import read_events
from runs.consumers.base import user_of_session
from runs.models import Caller, Identity
from runs.models.access import has_current_access
from runs.protocol.errors import Forbidden
from runs.views.signin import setup_link
from tests.support.people import Api
from tests.support.processes import ROOT
from tests.support.runs import ask, external_run, fresh

PASSWORD = "a long enough password"


@pytest.fixture
def wait(monkeypatch):
    def wait(**span):
        earlier, clock = timezone.now, time.time
        monkeypatch.setattr(timezone, "now", lambda: earlier() + timedelta(**span))
        monkeypatch.setattr(time, "time", lambda: clock() + timedelta(**span).total_seconds())

    return wait


@pytest.fixture
def command(capsys):
    def run(*arguments):
        call_command(*arguments)
        return capsys.readouterr().out.strip()

    return run


def is_signed_in(browser):
    return browser.get("/access/").status_code == 204


def path_in(printed):
    return re.search("http://[^/]+(/.*)", printed)[1]


def test_a_session_ends_however_much_it_is_used(provider, mapped, wait):
    browser = provider.sign_in("sam", groups=["reviewers"]).client
    wait(hours=11)
    assert browser.get("/inbox/").status_code == 200  # Which writes to the session.
    key = browser.cookies["sessionid"].value
    assert user_of_session(key)
    wait(hours=2)
    assert not is_signed_in(browser) and user_of_session(key) is None


def test_tokens_work_only_while_their_maker_keeps_signing_in(provider, mapped, wait, command):
    browser = provider.sign_in("sam", groups=["admins"]).client
    secrets = [
        *(
            browser.post("/settings/tokens/", {"name": kind, "kind": kind}).context["secret"]
            for kind in ("user", "agent")
        ),
        browser.post("/settings/tokens/", {"name": "other", "kind": "agent", "owner": "owner"}).context[
            "secret"
        ],
        command("token", "--user", "sam"),
        command("token", "--agent", "laptop", "--owner", "sam"),
    ]
    auditor = Api(browser.post("/settings/tokens/", {"name": "logs", "kind": "auditor"}).context["secret"])
    operators, streaming = Api(command("token", "--agent", "server")), Caller.for_token(secrets[1])

    def statuses():
        return {
            auditor.get("/audit").status_code,
            *(Api(each).get("/requests").status_code for each in secrets),
        }

    wait(days=6, hours=23)
    assert statuses() == {200}
    wait(hours=2)
    assert statuses() == {401} and "has not signed in" in auditor.get("/audit").text
    assert not has_current_access(User.objects.get(username="sam"))
    assert read_events(SimpleNamespace(failure=lambda code, text: code), streaming) == "unauthenticated"
    assert operators.get("/requests").status_code == 200
    provider.sign_in("sam", groups=["admins"])
    assert statuses() == {200}
    command("unlink", "sam")
    assert statuses() == {401}


def test_a_vote_stops_counting_when_its_voters_access_ends(provider, mapped, admin, agent, wait, command):
    provider.sign_in("sam", groups=["reviewers"])
    admin.api.post("/rules", {"tool": "*", "effect": "ask", "approvals": 2})
    asked = ask(external_run(agent))
    answer = f"/requests/{asked.hitl_id}/answer", {"decision": "approve"}
    assert Api(command("token", "--user", "sam")).post(*answer).status_code < 300
    wait(days=8)
    admin.api.post(*answer)
    assert (fresh(asked).status, fresh(asked).approvals_given) == ("pending", 1)


def test_a_linked_account_gets_a_password_only_after_it_is_unlinked(provider, mapped, command, monkeypatch):
    monkeypatch.setenv("SAYSO_PASSWORD", PASSWORD)
    browser = provider.sign_in("sam", groups=["reviewers"]).client
    with pytest.raises(Forbidden, match="sayso unlink"):
        command("changepassword", "sam")
    command("unlink", "sam")
    command("changepassword", "sam")
    assert not is_signed_in(browser) and not Identity.objects.exists()
    browser.post("/login/", {"username": "sam", "password": PASSWORD})
    assert is_signed_in(browser)


def turn_passwords_off(settings):
    settings.SAYSO_PASSWORDS = False
    settings.AUTHENTICATION_BACKENDS = [
        each for each in settings.AUTHENTICATION_BACKENDS if ".ModelB" not in each
    ]


def test_with_passwords_off_no_password_works(provider, mapped, settings, command, monkeypatch):
    monkeypatch.setenv("SAYSO_PASSWORD", PASSWORD)
    command("adduser", "old", "--role", "admin")
    earlier, credentials = Client(), {"username": "old", "password": PASSWORD}
    earlier.post("/login/", credentials)
    turn_passwords_off(settings)
    assert not is_signed_in(earlier)
    for url in ("/login/", "/admin/login/"):
        assert not is_signed_in(Client().post(url, credentials).client)
    assert 'type="password"' not in Client().get("/login/").text

    browser = Client().post(path_in(command("signin", "old"))).client
    new = {"old_password": PASSWORD, "new_password1": PASSWORD * 2, "new_password2": PASSWORD * 2}
    assert browser.post("/settings/password/", new).status_code == 403
    added = browser.post("/settings/members/", {"username": "new", "password": PASSWORD, "role": "admin"})
    assert added.status_code == 422
    with pytest.raises(Forbidden):
        command("changepassword", "old")
    with pytest.raises(Forbidden):
        create_user("new", PASSWORD)
    assert "sayso signin new" in command("adduser", "new", "--role", "admin")
    assert not User.objects.get(username="new").has_usable_password()


def test_the_first_admin_of_a_site_without_passwords_links_an_account(provider, settings):
    turn_passwords_off(settings)
    assert provider.sign_in("stranger").status_code == 403
    created = Client().post(path_in(setup_link()), {"username": "first", "password": PASSWORD})
    assert created["Location"] == "/settings/account/" and not User.objects.get().has_usable_password()
    provider.link(created.client, "1")
    assert provider.sign_in("1").client.get("/settings/sign-on/").status_code == 200


def test_the_command_lines_link_works_once_and_briefly(provider, mapped, wait, command):
    provider.sign_in("sam", groups=["admins"])
    provider.close()
    late = path_in(command("signin", "sam"))
    wait(days=30)
    link, browser = path_in(command("signin", "sam")), Client()
    assert [browser.post(each).status_code for each in (late, link[:-3] + "/")] == [403, 403]
    assert browser.get(link).status_code == 200 and not is_signed_in(browser)
    assert [each.post(link).status_code for each in (browser, Client())] == [302, 403]
    assert is_signed_in(browser)
    wait(minutes=61)
    assert not is_signed_in(browser) and not has_current_access(User.objects.get(username="sam"))


def test_sign_on_is_off_until_configured(admin):
    assert {admin.pages.get(url).status_code for url in ("/login/oidc/", "/settings/sign-on/")} == {404}
    assert "sign-on" not in (Client().get("/login/").text + admin.pages.get("/settings/tokens/").text).lower()


OIDC = {
    "SAYSO_OIDC_ISSUER": "https://id.example",
    "SAYSO_OIDC_CLIENT_ID": "a",
    "SAYSO_OIDC_CLIENT_SECRET": "$b",
}
START_UP = """
import sys, django
django.setup()
import agentsite.asgi, agentsite.urls, agentsite.management.commands.serve
print([name for name in ("agentsite.sign_on", "authlib", "joserfc") if name in sys.modules])
"""
SETTINGS = """
from agentsite.settings import *
print(SAYSO_OIDC_CLIENT_SECRET, ".ModelBackend" in str(AUTHENTICATION_BACKENDS))
"""


def run_python(script, **env):
    env = os.environ | {"DJANGO_SETTINGS_MODULE": "agentsite.settings"} | env
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, env=env, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.any_mode
def test_start_up_imports_nothing_of_sign_on_while_it_is_off_and_checks_its_settings():
    assert run_python(START_UP) == "[]\n"
    assert "'authlib'" in run_python(START_UP, **OIDC)
    for env, output in [
        (OIDC | {"SAYSO_PASSWORDS": "off"}, "$b False"),
        ({"SAYSO_PASSWORDS": "off"}, "nobody could sign in"),
        (OIDC | {"SAYSO_OIDC_CLIENT_ID": ""}, "also needs SAYSO_OIDC_CLIENT_ID."),
        (OIDC | {"SAYSO_OIDC_ISSUER": "http://id.example"}, "https:// address"),
    ]:
        assert output in run_python(SETTINGS, **env)
