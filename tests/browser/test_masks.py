import re

import pytest
from playwright.sync_api import expect

from reviews.models.snapshots import Snapshot
from tests.support.labels import label, refund_run

pytestmark = pytest.mark.any_mode


def test_a_mask_typed_just_before_a_download_or_a_snapshot_applies(site, visit, admin, agent):
    label(admin, refund_run(agent), 3, label="good")
    site.start()
    page = visit(admin, "/datasets/")
    mask, name = page.get_by_label("A regular expression"), page.get_by_label("Name", exact=True)

    name.fill("masked")
    mask.fill("broken")
    mask.press("Tab")
    expect(page).to_have_url(re.compile("redact=broken"))
    expect(name).to_have_value("masked")

    page.route("**/datasets/?*", lambda route: None if route.request.method == "GET" else route.continue_())
    mask.fill("lamp")  # No preview comes back any more.
    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert "The ******** in order A-1 is broken." in download.value.path().read_text()

    mask.fill("order")
    with page.expect_response(lambda response: response.request.method == "POST"):
        page.get_by_role("button", name="Make the snapshot").click(no_wait_after=True)
    assert Snapshot.objects.get(name="masked").recipe["filters"]["redact"] == ["order"]
