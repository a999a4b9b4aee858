"""The real product over real sockets: its endpoint's streams, the protocol's own client, and the pages."""

import json
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import psutil
from playwright.sync_api import expect

from runs.models import Invocation
from tests.support.agui_client import Thread, of_type
from tests.support.browser import assert_accessible
from tests.support.environments import installed, quiet_environment
from tests.support.model import Turn
from tests.support.processes import program, until
from tests.support.remote_agents import ASKS, REFUNDS

AGENTS = '''
from runs.agent import Agent, tool

@tool(requires_permission=True)
def refund(order: str, amount: int) -> str:
    """Refund part of an order."""
    with open("effects", "a") as effects:
        print(order, amount, file=effects)
    return "refunded"

support = Agent(name="support", instructions="Help.", tools=[refund])
'''
REFUND = Turn(
    "Let me refund that now.", [("refund", {"order": "A1", "amount": 100})], thinking="Hm, so.", pause=0.03
)


class Halting(Turn):
    """Stops in mid-sentence until it is told to go on."""

    go_on = threading.Event()

    def deltas(self):
        return iter([{"role": "assistant"}, {"content": "Half"}, {"content": " and whole."}])

    def send(self, handler, request):
        send_event = handler.send_event
        handler.send_event = lambda data: ("whole" in str(data) and self.go_on.wait(120), send_event(data))
        super().send(handler, request)


def test_the_protocols_own_client_completes_an_interrupt_and_a_resume(site, model, reviewer):
    package, options = "@ag-ui/client@1.0.5", ["--prefix", ".", "--ignore-scripts", "--no-audit", "--no-fund"]
    folder = installed(package, [program("npm"), "install", *options, package])
    environment = quiet_environment() | {"NODE_PATH": str(folder / "node_modules")}
    model.play(REFUND, Turn("It is done.", pause=0.03))
    site.agents(AGENTS).start()
    script = Path(__file__).parent / "servers" / "round_trip.cjs"
    command = [program("node"), script, f"{site.url}/api/v1/agui/support", reviewer.token]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    seen = json.loads(done.stdout)
    assert [outcome["type"] for outcome in seen["outcomes"]] == ["interrupt", "success"]
    said = [message for message in seen["messages"] if message["role"] != "reasoning"]
    assert [message["role"] for message in said] == ["user", "assistant", "tool", "assistant"]
    assert (said[1]["content"], said[3]["content"]) == (REFUND.text, "It is done.")
    assert (site.folder / "effects").read_text() == "A1 40\n"


def test_streams_are_live_hold_no_thread_and_may_be_dropped(site, model, agent):
    model.play(Halting())
    api, thread = site.agents(AGENTS).start().api(agent), Thread(agent).add("Hello.")
    assert api.post("/agui/support", json={}).status_code == 422

    def until_half(stack):
        lines = stack.enter_context(api.stream("POST", "/agui/support", json=thread.body())).iter_lines()
        head = []
        while not head or "Half" not in head[-1]:
            head.append(next(lines))
        return head, lines

    with ExitStack() as dropped:
        streams = [until_half(dropped)]
        web = psutil.Process(site.web.pid)
        before = web.num_threads()
        streams += [until_half(dropped) for _ in range(30)]
        until(lambda: web.num_threads() < before + 10)
    with ExitStack() as kept:
        head, rest = until_half(kept)
        Halting.go_on.set()
        events = thread.take([*head, *rest])
    assert [event["delta"] for event in of_type(events, "TEXT_MESSAGE_CONTENT")] == ["Half", " and whole."]
    assert (Invocation.objects.get().state, len(model.requests)) == ("completed", 1)
    assert "Traceback" not in site.web.output


def test_an_agent_registered_in_the_browser_is_reviewed_there(site, visit, admin, server):
    server.replies = [ASKS, REFUNDS, lambda handler: handler.answer(b"", 401)]
    site.start()
    page = visit(admin, "/settings/agents/")
    page.get_by_label("Name").fill("billing")
    page.get_by_label("Address").fill(server.url)
    page.get_by_label("Headers").fill("Authorization: Bearer made-up-secret")
    page.get_by_role("button", name="Register").click()
    expect(page.get_by_role("row", name="billing")).to_contain_text("Authorization")
    assert "made-up-secret" not in page.content()
    assert_accessible(page)
    page.get_by_role("link", name="Change billing").click()
    assert_accessible(page)

    api = site.api(admin)
    run = api.post("/invocations", json={"agent": "billing", "input": "Refund A1."}).json()
    [request] = until(lambda: api.get("/requests").json()["items"])
    page.goto(run["url"])
    api.post(f"/requests/{request['hitl_id']}/answer", json={"decision": "approve"})
    expect(page.get_by_role("main")).to_contain_text("Done.")
    assert server.headers[1]["Authorization"] == "Bearer made-up-secret"

    page.goto(api.post("/invocations", json={"agent": "billing", "input": "Again."}).json()["url"])
    expect(page.get_by_role("main")).to_contain_text("HTTP 401")
