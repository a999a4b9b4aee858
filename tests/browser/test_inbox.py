import re

from playwright.sync_api import expect

from reviews.models.inbox import Claim
from runs.models import HitlRequest
from tests.runs.schema_forms.test_typed_form import ORDER
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.inbox import expect_open, ready
from tests.support.runs import ask, external_run, fresh
from tests.support.teams import refund, say


def answer_with(page, request, *keys):
    expect_open(page, request)
    ready(page)
    for key in keys:
        page.keyboard.press(key)
    expect(page.locator(f'[data-request="{request.id}"]')).to_have_count(0)
    return fresh(request)


def test_two_reviewers_clear_thirty_requests_without_meeting(site, visit, reviewer, teammate, agent):
    for number in range(30):
        ask(external_run(agent), arguments=refund(number + 1))
    site.start()
    pages = {member.name: visit(member, "/inbox/") for member in (reviewer, teammate)}
    opened = []
    for _ in range(15):
        now = {
            name: page.locator("[data-request]").get_attribute("data-request") for name, page in pages.items()
        }
        opened += now.items()
        for page in pages.values():
            ready(page)
        for page in pages.values():
            page.keyboard.press("a")
        for name, page in pages.items():
            expect(page.locator(f'[data-request="{now[name]}"]')).to_have_count(0)

    approved = HitlRequest.objects.filter(decision="approve").values_list("resolved_by_name", "id")
    assert sorted(opened) == sorted((name, str(id)) for name, id in approved)
    assert len(approved) == 30
    for page in pages.values():
        expect(page.get_by_role("heading", name="All clear")).to_be_visible()


def test_every_kind_of_answer_from_the_keyboard(site, visit, reviewer, agent):
    site.start()
    page = visit(reviewer, "/inbox/")
    wait_until_live(page)
    assert_accessible(page)
    run = external_run(agent)
    lines = [{"sku": "a\0", "count": 2**70}, {"sku": "b", "count": 1}]
    order = {"amount": 480.0, "note": "one\r\ntwo", "lines": lines}
    edited = ask(run, tool_name="order", arguments=order, schema=ORDER)
    expect_open(page, edited)
    denied, replied = ask(run), ask(run)
    picked = ask(run, "ask_user", data={"message": "<img src=x onerror=alert(1)>", "options": ["eu", "us"]})
    filled = ask(run, "ask_user", schema={"properties": {"weight": {"type": "number"}}})
    first, second = ask(run), ask(run)

    page.keyboard.press("e")
    expect(page.get_by_label("amount", exact=True)).to_be_focused()
    page.keyboard.type("lots")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Remove lines 2").click()
    page.get_by_role("button", name="Add to lines").click()
    page.keyboard.type("c")
    page.get_by_label("count").last.fill("3")
    ready(page)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_label("amount", exact=True)).to_have_attribute("aria-invalid", "true")
    expect(page.get_by_label("amount", exact=True)).to_be_focused()
    assert_accessible(page)
    page.get_by_label("amount", exact=True).fill("129.50")
    page.reload()
    expect(page.locator(".fields-change").first).to_have_text("480.00 → 129.50")
    changes = {"amount": 129.5, "lines": [lines[0], {"sku": "c", "count": 3}]}
    assert answer_with(page, edited, "Control+Enter").arguments == order | changes

    expect(page.locator("#receipts")).to_contain_text("Edited")
    page.keyboard.press("u")
    expect(page.locator("#receipts")).to_contain_text("Withdrawn")
    assert answer_with(page, denied, "d", "5").reason == "not allowed here"
    assert answer_with(page, replied, "r", "A", "d", "Control+Enter").value == "Ad"
    expect(page.get_by_role("heading", level=1)).to_have_text("<img src=x onerror=alert(1)>")
    assert answer_with(page, picked, "2").value == "us"
    assert answer_with(page, filled, "4", "Control+Enter").value == {"weight": 4}

    page.go_back()
    expect(page.get_by_label("Decision")).to_contain_text("Replied by reviewer")
    assert_accessible(page)
    for request in (first, second):
        page.keyboard.press("j")
        expect_open(page, request)
        page.keyboard.press("x")
    page.keyboard.press("b")
    expect(page.get_by_role("heading", level=1)).to_have_text("Review 2 requests")
    ready(page)
    page.keyboard.press("a")
    expect(page.get_by_role("heading", name="All clear")).to_be_visible()
    assert [fresh(each).via for each in (first, second)] == ["bulk", "bulk"]


def test_nobody_approves_what_they_have_not_seen(site, visit, reviewer, agent):
    run = external_run(agent)
    first, second = (ask(run, data={"risk_level": "high"}) for _ in range(2))  # As the command below is.
    long = ask(run, tool_name="shell", arguments={"command": "true\n" * 200 + "rm -r data"})
    site.start()
    page = visit(reviewer, "/runs/")
    sent = []
    page.on("request", lambda request: "/answer/" in request.url and sent.append(request.url))
    page.clock.install()
    page.goto("/inbox/")
    ready(page)

    page.clock.pause_at(page.evaluate("Date.now() / 1000") + 5)
    page.keyboard.down("a")
    page.clock.run_for(700)
    expect_open(page, second)
    for _ in range(3):
        page.get_by_role("button", name="Approve a").click(force=True)
        page.clock.run_for(150)
    page.clock.resume()
    ready(page)
    page.keyboard.down("a")  # Still held.
    page.keyboard.up("a")
    page.keyboard.press("s")
    expect_open(page, long)
    ready(page)
    page.keyboard.press("a")
    expect(page.locator("#notices")).to_contain_text("there was more to see")
    assert len(sent) == 1
    assert answer_with(page, long, "a").is_approved
    assert [fresh(each).outcome for each in (first, second)] == ["approved", "pending"]


def test_a_draft_outlasts_news_an_outage_and_a_new_sign_in(site, visit, reviewer, teammate, agent):
    reviewer.user.set_password("a long password")
    reviewer.user.save()
    run = external_run(agent)
    request = ask(run)
    site.start()
    page = visit(reviewer, "/inbox/")
    wait_until_live(page)
    amount = page.get_by_label("amount", exact=True)
    page.keyboard.press("e")
    amount.fill("20")
    place = amount.bounding_box()

    urgent = ask(run, data={"risk_level": "high"})
    expect(page.locator(".inbox-row")).to_have_count(2)
    expect(page.locator(".inbox-row [aria-current=true]")).to_have_attribute(
        "href", request.get_absolute_url()
    )
    expect(amount).to_be_focused()
    assert amount.bounding_box() == place

    page.route("**/answer/", lambda route: route.abort())
    page.get_by_role("button", name="Approve with edits").click()
    expect(page.get_by_role("alert")).to_have_text("Not sent. Your draft is kept.")
    page.unroute("**/answer/")
    page.context.clear_cookies(name="sessionid")
    page.get_by_role("button", name="Approve with edits").click()
    page.get_by_role("link", name="Sign in again").click()
    page.get_by_label("Name").fill("reviewer")
    page.get_by_label("Password").fill("a long password")
    page.keyboard.press("Enter")
    expect(amount).to_have_value("20")
    assert answer_with(page, request, "Control+Enter").arguments == refund(20)

    expect_open(page, urgent)
    page.keyboard.press("n")
    page.keyboard.type("Hm")
    say(teammate, urgent, "deny")
    expect(page.locator(".inbox-status")).to_contain_text("teammate already denied this request")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)
    expect(page.get_by_label("Note to the agent")).to_have_value("Hm")


def test_on_a_phone_with_notifications_and_a_second_reviewer(site, visit, reviewer, teammate, agent):
    run = external_run(agent)
    request = ask(run)
    site.start()
    desk = visit(teammate, "/inbox/", permissions=["notifications"])
    wait_until_live(desk)
    phone = visit(
        reviewer, "/inbox/", viewport={"width": 360, "height": 740}, has_touch=True, color_scheme="dark"
    )
    phone.get_by_role("link", name=re.compile("claimed by teammate")).tap()
    expect(phone.locator(".inbox-status")).to_contain_text("teammate has this open")
    assert_accessible(phone)
    assert phone.evaluate("document.documentElement.scrollWidth") == 360
    phone.get_by_role("button", name="Take over").tap()
    expect(desk.locator(".inbox-status")).to_contain_text("reviewer has this open")
    phone.get_by_role("textbox", name="Comment").fill("I have the photo.")
    phone.get_by_role("button", name="Comment").tap()
    expect(desk.locator("#comments")).to_contain_text("I have the photo.")
    phone.goto("/settings/tokens/")
    expect(desk.locator(".inbox-status")).not_to_contain_text("has this open")
    assert not Claim.objects.filter(user=reviewer.user).exists()

    # A headless browser shows no notification and is always in front, so both are stood in for.
    desk.evaluate("""() => {
        document.hasFocus = () => false;
        window.Notification = class {
            static permission = "granted";
            static requestPermission = async () => "granted";
            constructor(title, { body }) { document.body.dataset.notified = body; }
        };
    }""")
    desk.get_by_role("button", name="Notify me").click()
    ask(run, "confirm", data={"action": "restart"})
    expect(desk.locator("body")).to_have_attribute("data-notified", "billing: Confirm: restart")

    phone.goto(request.get_absolute_url())
    phone.get_by_role("button", name="Approve", exact=True).tap()
    expect(phone.locator("#notices")).to_have_text("Approved.")
    expect(desk.locator(".inbox-row")).to_have_count(1)


def test_the_run_page_answers_one_of_two_requests_in_place(site, visit, reviewer, agent):
    run = external_run(agent)
    first, second = ask(run), ask(run)
    site.start()
    page = visit(reviewer, run.get_absolute_url())
    panels = [page.locator(f"#panel-{each.id}") for each in (first, second)]
    expect(panels[1]).to_be_visible()
    ready(page)
    page.keyboard.press("a")
    expect(page.locator("#notices")).to_contain_text("several requests are on this page")
    panels[0].get_by_role("button", name="Deny").click()
    page.keyboard.type("Not yet")
    panels[1].get_by_role("button", name="Edit").click()
    panels[1].get_by_label("amount", exact=True).fill("20")
    ready(page)
    page.keyboard.press("Control+Enter")
    expect(panels[1].locator("form")).to_have_count(0)
    expect(panels[0].get_by_label("Why?")).to_have_value("Not yet")
    assert (fresh(first).status, fresh(second).arguments) == ("pending", refund(20))
