"""Shared helpers. Each benchmark yields `(a line of figures, whether its target is met)`."""

import statistics
import subprocess
import sys
import time
import uuid
from contextlib import contextmanager

from agentsite.demo.model_server import ModelServer, Turn
from tests.support.deployment import Deployment
from tests.support.processes import ROOT, until

WORDS_PER_SECOND = 20
MODES = {"embedded": {}, "scaled": {"workers": 1}}

AGENTS = '''
import time
from runs.agent import Agent, tool

@tool(requires_permission=True)
def refund(key: str) -> str:
    """Refund an order."""
    now = time.time()
    with open("starts", "a") as starts:
        starts.write(f"{key} {now}\\n")
    return "refunded"

@tool
def look_up(key: str) -> str:
    """Look an order up."""
    return "one lamp, one chair"

support = Agent(name="support", tools=[refund, look_up])
'''


def script(request):
    """The input names the script. `slow N` streams two steps of N seconds, and any other refunds."""
    key, step = request["messages"][1]["content"], len(request["messages"]) // 2
    if key.startswith("slow"):
        words = "word " * (WORDS_PER_SECOND * int(key.split()[1]))
        return Turn(words, [("look_up", {"key": key})] if step == 1 else [], pause=1 / WORDS_PER_SECOND)
    if step == 1:
        return Turn("I will look, then refund.", [("look_up", {"key": key})] * 2, "First the order.")
    return Turn("It is due.", [("refund", {"key": key})]) if step == 2 else Turn("Done.")


@contextmanager
def running(folder, **shape):
    model = ModelServer(script)
    try:
        home = folder / uuid.uuid4().hex[:8]
        with Deployment(home, agents=AGENTS, model_url=model.url, **shape) as deployment:
            yield deployment
    finally:
        model.shutdown()


def percentiles(seconds):
    """p50 and p95, in milliseconds."""
    cuts = statistics.quantiles(seconds, n=20, method="inclusive")
    return cuts[9] * 1000, cuts[18] * 1000


def timed(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_times(actions, rounds):
    """Each action's median in milliseconds. They alternate, so that noise affects all alike."""
    times = [[timed(action) * 1000 for action in actions] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*times, strict=True)]


def start_run(api, text, **fields):
    reply = api.post("/invocations", json={"agent": "support", "input": text, **fields})
    return reply.raise_for_status().json()["id"]


def wait_for(api, run_id, state):
    until(lambda: api.get(f"/invocations/{run_id}").json()["state"] == state, 300)


def suspended_run(api):
    key = uuid.uuid4().hex
    wait_for(api, run_id := start_run(api, key), "suspended")
    return key, run_id, api.get(f"/requests?invocation_id={run_id}").json()["items"][0]["hitl_id"]


def time_to_tool(deployment, api, key, hitl_id):
    """From sending the answer to the first line of the tool."""
    sent, starts = time.time(), deployment.folder / "starts"
    api.post(f"/requests/{hitl_id}/answer", json={"decision": "approve"}).raise_for_status()
    line = until(
        lambda: starts.exists() and [each for each in starts.read_text().splitlines() if key in each]
    )
    return float(line[0].split()[1]) - sent


def resume_times(deployment, count):
    api, seconds = deployment.api(), []
    for _ in range(count + 3):
        key, run_id, hitl_id = suspended_run(api)
        seconds.append(time_to_tool(deployment, api, key, hitl_id))
        wait_for(api, run_id, "completed")
    return seconds[3:]


def multiply(deployment, run_id, copies):
    command = [sys.executable, "-m", "benchmarks.multiply", run_id, str(copies)]
    environment = deployment.env | {"DJANGO_SETTINGS_MODULE": "agentsite.settings"}
    subprocess.run(command, env=environment, cwd=ROOT, check=True)
