from playwright.sync_api import expect

from runs.models import Invocation
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.inbox import ready
from tests.support.model import Turn
from tests.support.plans import CREW, crew_script, propose, task
from tests.support.processes import until
from tests.support.runs import fresh


def test_a_reviewer_edits_a_plan_and_steers_one_agent(site, model, visit, reviewer):
    model.script = crew_script(propose(task("look"), task("extra")), Turn("All done."))
    api = site.agents(CREW).start().api(reviewer)
    run = Invocation.objects.get(
        id=api.post("/invocations", json={"agent": "crew", "input": "Goal."}).json()["id"]
    )
    page = visit(reviewer, until(run.requests.first).get_absolute_url())
    expect(page.locator(".plan-graph rect")).to_have_count(2)
    assert_accessible(page)
    wide = page.viewport_size
    page.set_viewport_size({"width": 320, "height": 1200})
    expect(page.locator(".plan-tasks tbody tr").last).to_be_in_viewport(ratio=0.99)
    page.set_viewport_size(wide)

    ready(page)
    page.keyboard.press("e")
    tasks = page.locator(".plan-task")
    expect(tasks.first.get_by_label("Task")).to_be_focused()
    tasks.nth(1).get_by_role("button", name="Remove").click()
    tasks.first.get_by_label("Task").fill("Look closely.")
    page.get_by_role("button", name="Add a task").click()
    tasks.last.get_by_label("Id").fill("write")
    tasks.last.get_by_label("Who").select_option("writer")
    tasks.last.get_by_label("Task").fill("Write it up.")
    tasks.last.get_by_label("After").fill("extra")
    page.keyboard.press("Control+Enter")
    expect(page.get_by_text("depends on 'extra', which is not in the plan")).to_be_visible()
    expect(tasks.last.get_by_label("Task")).to_have_value("Write it up.")
    assert_accessible(page)
    tasks.last.get_by_label("After").fill("look")
    ready(page)
    page.keyboard.press("Control+Enter")

    scout = until(lambda: run.children.filter(state="suspended").first())
    page.goto(run.get_absolute_url())
    wait_until_live(page)
    page.locator("#slot-composer select").select_option("scout")
    page.locator("#run-text").fill("Mind the dates.")
    page.keyboard.press("Enter")
    until(scout.guidance.exists)
    page.get_by_role("button", name="Approve").first.click()
    expect(page.locator("#run-scroll").get_by_text("All done.")).to_be_visible()

    until(lambda: fresh(run).has_ended)
    page.set_viewport_size({"width": 390, "height": 760})
    page.goto(f"/runs/{run.id}/steps/")
    assert page.locator("td:has(.run-plain)").first.bounding_box()["width"] > 200
    assert [
        (child.agent, child.input.partition("\n")[0]) for child in run.children.order_by("created_at")
    ] == [("scout", "Look closely."), ("writer", "Write it up.")]
    told = [
        each["messages"][1]["content"][:4]
        for each in model.requests
        if each["messages"][-1]["content"] == "Human guidance: Mind the dates."
    ]
    assert told == ["Look"]
