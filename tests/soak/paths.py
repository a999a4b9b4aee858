"""The kinds of work in the soak. Each makes a `run(key)`, and at the end checks what really happened."""

import json
import random
import time
import uuid
from collections import Counter, defaultdict
from contextlib import suppress

from websockets.exceptions import ConnectionClosed

from tests.soak.client import RUN_SECONDS
from tests.support import traces
from tests.support.model import Turn
from tests.support.slack import CHANNEL, TEAM, buttons_of, words_of

AGENTS = '''
import time
from runs.agent import Agent, Workspace, tool

def record(key, amount):
    time.sleep(0.2)
    with open("ledger", "a") as ledger:
        ledger.write(f"{key} {amount}\\n")
    time.sleep(0.2)
    return "paid"

@tool(requires_permission=True, risk="low")
def pay(key: str, amount: int) -> str:
    """Pay."""
    return record(key, amount)

@tool(requires_permission=True, risk="medium")
def tip(key: str, amount: int) -> str:
    """Tip."""
    return record(key, amount)

payer = Agent(name="payer", tools=[pay])
tipper = Agent(name="tipper", tools=[tip])
coder = Agent(name="coder", workspace=Workspace("project"))
'''

SLACK_USER = "UOWNER"
SET_UP_SLACK = f"""
from django.contrib.auth.models import User
from reviews.models.slack import SlackLink
from reviews.notifications.targets import add_target
from runs.models import Caller, Project
from runs.models.requests import Risk
owner = User.objects.get(username="owner")
by = Caller.for_user(owner, Project.objects.get())
add_target("tips", "slack", "{CHANNEL}", ["request.opened"], min_risk=Risk.MEDIUM, by=by)
SlackLink.objects.create(user=owner, team_id="{TEAM}", slack_user="{SLACK_USER}")
"""


def choose(key, options):
    return random.Random(key).choice(options)


def is_safe(key):
    return key.startswith("tip-") and choose(key, [True, False])


def script(request):
    """The model of the agents, the screening and the eval. A run's input is its key, which names its kind."""
    messages = request["messages"]
    if messages[0]["content"].startswith("You screen the tool calls"):
        key = json.loads(messages[-1]["content"])["call"]["arguments"]["key"]
        return Turn(json.dumps({"reason": "A sample.", "verdict": "safe" if is_safe(key) else "unsafe"}))
    key = next(message["content"] for message in messages if message["role"] == "user")
    kind, step = key.partition("-")[0], sum(message["role"] == "assistant" for message in messages)
    if kind == "edit":
        # It appends, so a command that ran again without its files being put back would leave two lines.
        calls = [
            ("shell", {"command": f"echo {key} >> {key}; sleep 0.3"}),
            ("apply_changes", {"summary": key}),
        ]
    else:
        calls = [(kind, {"key": key, "amount": 100})]
    return Turn("I will do it." if calls[step:] else "That is settled.", calls[step : step + 1], pause=0.02)


def wait_until(condition, failure):
    deadline = time.monotonic() + RUN_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, failure
        time.sleep(0.5)
    return found


class Payments:
    """Gated calls that people approve, edit or deny, against a ledger that the tool itself keeps."""

    agent = "payer"

    def __init__(self, deployment, client):
        self.ledger, self.client = deployment.folder / "ledger", client
        self.decided, self.reruns = {}, Counter()

    def effects(self):
        found = defaultdict(list)
        for line in self.ledger.read_text().splitlines() if self.ledger.exists() else ():
            found[line.split()[0]].append(int(line.split()[1]))
        return found

    def run(self, key):
        def on_request(request):
            if request["hitl_type"] == "permission":
                return self.decide(key, request)
            self.client.counts["unknown outcomes"] += 1
            if self.effects()[key]:
                return self.client.answer(request, {"decision": "respond", "value": "It was paid."})
            self.reruns[key] += 1
            return self.client.answer(request, {"decision": "approve"})

        return self.client.follow_run(self.agent, key, on_request)

    def decide(self, key, request):
        assert key not in self.decided, f"{key} was asked for twice"
        amount = self.decided[key] = choose(key, [100, 100, 40, None])
        edit = {"arguments": {"key": key, "amount": amount}} if amount == 40 else {}
        self.client.answer(request, {"decision": "approve" if amount else "deny", **edit})

    def check(self, keys):
        effects = self.effects()
        assert set(self.decided) == set(keys)
        for key, amount in self.decided.items():
            assert set(effects[key]) == ({amount} if amount else set()), f"{key}: {amount} was approved"
            assert len(effects[key]) <= 1 + self.reruns[key], f"{key} ran again without a person's word"
            self.client.counts["repeats that a person allowed"] += len(effects[key]) > 1


class Tips(Payments):
    """A screened rule allows those that the model calls safe. People deny the rest, or approve in Slack."""

    agent = "tipper"

    def __init__(self, deployment, client, slack):
        super().__init__(deployment, client)
        self.slack, self.clicked = slack, {}
        deployment.run("shell", "-c", SET_UP_SLACK)
        client.send("PUT", "/screening", {"model": "scripted", "policy": "A sample policy."})
        client.send("POST", "/rules", {"effect": "allow", "tool": "tip", "screened": True, "spot_check": 0})

    def run(self, key):
        run = super().run(key)
        requests = self.client.send("GET", f"/requests?invocation_id={run['id']}")["items"]
        (permission,) = [each for each in requests if each["hitl_type"] == "permission"]
        if key not in self.decided:
            assert is_safe(key) and permission["screening"]["verdict"] == "safe", permission
            self.decided[key] = 100
            self.client.counts["allowed by screening"] += 1

    def decide(self, key, request):
        if not request["screening"] or key in self.clicked:
            return  # The run is stuck if the verdict never comes, or if the click is lost.
        assert request["screening"]["verdict"] != "safe", "the screened rule should have allowed it"
        if choose(f"deny {key}", [True, False]):
            self.decided[key] = None
            self.client.answer(request, {"decision": "deny"})
            return
        self.decided[key] = 100
        (message,) = wait_until(lambda: self.messages_about(key), f"{key} was never posted")
        click = self.clicked[key] = self.slack.click(SLACK_USER, message, "approve")
        wait_until(lambda: self.deliver(click), f"the click on {key} was never acknowledged")
        self.client.counts["approvals in Slack"] += 1

    def deliver(self, click):
        """Whether it was acknowledged within Slack's three seconds."""
        envelope = {"type": "interactive", "envelope_id": uuid.uuid4().hex, "payload": click}
        with suppress(IndexError, ConnectionClosed):
            self.slack.sockets[-1].send(json.dumps(envelope))
        deadline = time.monotonic() + 3
        while envelope["envelope_id"] not in self.slack.acknowledged and time.monotonic() < deadline:
            time.sleep(0.1)
        return envelope["envelope_id"] in self.slack.acknowledged

    def messages_about(self, key):
        posted = (each for each in self.slack.messages[-100:] if "approve" in buttons_of(each))
        return [each for each in posted if key in words_of(each)]

    def check(self, keys):
        super().check(keys)

        def offers_nothing():
            return not any({"approve", "deny"} & buttons_of(each).keys() for each in self.slack.messages)

        wait_until(offers_nothing, "a Slack message was never updated")
        links = [buttons_of(each)["open"]["url"] for each in self.slack.messages]
        assert len(links) == len(set(links)), "a request has two Slack messages"


class Edits:
    """An agent appends a line in its workspace. The folder gets that line once if approved, or not at all."""

    def __init__(self, deployment, client):
        self.project, self.client, self.approved = deployment.folder / "project", client, {}

    def run(self, key):
        def on_request(request):
            assert key not in self.approved, f"{key} asked a second question: {request}"
            assert not (self.project / key).exists(), f"{key} was written before its approval"
            self.approved[key] = choose(key, [True, True, False])
            self.client.answer(request, {"decision": "approve" if self.approved[key] else "deny"})

        self.client.follow_run("coder", key, on_request)
        if self.approved[key]:
            assert (self.project / key).read_text() == f"{key}\n"
            (self.project / key).unlink()  # Every later session would copy it.

    def check(self, keys):
        assert set(self.approved) == set(keys)
        assert [each.name for each in self.project.iterdir()] == ["README"]


class Traces:
    """Spans come shuffled, in two batches that overlap. Each trace must end as one whole run."""

    def __init__(self, deployment, client):
        self.client, self.token = client, deployment.run("token", "--agent", "exporter").strip()

    def run(self, key):
        trace = {"trace": uuid.uuid5(uuid.NAMESPACE_OID, key).hex}
        asked = [traces.text("user", key)]
        refunded = [*asked, traces.asks(traces.REFUND), traces.results(c3="Refunded.")]
        spans = [
            traces.chat(2, 1, 1, asked, traces.asks(traces.REFUND), **trace),
            traces.tool(3, 1, 2, traces.REFUND, "Refunded.", **trace),
            traces.chat(4, 1, 3, refunded, traces.text("assistant", "Done."), **trace),
            traces.agent_span(1, 0, 0, 5, "traced", **trace),
        ]
        random.Random(key).shuffle(spans)
        for batch in (spans[:3], spans[2:]):
            assert self.client.send("POST", "/v1/traces", traces.body(*batch), token=self.token) == {}

    def check(self, keys):
        def are_whole():
            runs = [run for run in self.client.every("/invocations") if run["agent"] == "traced"]
            found = [
                (run["input"], run["output"], run["state"], run["usage"].get("input_tokens")) for run in runs
            ]
            return Counter(found) == Counter((key, "Done.", "completed", 20) for key in keys)

        wait_until(are_whole, "an acknowledged span is missing or counted twice")


class Collector:
    """Follows the audit feed during the faults. Its copy must equal the log."""

    def __init__(self, deployment, client):
        self.client, self.token = client, deployment.run("token", "--auditor", "collector").strip()
        self.cursor, self.copy = "", []

    def collect(self):
        page = {"next": True}
        while page["next"]:
            page = self.client.send("GET", f"/audit?limit=1000&cursor={self.cursor}", token=self.token)
            self.copy += [entry["id"] for entry in page["items"]]
            self.cursor = page["cursor"]

    def check(self):
        whole = [entry["id"] for entry in self.client.every("/audit")]
        self.collect()
        assert self.copy[: len(whole)] == whole and len(set(self.copy)) == len(self.copy)
        self.client.counts["audit entries"] = len(whole)


class Replay:
    """An eval of the payments so far runs during the faults. Its candidate makes the original calls again."""

    def __init__(self, client):
        self.client, self.path = client, None

    def start(self):
        started = self.client.send("POST", "/evals", {"model": "candidate", "filters": {"agent": "payer"}})
        self.path = f"/evals/{started['id']}"

    def check(self, model):
        wait_until(lambda: self.client.send("GET", self.path)["state"] == "done", "the eval is stuck")
        ended = self.client.send("GET", self.path)
        cases, bad = ended["selection"]["cases"], ended["selection"]["bad_cases"]
        counts = {name: count for name, count in ended["counts"].items() if count}
        assert cases and Counter(counts) == Counter(cases=cases, repeated=bad, kept=cases - bad)
        self.client.counts["eval cases"] = cases
        self.client.counts["eval calls"] = sum(each["model"] == "candidate" for each in model.requests)
