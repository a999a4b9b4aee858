"""A real server, npm's oidc-provider and Chromium."""

from pathlib import Path

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from reviews.actions.groups import set_group
from runs.models import AuditEntry, Identity
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.environments import installed
from tests.support.processes import Process, free_port, is_listening, program

PACKAGE = "oidc-provider@9.16.1"


@pytest.fixture
def real_provider(site):
    options = ["--prefix", ".", "--ignore-scripts", "--no-audit", "--no-fund"]
    folder, port = installed(PACKAGE, [program("npm"), "install", *options, PACKAGE]), free_port()
    script, redirect_uri = Path(__file__).with_name("provider.mjs"), f"{site.url}/login/oidc/callback/"
    process = Process([program("node"), script, folder, port, redirect_uri], site.folder / "provider.log")
    site.processes.append(process)
    process.wait_until(lambda: is_listening(port))
    site.env |= {
        "SAYSO_OIDC_ISSUER": f"http://localhost:{port}",
        "SAYSO_OIDC_CLIENT_ID": "sayso",
        "SAYSO_OIDC_CLIENT_SECRET": "sample",
    }
    return process


def at_provider(page, person, groups="", button="Allow"):
    page.get_by_label("Person").fill(person)
    page.get_by_label("Groups").fill(groups)
    page.get_by_role("button", name=button).click()


def test_signing_in_through_a_real_provider(site, real_provider, visit, admin):
    def sign_in(*person, **how):
        page = visit(None, "/runs/")
        page.get_by_role("link", name="Use single sign-on").click()
        with page.expect_request(f"{site.url}/login/oidc/callback/*") as callback:
            at_provider(page, *person, **how)
        return page, callback.value.url

    def says(page, text):
        expect(page.locator("main")).to_contain_text(text)

    set_group("finance", [], by=admin.caller)
    site.start()
    owner = visit(admin, "/settings/account/")
    owner.get_by_role("button", name="Link my account").dblclick()
    at_provider(owner, "the-owner", "leads")
    says(owner, "owner is linked")
    owner.get_by_role("link", name="Sign-on", exact=True).click()
    owner.get_by_label("The provider's group").fill("support")
    owner.get_by_label("finance").check()
    owner.get_by_role("button", name="Add the mapping").dblclick()
    expect(owner.locator("tr:has-text('support')")).to_contain_text("finance")
    assert_accessible(owner)

    sam, callback = sign_in("sam", "support")
    wait_until_live(sam)
    assert sam.url == f"{site.url}/runs/"
    says(visit(None, callback), "used already")
    says(sign_in("wrong-audience", "support")[0], "aud")
    says(sign_in("sam", button="Refuse")[0], "The person refused.")
    says(sign_in("sam", "sales")[0], "You have no access")
    expect(sam.locator("#access")).to_have_text("Signed out")

    real_provider.stop()
    says(visit(None, "/login/oidc/"), "not answering")
    failures = AuditEntry.objects.filter(action="user.sign_in_failed").order_by("pk")
    causes = ["unknown state", "bad id token", "provider refused", "no mapping", "provider down"]
    assert [each.detail["cause"] for each in failures] == causes

    # An open page's socket closes at its next check once the time is over.
    Identity.objects.update(access_until=timezone.now())
    expect(owner.locator("#access")).to_have_text("Signed out")
