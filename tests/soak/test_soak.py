"""Runs of every kind under faults, checked against what their tools really did.

SAYSO_TEST_SOAK_RUNS and SAYSO_TEST_SOAK_SEED set its size and its choices. The suite's mode is the soak's.
"""

import os
import random
import shutil
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

import pytest
from django.conf import settings

from tests.soak import faults, paths
from tests.soak.client import Client
from tests.support.deployment import Deployment
from tests.support.processes import missing
from tests.support.slack import Slack

pytestmark = pytest.mark.slow

RUNS = int(os.environ.get("SAYSO_TEST_SOAK_RUNS", 20))
SEED = int(os.environ.get("SAYSO_TEST_SOAK_SEED", 1))
AT_ONCE = 8 if RUNS < 1000 else 16
MIX = ("pay", "trace", "tip", "pay", "edit", "trace", "pay", "tip", "trace", "pay")


@contextmanager
def _noting(failure):
    try:
        yield
    except BaseException:
        failure.set()
        raise


class Soak:
    def __init__(self, deployment, slack):
        self.deployment, self.client = deployment, Client(deployment)
        self.kinds = {
            "pay": paths.Payments(deployment, self.client),
            "tip": paths.Tips(deployment, self.client, slack),
            "edit": paths.Edits(deployment, self.client),
            "trace": paths.Traces(deployment, self.client),
        }
        self.collector, self.replay = paths.Collector(deployment, self.client), paths.Replay(self.client)
        self.keys, self.numbers = [], count()
        self.has_met_each, self.is_broken = threading.Event(), threading.Event()

    def goes_on(self):
        # Until every kind of fault has struck, however few runs were asked for.
        return not self.is_broken.is_set() and (len(self.keys) < RUNS or not self.has_met_each.is_set())

    def load(self):
        with _noting(self.is_broken):
            while self.goes_on():
                number = next(self.numbers)
                kind = MIX[number % len(MIX)]
                self.keys.append(key := f"{kind}-{SEED}-{number:06}")
                self.kinds[kind].run(key)
                if kind == "pay" and number == RUNS // 50 * 10:
                    self.replay.start()
                if number % 500 == 499:
                    print(f"{time.strftime('%X')} {number + 1} runs", flush=True)

    def collect(self):
        with _noting(self.is_broken):
            while self.goes_on():
                self.collector.collect()
                time.sleep(1)

    def strike(self, kinds):
        chance = random.Random(SEED)
        while self.goes_on():
            for fault in chance.sample(kinds, len(kinds)):
                # Paced by the work done, or on a slow machine the faults would leave no time for any.
                due = max(len(self.keys), AT_ONCE) + chance.randint(1, 2 + min(RUNS // 15, 400))
                while self.goes_on() and len(self.keys) < due:
                    time.sleep(0.1)
                if self.goes_on():
                    fault(self.deployment, chance)
                    self.client.counts[fault.__name__] += 1
            self.has_met_each.set()

    def check(self, model):
        for name, kind in self.kinds.items():
            kind.check([key for key in self.keys if key.startswith(name)])
        assert set(self.kinds["pay"].effects()) <= set(self.keys)
        assert Counter(run["state"] for run in self.client.every("/invocations")) == {
            "completed": len(self.keys)
        }
        self.client.check()
        self.replay.check(model)
        self.collector.check()


@pytest.mark.timeout(900 + 3 * RUNS)
def test_nothing_is_lost_repeated_or_stuck(model, tmp_path):
    if not shutil.which("bwrap"):
        missing("bubblewrap is not installed")
    model.script = paths.script
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "README").write_text("A sample project.\n")
    shape = {"webs": 2, "workers": 2} if settings.SAYSO_SCALED else {}
    with (
        faults.small_disk(tmp_path / "home", mib=256 + RUNS // 10) as has_small_disk,
        closing(Slack()) as slack,
        Deployment(
            tmp_path,
            agents=paths.AGENTS,
            model_url=model.url,
            SAYSO_LEASE_SECONDS=str(faults.LEASE_SECONDS),
            **slack.environment,
            **shape,
        ) as deployment,
    ):
        kinds = [faults.kill_web, faults.freeze_past_lease, faults.stop_gently]
        if shape:
            kinds += [faults.kill_worker, faults.empty_redis, faults.crash_postgres]
        elif has_small_disk:
            kinds.append(faults.fill_disk)
        soak = Soak(deployment, slack)
        with ThreadPoolExecutor(AT_ONCE + 1) as pool, _noting(soak.is_broken):
            threads = [pool.submit(work) for work in [soak.collect, *[soak.load] * AT_ONCE]]
            soak.strike(kinds)
        for thread in threads:
            thread.result()
        soak.check(model)
        print(f"\nseed {SEED}, {len(soak.keys)} runs: {dict(soak.client.counts)}")
