import pytest
from playwright.sync_api import expect

from runs.models import Rule
from tests.support.browser import assert_accessible
from tests.support.runs import ask, external_run
from tests.support.teams import refund, say

pytestmark = pytest.mark.any_mode


def test_the_editor_bounds_a_rule_and_points_only_at_fields_in_sight(site, visit, admin, reviewer, agent):
    run = external_run(agent)
    say(reviewer, ask(run, arguments=refund(20)))
    site.start()
    page = visit(admin, "/rules/new/")
    preview, floor = page.get_by_role("region", name="Backtest"), page.get_by_label("And at least")
    save = page.get_by_role("button", name="Save the rule")

    page.get_by_label("Tool").fill("refund")
    page.get_by_label("Argument 1").fill("amount")
    page.get_by_label("Comparison 1").select_option("is under")
    page.get_by_label("Value 1").fill("50")
    page.get_by_label("Expire after").fill("soon")
    expect(floor).to_be_hidden()
    save.click()
    expect(page.get_by_role("alert")).to_contain_text("Expire after: Write a time such as")
    expect(page.get_by_label("Expire after")).to_be_visible()

    page.get_by_role("radio", name="Runs without asking").check()
    expect(page.get_by_label("Expire after")).to_be_hidden()
    expect(floor).to_be_visible()
    floor.fill("")
    expect(preview).to_contain_text("amount has no lower bound")
    expect(preview).to_contain_text("order_id can be anything.")
    assert_accessible(page)
    floor.fill("0")
    expect(preview).to_contain_text("amount is under 50 and amount is at least 0")
    expect(preview).not_to_contain_text("no lower bound")

    save.click()
    expect(page.locator("#rules")).to_contain_text("Allow refund when amount is under 50")
    assert Rule.objects.get().expires_in is None
    assert [ask(run, arguments=refund(amount)).outcome for amount in (5, -5000)] == ["approved", "pending"]
