"""The run's pages say what really happened, and lead to it."""

import re

from playwright.sync_api import expect

from runs.models import Event, Invocation
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.runs import external_run, fresh
from tests.support.wire import Status

AGENT = """
from runs.agent import Agent
helper = Agent(name="helper")
"""


def test_a_failed_model_call_is_found_and_an_earlier_run_says_what_followed(site, model, visit, reviewer):
    model.play(Status(400, "the zeppelin is too large"))
    api = site.agents(AGENT).start().api(reviewer)
    run = Invocation.objects.get(
        id=api.post("/invocations", json={"agent": "helper", "input": "Hi"}).json()["id"]
    )
    until(lambda: fresh(run).has_ended)

    page = visit(reviewer, "/runs/?q=zeppelin")
    page.locator(".find-hits a").click()
    expect(page.locator("#run-ending")).to_have_attribute("aria-current", "step")
    page.get_by_role("link", name="See the model call that failed").click()
    expect(page.locator(".notice.bad")).to_contain_text("the zeppelin is too large")

    for query in (
        str(run.id)[:8],
        str(run),
        f"{site.url}{run.get_absolute_url()}?ending",
        str(run.session_id)[:8],
    ):
        external_run(reviewer)
        page.goto("/runs/")
        wait_until_live(page)
        page.locator("[name=q]").fill(query)
        page.keyboard.press("Enter")
        expect(page.locator("#results tbody")).to_have_count(1)
        expect(page.locator(f"#run-{run.id}")).to_be_visible()

    page.goto(run.get_absolute_url())
    wait_until_live(page)
    page.get_by_role("link", name="Next error").click()
    expect(page.locator("#run-ending")).to_have_attribute("aria-current", "step")
    assert_accessible(page)
    assert "?ending" in reviewer.pages.get(f"{run.get_absolute_url()}jump/?to=error").url

    model.play(Turn("Hello.", thinking="A greeting."))
    page.get_by_role("button", name="Retry").click()
    expect(page.locator("#run-state")).to_have_text("Completed")
    expect(page.locator("#run-failed-call")).to_be_visible()
    events = [
        (each.block_id.partition("-")[0], each.data.get("status")) for each in Event.objects.order_by("seq")
    ]
    assert events.index(("thinking", "success")) < events.index(("text", "streaming"))

    model.play(Turn("Hello."), Turn("Again."))
    api.post("/invocations", json={"agent": "helper", "input": "More", "session_id": str(run.session_id)})
    expect(page.get_by_role("link", name="Read the next run")).to_be_visible()
    page.get_by_role("link", name="Next error").click()
    expect(page).to_have_url(re.compile(r"/steps/\d+/$"))


def test_two_calls_that_differ_far_into_their_arguments_do_not_look_the_same(site, visit, admin):
    runs = [external_run(admin) for _ in range(2)]
    for run, mode in zip(runs, ("require", "disable"), strict=True):
        arguments = f'{{"a": 1, "b": 2, "c": 3, "text": "{"setting " * 400}sslmode={mode}"}}'
        call = {"id": "c", "type": "function", "function": {"name": "write", "arguments": arguments}}
        admin.api.post(
            f"/invocations/{run.id}/messages", {"messages": [{"role": "assistant", "tool_calls": [call]}]}
        )
    site.start()
    page = visit(admin, f"{runs[0].get_absolute_url()}steps/")
    page.get_by_text("All of its arguments").click()
    expect(page.get_by_text("sslmode=require")).to_be_visible()
    page.goto(f"{runs[0].get_absolute_url()}compare/?with={runs[1].id}")
    differences = page.locator(".run-both", has_text="From left to right")
    expect(differences).to_contain_text("require")
    expect(differences).to_contain_text("disable")
    assert_accessible(page)
