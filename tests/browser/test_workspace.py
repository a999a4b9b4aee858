"""The demo's coding task in Chromium: a dozen steps, their diffs, and one approval with a file left out."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visitors, assert_accessible, wait_until_live
from tests.support.demo import Demo
from tests.support.inbox import ready
from tests.support.site import SAYSO
from tests.support.workspaces import require_sandbox


@pytest.mark.any_mode
def test_a_reviewer_reads_the_steps_and_approves_the_diff_once(browser, tmp_path):
    require_sandbox()
    with Demo(SAYSO, tmp_path) as demo:
        project = tmp_path / "demo" / "sample-project"
        visit = Visitors(browser, demo)
        page = visit(None, demo.link, viewport={"width": 1440, "height": 1400})  # The whole diff is seen.
        wait_until_live(page)
        page.get_by_role("link").filter(has_text="Apply changes:").click(timeout=120_000)
        expect(page.locator(".changes-file")).to_have_count(4)
        expect(page.locator("#detail")).to_contain_text("1 deleted")
        assert_accessible(page)

        hurried = page.context.new_page()
        hurried.set_viewport_size({"width": 1440, "height": 420})
        hurried.goto(page.url)
        for file in hurried.locator(".changes-file").all()[1:3]:  # Pressing again does not skip the middle.
            ready(hurried)
            hurried.get_by_role("button", name="Approve").first.click()
            expect(file).to_be_in_viewport()
        expect(hurried.get_by_text("there was more to see").first).to_be_visible()
        hurried.close()

        watcher = page.context.new_page()
        watcher.goto(page.get_by_role("link", name="Open the run").get_attribute("href"))
        wait_until_live(watcher)
        expect(watcher.locator(".run-tool_use")).to_have_count(13)
        watcher.get_by_text("shipping.sh (changed)").click()
        expect(watcher.locator(".run-fold .t-gi")).to_have_text("+if (( total >= FREE_FROM )); then")
        watcher.locator(".run-side").get_by_role("link", name="All changes").click()
        expect(watcher.get_by_role("button", name="Revert to before this")).to_have_count(4)
        assert_accessible(watcher)
        watcher.close()

        page.get_by_role("checkbox", name="Leave out rates.conf.bak").check()
        expect(page.get_by_role("button", name="Approve with edits")).to_be_visible()
        page.keyboard.press("Space")  # It scrolls, and changes no box.
        expect(page.locator("[data-left-out]")).to_have_text("Left out: rates.conf.bak")
        page.reload()
        expect(page.get_by_role("checkbox", name="Leave out rates.conf.bak")).to_be_checked()
        page.keyboard.press("Space")
        expect(page.locator("[data-left-out]")).to_have_text("Left out: rates.conf.bak")
        assert ">=" not in (project / "shipping.sh").read_text()
        ready(page)
        page.get_by_role("button", name="Approve with edits").click()
        demo.process.wait_until(lambda: ">=" in (project / "shipping.sh").read_text())
        assert (project / "rates.conf.bak").exists() and "100 0" in (project / "cases.txt").read_text()
        visit.close()
        assert not visit.errors
