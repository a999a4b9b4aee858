"""How long an answer takes beside agents and jobs. In embedded mode, where they share a core and a lock."""

import random
import statistics
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psutil

from benchmarks.bench import running, timed
from sayso_client.requests import POLL_SECONDS
from tests.support.processes import ROOT, until

ANSWERS = 100
QUIET_SECONDS = 22  # An unfinished run is indexed after 10 s without change, which is checked every 10 s.
INDEXING_CORES = 0.12  # The sweep indexes for a fifth of each second.
SNAPSHOT_RUNS, WORDS_PER_RUN = 40, 60_000


class Reviewer:
    def __init__(self, deployment):
        self.api, self.server = deployment.api(), psutil.Process(deployment.webs[0].pid)

    def prepare(self):
        """Open the requests that are to be answered, and wait until the server is idle."""
        body = {"hitl_type": "permission", "tool_name": "refund", "arguments": {"amount": 480}}
        pending = [self.api.post("/requests", json=body).raise_for_status() for _ in range(ANSWERS)]
        until(lambda: self.cores(0.5) < 0.15, 120)
        return [each.json()["hitl_id"] for each in pending]

    def answer(self, hitl_ids, seconds=10):
        """How long each took, in milliseconds. They are spread over at least `seconds`."""
        times = []
        for hitl_id in hitl_ids:
            path, body = f"/requests/{hitl_id}/answer", {"decision": "approve"}
            times.append(1000 * timed(lambda p=path, b=body: self.api.post(p, json=b).raise_for_status()))
            time.sleep(seconds / ANSWERS)
        return times

    def cores(self, seconds):
        self.server.cpu_percent()
        time.sleep(seconds)
        return self.server.cpu_percent() / 100

    def index_everything(self):
        """Wait until the search index has caught up, which would otherwise count towards the next load."""
        time.sleep(QUIET_SECONDS)
        until(lambda: self.cores(2) < INDEXING_CORES, 120)

    def runs(self, agent, **filters):
        return self.api.get("/invocations", params={"agent": agent, "limit": 1000, **filters}).json()["items"]


def _p90(times):
    return statistics.quantiles(times, n=10, method="inclusive")[8]


def _compared(load, times, alone, target):
    ratio = _p90(times) / _p90(alone)
    text = f"beside {load}: p90 {_p90(times):.0f} ms, {ratio:.1f} times; the slowest {max(times):.0f} ms"
    return text, ratio <= target


@contextmanager
def _agents(name, deployment, token):
    command = [sys.executable, "-m", "benchmarks.loads", name, deployment.urls[0], token]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE) as agents:
        yield
        assert agents.poll() is None


@contextmanager
def _snapshots(api, *, with_key):
    """Make snapshots back to back, so that answers overlap every stage. Yields those made so far."""
    enough, made = threading.Event(), []

    def make():
        while not enough.is_set() and len(made) < 50:
            name = uuid.uuid4().hex
            recipe = {"name": name, "format": "trajectories", "agent": "writer"}
            reply = api.post("/snapshots", json=recipe, headers={"Idempotency-Key": name} if with_key else {})
            made.append(reply.raise_for_status().json())

    with ThreadPoolExecutor(1) as pool:
        making = pool.submit(make)
        try:
            yield made
        finally:
            enough.set()
        making.result()


def _store_long_runs(api):
    choose = random.Random(0)
    words = ["".join(choose.choices("abcdefghijklmnop", k=7)) for _ in range(5000)]
    for _ in range(SNAPSHOT_RUNS):
        run = api.post("/invocations", json={"agent": "writer", "external": True}).json()["id"]
        messages = [
            {"role": role, "content": " ".join(choose.choices(words, k=WORDS_PER_RUN // 20))}
            for role in ("user", "assistant") * 10
        ]
        api.post(f"/invocations/{run}/messages", json={"messages": messages}).raise_for_status()
        api.post(f"/invocations/{run}/finish", json={"state": "completed"}).raise_for_status()


def contention(folder):
    with running(folder) as deployment:
        reviewer, token = Reviewer(deployment), deployment.run("token", "--agent", "load").strip()
        api = deployment.api()
        alone = reviewer.answer(reviewer.prepare()) + reviewer.answer(reviewer.prepare())
        yield f"alone: p50 {statistics.median(alone):.0f} ms, p90 {_p90(alone):.0f} ms", None

        pending = reviewer.prepare()
        with _agents("stream", deployment, token):
            until(lambda: sum(run["seq"] > 0 for run in reviewer.runs("streamer")) == 50, 120)
            stored, began = sum(run["seq"] for run in reviewer.runs("streamer")), time.monotonic()
            times = reviewer.answer(pending)
            stored = sum(run["seq"] for run in reviewer.runs("streamer")) - stored
            rate = stored / (time.monotonic() - began)
        yield _compared(f"50 clients that stream ({rate:.0f} events/s stored)", times, alone, 5)

        pending = reviewer.prepare()
        with _agents("wait", deployment, token):
            until(lambda: time.sleep(1) or len(reviewer.runs("waiter", state="suspended")) == 200, 120)
            reviewer.index_everything()  # That happens once for each run, however long it waits.
            cores = reviewer.cores(POLL_SECONDS)
            yield _compared("200 clients that only wait", reviewer.answer(pending), alone, 2)
        yield f"the server's work for those 200: {cores:.2f} cores", cores < 0.1

        for number in range(300):
            condition = {"path": "command", "op": "command_prefix", "value": f"tool{number}"}
            rule = {"tool": "shell", "effect": "allow", "when": [condition]}
            api.post("/rules", json=rule).raise_for_status()
        pending = reviewer.prepare()
        with _agents("commands", deployment, token):
            until(lambda: reviewer.runs("coder", state="completed"), 120)
            times = reviewer.answer(pending)
        calls = len(reviewer.runs("coder", state="completed"))
        yield _compared(f"10 KB commands under 300 rules ({calls} ran)", times, alone, 5)

        _store_long_runs(api)
        reviewer.index_everything()
        for with_key in (True, False):
            pending = reviewer.prepare()
            with _snapshots(api, with_key=with_key) as made:
                times = reviewer.answer(pending, seconds=15)
            size = sum(file["bytes"] for file in made[0]["files"].values()) / 1e6
            load = f"{len(made)} snapshots of {size:.0f} MB, {'with' if with_key else 'without'} a key"
            yield _compared(load, times, alone, 5)
