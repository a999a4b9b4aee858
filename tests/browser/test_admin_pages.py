import re

import pytest
from playwright.sync_api import expect

from runs.actions.members import grant_superuser
from runs.models import Caller
from tests.support.browser import assert_accessible
from tests.support.teams import add_group, add_rule

pytestmark = pytest.mark.any_mode


def test_an_admin_is_warned_of_stranded_work_and_finds_the_changes_in_the_audit(site, visit, admin, reviewer):
    grant_superuser(admin.user, by=Caller.system(admin.project))
    add_group("leads", reviewer)
    add_rule(admin, "ask", approvers="leads", name="Refunds")
    site.start()
    page = visit(admin, "/settings/queues/", viewport={"width": 390, "height": 760})
    sections = page.get_by_role("navigation", name="Sections").get_by_role("link")
    expect(sections).to_have_count(8)
    for link in sections.all():
        expect(link).to_be_in_viewport(ratio=0.99)

    gap, leads = (
        "“Refunds” needs 1 approval from “leads”, and nobody can give one",
        page.get_by_label("Group leads"),
    )
    for choice in (page.get_by_role("link", name="Cancel"), page.get_by_role("button", name="Save anyway")):
        leads.get_by_label("reviewer").set_checked(False)
        assert reviewer.user.review_groups.exists()
        leads.get_by_role("button", name="Save").click()
        expect(page.locator("#confirmation")).to_contain_text(gap)
        choice.click()
    expect(page.get_by_role("region", name="Some work has nobody to do it")).to_contain_text(gap)
    assert_accessible(page)

    page.locator("header summary").click()
    page.get_by_role("link", name="New project").click()
    page.get_by_label("Name").fill("staging")
    page.get_by_role("button", name="Make the project").click()
    expect(page.get_by_role("heading", name="Members of staging")).to_be_visible()
    page.get_by_label("Name").fill("Reviewer")
    page.get_by_role("button", name="Add", exact=True).click()
    expect(page.get_by_label("Name")).to_have_accessible_description(re.compile("differ only in case"))
    assert_accessible(page)
    sections.filter(has_text="Audit").click()
    expect(page.locator(".audit-entries")).to_contain_text("Project created")
