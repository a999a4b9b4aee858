import pytest
from playwright.sync_api import expect

from tests.support.browser import assert_accessible

pytestmark = pytest.mark.any_mode


def test_the_reference_leads_from_a_route_to_its_shape(browser, live_server):
    page = browser.new_page(viewport={"width": 1440, "height": 860})
    page.goto(f"{live_server.url}/api/v1/docs")
    page.get_by_role("link", name="Ask a person").click()
    route = page.locator("section:target")
    expect(route).to_contain_text("hitl_type")
    route.get_by_role("link", name="RequestOut").first.click()
    expect(page.locator("section:target")).to_contain_text("original_arguments")
    assert_accessible(page)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.close()
