from playwright.sync_api import expect

from runs.actions.control import abort
from runs.models import Invocation
from tests.support.browser import assert_accessible
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.runs import external_run

AGENTS = '''
from runs.agent import Agent, tool

@tool
def read(page: int) -> str:
    """Read a page."""
    return f"Page {page}."

reader = Agent(name="reader", tools=[read])
'''


def test_a_forks_edits_survive_its_cuts_and_a_deletion_keeps_to_its_list(site, visit, model, admin):
    model.play(*(Turn(calls=[("read", {"page": number})]) for number in range(1, 6)), Turn("Read."))
    site.agents(AGENTS).start()
    run = site.api(admin).post("/invocations", json={"agent": "reader", "input": "Read it."}).json()
    until(Invocation.objects.filter(state="completed").exists)

    page = visit(admin, f"/runs/{run['id']}/fork/?keep=4")

    def result_of(number):
        return page.get_by_label(f"Result of read(page={number})")

    def cut(way):
        with page.expect_navigation():
            page.get_by_role("button", name=f"Cut {way}").click()

    result_of(1).fill("Torn\nout.")
    result_of(3).fill('A "blank" <page>.')
    page.get_by_label("Add a user message").fill("Go on.")
    page.get_by_text("Instructions and model").click()
    page.get_by_label("Instructions").fill("Skim.")
    cut("earlier")
    expect(result_of(3)).to_have_count(0)
    expect(page.locator("main")).to_contain_text("left out, with 1 that you edited")
    assert_accessible(page)
    cut("later")
    cut("later")
    expect(result_of(1)).to_have_value("Torn\nout.")  # Though it is no longer among the last three.
    expect(result_of(3)).to_have_value('A "blank" <page>.')
    assert Invocation.objects.count() == 1
    page.get_by_role("button", name="Start the fork").click()
    until(Invocation.objects.filter(state="completed", forked_from=run["id"]).exists)
    system, *history = model.requests[-1]["messages"]
    assert system["content"].startswith("Skim.")
    said = [each["content"] for each in history if each["role"] != "assistant"]
    assert said[:6] == ["Read it.", "Torn\nout.", "Page 2.", 'A "blank" <page>.', "Page 4.", "Go on."]

    def follow_up():
        abort(external_run(admin, session_id=run["session_id"]), by=admin.caller)

    follow_up()
    page.goto(f"/sessions/{run['session_id']}/delete/")
    follow_up()
    page.get_by_role("button", name="Delete 2 runs").click()
    expect(page.get_by_role("alert")).to_contain_text("Nothing was deleted")
    assert Invocation.objects.count() == 4
    assert_accessible(page)
    page.get_by_role("button", name="Delete 3 runs").click()
    expect(page.get_by_text("Deleted 3 runs.")).to_be_visible()

    page.goto("/settings/retention/?days=0")
    late = external_run(admin)
    abort(late, by=admin.caller)
    Invocation.objects.filter(pk=late.pk).update(created_at=run["created_at"], ended_at=run["created_at"])
    page.get_by_role("button", name="Delete 1 run for good").click()
    expect(page.locator("#plan")).to_contain_text("Nothing was deleted")
    assert Invocation.objects.count() == 2
