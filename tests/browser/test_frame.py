import pytest
from playwright.sync_api import expect

from runs.actions.members import remove_member
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.runs import ask, external_run


def test_the_frame_counts_what_waits_and_heals_after_a_restart(site, visit, reviewer, agent):
    site.start()
    page = visit(reviewer, "/settings/tokens/")
    wait_until_live(page)
    ask(external_run(agent))
    expect(page).to_have_title("(1) Tokens · Sayso")
    assert_accessible(page)

    site.stop()
    expect(page.locator("#connection")).to_have_text("Reconnecting")
    ask(external_run(agent))
    site.start()
    wait_until_live(page)
    expect(page.locator("#waiting")).to_have_text("2")

    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("List these keys")


def test_a_removed_members_socket_closes(site, visit, admin, reviewer):
    site.start()
    page = visit(reviewer, "/settings/tokens/")
    wait_until_live(page)
    remove_member(reviewer.user.memberships.get(), by=admin.caller)
    expect(page.locator("#notices")).to_contain_text("You are no longer a member of default.")


@pytest.mark.parametrize("script", ["hx-ws.min", "app", "run-live"])
def test_a_page_goes_live_though_a_script_comes_late(site, visit, reviewer, agent, script):
    run = external_run(agent)
    site.start()
    page, held = visit(reviewer, "/healthz"), []
    page.route(f"**/{script}.*js*", lambda route: held.append(route))
    page.goto(f"/runs/{run.id}/", wait_until="commit")
    expect(page.locator("#connection")).to_be_visible()
    page.wait_for_timeout(500)  # Long enough for htmx to start without it.
    held[0].continue_()
    wait_until_live(page)
    ask(run)
    expect(page.locator("#waiting")).to_have_text("1")
    expect(page.locator("#main")).to_contain_text("A-1042")


def test_a_phone_does_not_squeeze_text_into_a_sliver(site, visit, admin, agent):
    run = external_run(agent)
    agent.api.post(
        f"/invocations/{run.id}/events",
        {"events": [{"block_id": "text-0123456789abcdef", "op": "delta", "data": {"content": "Hello."}}]},
    )
    site.start()
    page = visit(admin, "/annotate/", viewport={"width": 390, "height": 760})
    assert page.locator("h1").bounding_box()["height"] < 40
    page.goto(f"/runs/{run.id}/events/")
    assert page.locator(".run-events td").last.bounding_box()["width"] > 200
