import threading

from playwright.sync_api import expect

from reviews.screening.opinions import INSTRUCTIONS
from runs.models import Invocation, Rule
from tests.support.browser import assert_accessible, wait_until_live
from tests.support.model import Turn
from tests.support.processes import until
from tests.support.screening import POLICY, ask_refund, by_amount
from tests.support.teams import refund, say

AGENTS = '''
from runs.agent import Agent, tool

@tool(requires_permission=True)
def refund(order_id: str, amount: float) -> str:
    """Refund an order."""
    return "Refunded."

support = Agent(name="support", tools=[refund])
'''


def test_from_a_policy_to_a_run_that_goes_on_by_itself(site, visit, model, admin, reviewer, agent):
    may_judge = threading.Event()

    def script(request):
        if request["messages"][0]["content"].startswith(INSTRUCTIONS[:40]):
            may_judge.wait(60)
            return by_amount(request)
        is_done = request["messages"][-1]["role"] == "tool"
        return Turn("Done.") if is_done else Turn(calls=[("refund", refund(40))])

    model.script = script
    for amount, decision in ((10, "approve"), (77, "deny"), (500, "deny")):
        say(reviewer, ask_refund(agent, amount), decision)
    site.agents(AGENTS).start()
    page = visit(admin, "/settings/screening/")
    page.get_by_label("Policy").fill(POLICY)
    page.get_by_label("Model").fill("judge")
    page.get_by_role("button", name="Turn screening on").click()
    page.get_by_role("button", name="Run on 3 past decisions").click()
    expect(page.get_by_text("0 of 3 judged")).to_be_visible()
    wait_until_live(page)
    page.get_by_label("Policy").fill("A draft.")
    may_judge.set()
    expect(page.get_by_role("button", name="Run on 3")).to_be_visible()
    expect(page.get_by_text("amount=77")).to_be_visible()
    page.get_by_role("button", name="Run on 3").click()
    expect(page.get_by_text("Save them first")).to_be_visible()
    expect(page.get_by_label("Policy")).to_have_value("A draft.")
    assert_accessible(page)

    page.get_by_role("link", name="Write a screened rule").click()
    expect(page.locator("#beside-save")).to_contain_text("1 of 2 refused calls")
    page.get_by_label("Tool", exact=True).fill("deploy")
    expect(page.locator("#beside-save")).to_contain_text("no refused call")
    page.get_by_label("Tool", exact=True).fill("refund")
    page.get_by_label("Spot check").fill("0")
    page.get_by_role("button", name="Save the rule").click()
    until(Rule.objects.exists)

    # The verdicts come while a reviewer reads. One reorders the list, and nothing else moves.
    may_judge.clear()
    opened, unsafe = ask_refund(agent, 20), ask_refund(agent, 900)
    page.goto(opened.get_absolute_url())
    wait_until_live(page)
    expect(page.get_by_text("Model: reading")).to_be_visible()
    page.get_by_label("Note to the agent").fill("Hm")
    watched = [page.locator(".inbox-call"), page.get_by_role("button", name="Approve a")]
    places = [each.bounding_box() for each in watched]
    may_judge.set()
    expect(page.locator(".inbox-bar").get_by_text("Model: safe")).to_be_visible()
    expect(page.locator(".inbox-row").first).to_have_id(f"row-{unsafe.id}")
    expect(page.locator(f"#row-{opened.id} a")).to_have_attribute("aria-current", "true")
    expect(page.get_by_label("Note to the agent")).to_have_value("Hm")
    assert [each.bounding_box() for each in watched] == places
    assert_accessible(page)

    run = site.api(admin).post("/invocations", json={"agent": "support", "input": "Refund it."}).json()
    until(Invocation.objects.filter(id=run["id"], state="completed").exists)
    assert Invocation.objects.get(id=run["id"]).requests.get().is_allowed_by_model
