"""The inbox says what is true, keeps people's work, and holds still."""

import re

import pytest
from playwright.sync_api import expect

from reviews.models.inbox import Claim
from runs.external.reports import report_messages
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.inbox import expect_open, ready
from tests.support.processes import until
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import add_rule, say

pytestmark = pytest.mark.any_mode

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True}


def click(page, name):
    ready(page)
    page.get_by_role("button", name=name).click()


def test_a_send_without_a_reply_says_what_the_server_has(site, visit, admin, reviewer, teammate, agent):
    add_rule(admin, "ask", tool="wire", approvals=2)
    run = external_run(agent)
    lost, hung, quorum = ask(run), ask(run), ask(run, tool_name="wire", arguments={"amount": 9})
    site.start()
    page = visit(reviewer, "/inbox/")
    wait_until_live(page)
    notices, alert = page.locator("#notices"), page.get_by_role("alert")

    def lose_the_reply(route):
        route.fetch()
        route.abort()

    page.route("**/answer/", lose_the_reply)
    click(page, "Approve a")
    expect(notices).to_have_text("Your answer was saved.")
    expect(page.locator(".inbox-status")).to_contain_text("Your answer is saved: approved.")
    expect(alert).to_have_count(0)
    assert fresh(lost).is_approved

    page.route("**/next/", lambda route: route.abort(), times=1)
    page.get_by_role("button", name="Next").click()
    expect(notices).to_contain_text("The server did not reply")
    page.get_by_role("button", name="Next").click()
    expect_open(page, hung)
    expect(notices).to_be_empty()

    held = []
    page.route("**/answer/", lambda route: held.append(route), times=1)
    click(page, "Approve a")
    expect(notices).to_contain_text("Sending… The server has not replied yet.")
    held[0].abort()
    expect(alert).to_have_text("Not sent. Your draft is kept.")
    expect(notices).to_be_empty()
    assert fresh(hung).is_pending

    page.route(f"**/inbox/{quorum.id}/", lambda route: route.abort(), times=1)
    page.locator(f"#row-{quorum.id} a").click()
    expect(notices).to_contain_text("Not loaded")
    page.locator(f"#row-{quorum.id} a").click()
    expect_open(page, quorum)
    expect(notices).to_be_empty()
    click(page, "Approve a")
    expect(notices).to_have_text("Your answer was saved.")
    expect(page.locator("#receipts")).to_contain_text("Your approval is saved; 1 of 2 approvals")
    page.get_by_role("button", name="Withdraw your approval").click()
    expect(page.locator(".inbox-status")).to_contain_text("0 of 2 approvals")


def test_the_list_holds_still_and_drafts_stay_with_their_requests(site, visit, reviewer, teammate, agent):
    run = external_run(agent)
    first, second, third, fourth = (ask(run) for _ in range(4))
    site.start()
    page = visit(reviewer, second.get_absolute_url())
    wait_until_live(page)
    rows, row = page.locator(".inbox-row"), page.locator(f"#row-{third.id}")
    row.hover()
    place = row.bounding_box()
    urgent = ask(run, data={"risk_level": "high"})
    say(teammate, second, "deny")
    expect(page.locator(f"#row-{second.id}")).to_contain_text("denied")
    expect(rows.last).to_have_id(f"row-{urgent.id}")
    assert row.bounding_box()["y"] == place["y"]
    page.locator("h1").hover()
    expect(rows.first).to_have_id(f"row-{urgent.id}")
    expect(rows).to_have_count(4)
    page.keyboard.press("j")
    expect_open(page, third)

    comment = page.get_by_role("textbox", name="Comment")
    comment.fill("Half a thought")
    page.reload()
    expect(comment).to_have_value("Half a thought")
    comment.press("Enter")
    expect(page.locator("#comments")).to_contain_text("Half a thought")
    page.reload()
    expect(comment).to_have_value("")

    page.goto(f"/inbox/bulk/?id={first.id}&id={third.id}")
    click(page, "Deny 2 d")
    page.get_by_label("Why?").fill("Duplicates")
    page.goto(f"/inbox/bulk/?id={first.id}&id={fourth.id}")
    click(page, "Deny 2 d")
    expect(page.get_by_label("Why?")).to_have_value("")
    page.goto(f"/inbox/bulk/?id={third.id}&id={first.id}")
    expect(page.get_by_label("Why?")).to_have_value("Duplicates")
    click(page, "Not needed")
    expect(page.locator("#notices")).to_have_text("Denied 2 of 2.")
    assert fresh(first).reason == "not needed: Duplicates"


def test_a_phone_claims_only_what_it_shows_and_everything_fits(site, visit, reviewer, teammate, agent):
    run = external_run(agent)
    site.start()
    phone = visit(reviewer, "/inbox/", **PHONE)
    wait_until_live(phone)
    arguments = {
        "command": "psql",
        "to": ["a@example.com"],
        "body": "Hello,\r\nBye\r\n",
        "old": "sslmode=require",
        "new": "sslmode=disable",
        "order": {"lines": [{"sku": "a", "box": {"size": {"width": 2}}}]},
    }
    calls = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": '{"id": 7}'}}
        for name in ("look_up", "send")
    ]
    messages = [
        {"role": "assistant", "content": None, "tool_calls": calls[:1]},
        {"role": "tool", "tool_call_id": "look_up", "content": "One lamp"},
        {"role": "assistant", "content": None, "tool_calls": calls[1:]},
    ]
    report_messages(run, messages, by=agent.caller)
    request = ask(run, tool_name="send", arguments=arguments)
    expect(phone.locator(".inbox-row")).to_have_count(1)
    phone.wait_for_load_state("networkidle")
    assert not Claim.objects.exists()
    phone.reload()
    until(lambda: not Claim.objects.exists())
    desk = visit(teammate, "/inbox/", viewport={"width": 1280, "height": 800})
    expect_open(desk, request)
    expect(desk.locator(".fields-diff ins")).to_have_text("disable")
    expect(desk.locator(".unseen")).to_have_count(0)
    expect(desk.locator(".inbox-steps li")).to_have_text(["look_up(id=7) One lamp"])
    assert_accessible(desk)
    for hitl_type in ("confirm", "ask_user"):
        ask(run, hitl_type)
    expect(desk.locator(".inbox-row")).to_have_count(3)
    assert desk.locator(".inbox-list .tabs").evaluate("tabs => tabs.scrollWidth <= tabs.clientWidth")

    phone.locator(f"#row-{request.id} a").tap()
    phone.get_by_role("button", name="Edit").tap()
    expect(phone.get_by_label("command", exact=True)).to_have_css("font-family", re.compile("monospace"))
    phone.get_by_role("button", name="Add to to").tap()
    phone.keyboard.type("b@example.com")
    for box in phone.locator("[data-edit] input:visible").all():
        assert box.bounding_box()["width"] > 120
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    phone.get_by_label("Note to the agent").scroll_into_view_if_needed()
    click(phone, "Approve with edits")
    expect(phone.locator("#notices")).to_have_text("Edited.")
    assert fresh(request).arguments == arguments | {"to": ["a@example.com", "b@example.com"]}
