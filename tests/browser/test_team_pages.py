import csv

from playwright.sync_api import expect

from runs.models import Rule
from tests.support.browser import assert_accessible
from tests.support.runs import ask, external_run
from tests.support.teams import refund, say


def test_an_admin_sets_up_a_team_and_its_rules_and_reads_the_record(site, visit, admin, reviewer, agent):
    run = external_run(agent)
    for amount in range(30, 50, 2):
        say(reviewer, ask(run, arguments=refund(amount)))
    say(reviewer, ask(run, arguments=refund(90)), arguments=refund(45), reason="One lamp only.")
    site.start()

    page = visit(admin, "/settings/queues/")
    page.get_by_label("Name of the new group").fill("leads")
    page.get_by_label("owner").check()
    page.get_by_role("button", name="Add the group").click()
    page.get_by_role("link", name="New queue").click()
    page.get_by_label("Name").fill("Refunds")
    page.get_by_label("Escalate after").fill("1 h")
    page.get_by_role("button", name="Save the queue").click()
    expect(page.get_by_label("Escalate to")).to_have_accessible_description("Pick the group to escalate to.")
    assert_accessible(page)
    page.get_by_label("Escalate to").select_option("leads")
    page.get_by_role("button", name="Save the queue").click()
    expect(page.get_by_role("table")).to_contain_text("Escalate to leads after 1 h")
    assert_accessible(page)

    page.goto("/rules/")
    page.get_by_role("link", name="Review this rule").click()
    backtest = page.get_by_role("region", name="Backtest")
    expect(backtest).to_contain_text("It goes against no person’s decision.")
    page.get_by_label("Value 3").fill("100")
    expect(backtest).to_contain_text("It disagrees with people on 1 call")
    expect(backtest).to_contain_text("One lamp only.")
    expect(page.get_by_label("Value 3")).to_be_focused()
    assert_accessible(page)

    for number, left in ((4, 3), (2, 2), (1, 1)):
        page.get_by_role("button", name=f"Remove condition {number}").click()
        expect(page.locator(".rules-condition")).to_have_count(left)
    expect(page.get_by_label("Value 1")).to_have_value("100")
    page.get_by_role("button", name="Add a condition").click()
    expect(page.get_by_label("Argument 2")).to_be_focused()
    page.get_by_label("Comparison 1").select_option("is over")
    expect(page.get_by_label("Who may approve")).to_be_hidden()
    page.get_by_role("radio", name="Waits for people").check()
    page.get_by_label("Who may approve").select_option("leads")
    assert not Rule.objects.exists()
    page.get_by_label("Name (optional)").fill("Over 100 needs a lead")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#rules")).to_contain_text(
        "Ask about refund by billing with the token bot when amount is over 100"
    )
    assert_accessible(page)
    assert ask(run).approver_groups == ["leads"]

    page.goto("/insights/")
    expect(page.get_by_role("img", name="Backlog")).to_be_visible()
    assert_accessible(page)

    page.goto("/audit/")
    page.get_by_label("Text").fill("lamp")
    page.keyboard.press("Enter")
    expect(page.locator(".audit-entries > tbody > tr")).to_have_count(1)
    page.get_by_text("amount 90 → 45").click()
    expect(page.locator("del")).to_contain_text("90")
    assert_accessible(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Export CSV").click()
    rows = csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines())
    assert [(row["actor"], row["action"]) for row in rows] == [
        ("reviewer", "request.answered"),
        ("owner", "audit.exported"),
    ]
