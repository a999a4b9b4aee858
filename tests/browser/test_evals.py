import threading

import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible, wait_until_live
from tests.support.evals import order_in, refunding, three_decisions


@pytest.mark.any_mode
def test_starting_following_comparing_and_queueing(site, visit, admin, agent, reviewer, model):
    three_decisions(agent, reviewer)
    last_reply = threading.Event()

    def script(request):
        if order_in(request) == "A-3":
            last_reply.wait(120)
        return refunding(130 if request["messages"][0]["role"] == "system" else 480)(request)

    model.script = script
    site.start()
    page = visit(admin, "/evals/")
    page.get_by_role("link", name="New eval").click()
    expect(page.locator("#estimate")).to_contain_text("3 cases")
    page.get_by_label("Base URL").fill("localhost")
    page.get_by_role("button", name="Start").click()
    expect(page.locator(".error")).to_contain_text("http or https")
    assert_accessible(page)
    page.get_by_label("Base URL").fill("")
    page.get_by_role("button", name="Start").click()
    wait_until_live(page)
    expect(page.locator("#eval")).to_contain_text("2 of 3 cases")
    last_reply.set()
    expect(page.locator("h1")).to_contain_text("Done")
    expect(page.locator("#count-repeated strong")).to_have_text("2")

    page.get_by_role("link", name="Try another").click()
    page.get_by_label("Instructions").fill("Refund only what broke.")
    page.get_by_label("Trials").fill("2")
    page.get_by_role("button", name="Start").click()
    expect(page.locator("#estimate")).to_contain_text("Not started")
    expect(page.locator("#estimate dd").nth(1)).to_have_text("6")
    page.get_by_role("button", name="Start").click()
    page.get_by_role("button", name="Queue the changed").click()
    expect(page.locator("#notices")).to_contain_text("Queued 2 comparisons")
    assert_accessible(page)

    page.get_by_role("button", name="Compare").click()
    expect(page.locator("h2").first).to_have_text("3 cases with different outcomes")
    page.get_by_role("link", name='refund(order_id="A-1", amount=480)').first.click()
    expect(page.get_by_label("The original")).to_contain_text("Only the lamp broke.")
    expect(page.get_by_label("Trial 2")).to_contain_text("130")
    assert_accessible(page)
