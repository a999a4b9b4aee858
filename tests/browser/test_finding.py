import re

from playwright.sync_api import expect

from runs.models import Invocation
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.import_samples import SAMPLES, lines
from tests.support.model import Turn
from tests.support.runs import external_run

AGENTS = '''
from pathlib import Path
from runs.agent import Agent, tool

@tool
def look_up(order_id: str) -> str:
    """Find an order."""
    with Path("calls.txt").open("a") as calls:
        print(order_id, file=calls)
    return "Held at the Rotterdam depot."

support = Agent(name="support", tools=[look_up])
'''


def script(request):
    last = request["messages"][-1]
    return (
        Turn(f"I read: {last['content']}")
        if last["role"] == "tool"
        else Turn(calls=[("look_up", {"order_id": "A-7"})])
    )


def test_from_a_search_to_a_step_to_a_fork(site, visit, model, admin, agent):
    model.script = script
    site.agents(AGENTS).start()
    page = visit(admin, "/runs/")
    wait_until_live(page)
    expect(page.get_by_text("There are no runs yet")).to_be_visible()
    page.keyboard.press("n")
    page.get_by_label("Message", exact=True).fill("Where is my parcel?")
    external_run(agent)
    expect(page.locator("#results")).to_contain_text("Refund order A-1042.")
    assert_accessible(page)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#run-state")).to_have_text("Completed")
    original = Invocation.objects.get(agent="support", input="Where is my parcel?")

    page.goto("/runs/")
    page.keyboard.press("/")
    page.keyboard.type("rotterdam\n")
    expect(page).to_have_url(f"{site.url}/runs/?q=rotterdam")
    page.get_by_label("State").select_option("failed")
    expect(page).to_have_url(f"{site.url}/runs/?q=rotterdam&state=failed")
    expect(page.get_by_text("No run matches")).to_be_visible()
    page.go_back()
    expect(page.locator("#results")).to_contain_text("1 run")
    expect(page.get_by_label("State")).to_have_value("")
    assert_accessible(page)

    page.get_by_role("link", name=re.compile("^Result Held at the Rotterdam")).click()
    step = page.locator(".run-step[aria-current]")
    expect(step).to_contain_text("Held at the Rotterdam depot.")
    step.locator("> .run-actions").get_by_role("link", name="Fork").click()
    page.get_by_label("Result of look_up").fill("Delivered to a neighbour.")
    page.get_by_role("button", name="Start the fork").click()
    expect(page.locator("#run-content")).to_contain_text("I read: Delivered to a neighbour.")
    assert original.forks.count() == 1
    assert (site.folder / "calls.txt").read_text() == "A-7\n"


def test_an_upload_is_imported_by_the_worker_then_read_and_pruned(site, visit, admin):
    site.start()
    page = visit(admin, "/runs/import/")
    data = (lines(*SAMPLES.values()) + "{broken\n").encode("utf-16")
    page.get_by_label("Files").set_input_files(
        {"name": "mixed.jsonl", "mimeType": "text/plain", "buffer": data}
    )
    page.get_by_role("button", name="Import").click()
    expect(page.locator("#uploads")).to_contain_text("7 imported, 0 already here, 1 failed")
    expect(page.get_by_label("Problems")).to_contain_text("mixed.jsonl:8: not valid JSON")
    assert_accessible(page)
    page.get_by_role("link", name="Read the runs").click()
    expect(page.locator("#results")).to_contain_text("7 runs")

    page.goto(f"/sessions/{Invocation.objects.first().session_id}/")
    assert_accessible(page)
    page.get_by_role("link", name="Delete").click()
    page.get_by_role("button", name="Delete 1 run").click()
    expect(page.locator("#results")).to_contain_text("6 runs")

    page.goto("/admin/runs/invocation/")
    expect(page.locator("#result_list tbody tr")).to_have_count(6)

    page.goto("/settings/retention/")
    page.get_by_label("Days since").fill("0")
    page.get_by_role("button", name="Preview").click()
    assert_accessible(page)
    page.get_by_role("button", name="Delete 6 runs for good").click()
    expect(page.locator("#plan")).to_have_text("Deleted 6 runs.")
    assert not Invocation.objects.exists()
