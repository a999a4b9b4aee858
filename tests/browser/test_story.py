import httpx
from playwright.sync_api import expect

from tests.support.browser import Visitors, assert_accessible, wait_until_live
from tests.support.demo import Demo
from tests.support.inbox import ready
from tests.support.site import SAYSO

CALL = 'refund(order_id="A-1042", amount=480.00)'


def test_a_newcomer_lowers_a_refund_and_the_agent_goes_on(browser, tmp_path):
    with Demo(SAYSO, tmp_path) as demo:
        visit = Visitors(browser, demo)
        page = visit(None, demo.link)
        fetched = set()
        page.on("request", lambda request: fetched.add(request.url))
        wait_until_live(page)
        expect(page.get_by_text("scripted model")).to_be_visible()
        row = page.get_by_role("link").filter(has_text=CALL)
        expect(row).to_be_visible()
        second = visit(None, "/inbox/", storage_state=page.context.storage_state())
        expect(second.get_by_role("link").filter(has_text=CALL)).to_be_visible()
        for other in (
            "refunded or replaced?",
            "Delete the rotated",
            "write_file(",
            "Approve plan",
            "rm -rf data/",
        ):
            expect(page.get_by_role("link").filter(has_text=other)).to_be_visible()
        expect(page.locator(".inbox-bar")).to_contain_text("only the lamp is damaged")
        assert_accessible(page)
        watcher = page.context.new_page()
        watcher.goto(page.get_by_role("link", name="Open the run").get_attribute("href"))
        wait_until_live(watcher)

        page.bring_to_front()
        ready(page)
        page.keyboard.press("e")
        page.get_by_role("textbox", name="amount").fill("-5")
        page.keyboard.press("Control+Enter")
        expect(page.get_by_role("textbox", name="amount")).to_have_attribute("aria-invalid", "true")
        expect(page.get_by_role("textbox", name="amount")).to_have_value("-5")
        page.get_by_role("textbox", name="amount").fill("130")
        ready(page)
        page.keyboard.press("Control+Enter")

        expect(second.get_by_role("link").filter(has_text=CALL)).to_have_count(0)
        expect(watcher.get_by_text("I have refunded 130.00 on order A-1042").first).to_be_visible()
        assert demo.refunds("A-1042") == [130]
        assert_accessible(watcher)

        for shown in (page, watcher):
            loaded = shown.evaluate("performance.getEntriesByType('resource').map(each => each.name)")
            assert all(url.startswith(demo.url) for url in {*loaded, *fetched})
            assert (
                0 < sum(len(httpx.get(url).content) for url in set(loaded) if url.endswith(".js")) < 100_000
            )
        visit.close()
        assert not visit.errors
