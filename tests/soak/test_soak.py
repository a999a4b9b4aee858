"""Gated runs under faults, checked against a ledger that the tool itself keeps.

SAYSO_TEST_SOAK_RUNS and SAYSO_TEST_SOAK_SEED set its size and its choices. The suite's mode is the soak's.
"""

import os
import random
import threading
import time
import uuid
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import pytest
from django.conf import settings

from tests.soak import faults
from tests.support.deployment import Deployment
from tests.support.model import Turn

pytestmark = pytest.mark.slow

RUNS = int(os.environ.get("SAYSO_TEST_SOAK_RUNS", 20))
SEED = int(os.environ.get("SAYSO_TEST_SOAK_SEED", 1))
AT_ONCE = 8
RUN_SECONDS = 300  # A run that takes longer is stuck.

AGENTS = '''
import time
from runs.agent import Agent, tool

@tool(requires_permission=True)
def pay(key: str, amount: int) -> str:
    """Pay."""
    time.sleep(0.2)
    with open("ledger", "a") as ledger:
        ledger.write(f"{key} {amount}\\n")
    time.sleep(0.2)
    return "paid"

payer = Agent(name="payer", tools=[pay])
'''


def script(request):
    if request["messages"][-1]["role"] == "user":
        return Turn(
            "I will pay.", [("pay", {"key": request["messages"][-1]["content"], "amount": 100})], pause=0.02
        )
    return Turn("That is settled.", pause=0.02)


class Soak:
    def __init__(self, deployment):
        self.deployment = deployment
        self.clients = [deployment.api(number, timeout=20) for number in range(len(deployment.webs))]
        self.decided, self.acknowledged = {}, {}
        self.reruns, self.counts = Counter(), Counter()

    def send(self, method, path, body=None):
        """Until some web process acknowledges it, as a careful client does."""
        headers, deadline = {"Idempotency-Key": uuid.uuid4().hex}, time.monotonic() + RUN_SECONDS
        while time.monotonic() < deadline:
            try:
                reply = random.choice(self.clients).request(method, path, json=body, headers=headers)
                if reply.status_code < 500:
                    assert reply.is_success, f"{method} {path}: {reply.text}"
                    return reply.json()
                self.counts["server errors"] += 1
            except httpx.TransportError:
                self.counts["lost connections"] += 1
            time.sleep(0.3)
        raise AssertionError(f"{method} {path} was never acknowledged")

    def effects(self):
        found, ledger = defaultdict(list), self.deployment.folder / "ledger"
        for line in ledger.read_text().splitlines() if ledger.exists() else ():
            found[line.split()[0]].append(int(line.split()[1]))
        return found

    def follow_run(self, number):
        key = f"run-{number}"
        run_id = self.send("POST", "/invocations", {"agent": "payer", "input": key})["id"]
        deadline = time.monotonic() + RUN_SECONDS
        while (run := self.send("GET", f"/invocations/{run_id}"))["state"] != "completed":
            assert time.monotonic() < deadline and run["state"] not in ("failed", "aborted"), run
            if run["state"] == "suspended":
                for request in self.send("GET", f"/requests?status=pending&invocation_id={run_id}")["items"]:
                    assert request["hitl_id"] not in self.acknowledged, "an acknowledged answer was lost"
                    answer = self.decide(key, request)
                    self.send("POST", f"/requests/{request['hitl_id']}/answer", answer)
                    self.acknowledged[request["hitl_id"]] = answer
            time.sleep(0.5)

    def decide(self, key, request):
        if request["hitl_type"] == "permission":
            assert key not in self.decided, f"{key} was asked for twice"
            amount = self.decided[key] = random.Random(f"{SEED} {key}").choice([100, 100, 40, None])
            edit = {"arguments": {"key": key, "amount": amount}} if amount == 40 else {}
            return {"decision": "approve" if amount else "deny", **edit}
        self.counts["unknown outcomes"] += 1
        if self.effects()[key]:
            return {"decision": "respond", "value": "It was paid."}
        self.reruns[key] += 1
        return {"decision": "approve"}

    def check(self, runs):
        effects = self.effects()
        assert set(effects) <= set(self.decided) and len(self.decided) == runs
        for key, amount in self.decided.items():
            assert set(effects[key]) == ({amount} if amount else set()), f"{key}: {amount} was approved"
            assert len(effects[key]) <= 1 + self.reruns[key], f"{key} ran again without a person's word"
        for hitl_id, answer in self.acknowledged.items():
            assert self.send("GET", f"/requests/{hitl_id}")["answer"].items() >= answer.items()
        states, cursor = Counter(), ""
        while cursor is not None:
            page = self.send("GET", f"/invocations?limit=1000{cursor and '&cursor=' + cursor}")
            states.update(run["state"] for run in page["items"])
            cursor = page["next"]
        assert states == {"completed": runs}
        self.counts["repeats that a person allowed"] = sum(len(each) > 1 for each in effects.values())


@contextmanager
def _noting(failure):
    try:
        yield
    except BaseException:
        failure.set()
        raise


@pytest.mark.timeout(900 + 3 * RUNS)
def test_nothing_is_lost_repeated_or_stuck(model, tmp_path):
    model.script = script
    shape = {"webs": 2, "workers": 2} if settings.SAYSO_SCALED else {}
    with (
        faults.small_disk(tmp_path / "home") as has_small_disk,
        Deployment(
            tmp_path,
            agents=AGENTS,
            model_url=model.url,
            SAYSO_LEASE_SECONDS=str(faults.LEASE_SECONDS),
            **shape,
        ) as deployment,
    ):
        kinds = [faults.kill_web, faults.freeze_past_lease, faults.stop_gently]
        if shape:
            kinds += [faults.kill_worker, faults.empty_redis, faults.crash_postgres]
        elif has_small_disk:
            kinds.append(faults.fill_disk)
        soak, chance, numbers = Soak(deployment), random.Random(SEED), iter(range(10**9))
        has_met_each, is_broken, taken = threading.Event(), threading.Event(), []

        def goes_on():
            # Until every kind of fault has struck, however few runs were asked for.
            return not is_broken.is_set() and (len(taken) < RUNS or not has_met_each.is_set())

        def load():
            with _noting(is_broken):
                while goes_on():
                    taken.append(number := next(numbers))
                    soak.follow_run(number)

        with ThreadPoolExecutor(AT_ONCE) as pool, _noting(is_broken):
            clients = [pool.submit(load) for _ in range(AT_ONCE)]
            while goes_on():
                for fault in chance.sample(kinds, len(kinds)):
                    # Paced by the work done, or on a slow machine the faults would leave no time for any.
                    due = max(len(taken), AT_ONCE) + chance.randint(1, 2 + RUNS // 15)
                    while goes_on() and len(taken) < due:
                        time.sleep(0.1)
                    if goes_on():
                        fault(deployment, chance)
                        soak.counts[fault.__name__] += 1
                has_met_each.set()
        for client in clients:
            client.result()
        soak.check(len(taken))
        print(f"\nseed {SEED}, {len(taken)} runs, {len(soak.acknowledged)} answers: {dict(soak.counts)}")
