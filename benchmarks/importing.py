"""Importing and searching coding runs. `coding_runs.py` says what they are made of."""

import json
import statistics
import subprocess
import sys
import time
import uuid
from functools import partial

import psutil

from benchmarks.bench import MODES, median_times, running
from benchmarks.coding_runs import Source, write_runs
from tests.support.deployment import Deployment
from tests.support.processes import ROOT

ROUNDS = 9
MOST_SEARCH_MS = 1500
# The commonest beginnings of words in the runs.
SEARCHES = {
    "twelve prefixes of three letters": "con* pro* sel* ret* imp* def* tes* val* str* err* cla* typ*",
    "twelve as short as allowed": "s* t* con* pro* ret* imp* def* val* err* cla* not* for*",
    "twelve of one letter, refused": "s* t* a* c* d* e* f* i* n* r* p* o*",
}


def import_floor(folder):
    source = Source()
    size = write_runs(folder / "runs", 100, source)
    repeats = "none repeated" if source.passes == 1 else "SOME REPEATED, since few packages are installed"
    yield f"100 sample runs, {size / 1e6:.1f} MB, made of this Python's source files: {repeats}", None

    rounds = [[_measure(which, folder / "runs") for which in ("floor", "sayso")] for _ in range(ROUNDS)]
    for clock, name in (("seconds", "time"), ("cpu", "CPU time")):
        floor, ours = (statistics.median(cost[clock] for cost in each) for each in zip(*rounds, strict=True))
        yield (
            f"{name}: {ours:.2f} s against a floor of {floor:.2f} s, {ours / floor:.1f} times",
            ours <= 5 * floor,
        )
    floor, ours = rounds[0]
    text = f"the database grows by {ours['growth'] / size:.2f} times the files"
    yield f"{text}, and the floor's by {floor['growth'] / size:.2f}", ours["growth"] <= 2 * size

    write_runs(folder / "more", 400, source)
    little, much = ours["memory"], _measure("sayso", folder / "more")["memory"]
    yield f"peak memory: {little:.0f} MiB for 100 runs, {much:.0f} MiB for 400", much <= 1.1 * little


def _measure(which, runs):
    """In a process of its own, and for Sayso in a new home."""
    deployment = Deployment(runs.with_name(uuid.uuid4().hex))
    if which == "sayso":
        deployment.run("adduser", "owner", "--role", "admin")
    command = [sys.executable, "-m", "benchmarks.measure_import", which, str(runs)]
    environment = deployment.env | {"DJANGO_SETTINGS_MODULE": "agentsite.settings"}
    process, peak = psutil.Popen(command, env=environment, cwd=ROOT, stdout=subprocess.PIPE), 0
    while process.poll() is None:
        peak = max(peak, process.memory_info().rss)
        time.sleep(0.05)
    assert process.returncode == 0
    return json.loads(process.stdout.read()) | {"memory": peak / 2**20}


def prefixes(folder):
    size = write_runs(folder / "runs", 500, Source())
    yield f"500 sample runs, {size / 1e6:.0f} MB; the run list's first page, with its hits", None
    for mode, shape in MODES.items():
        with running(folder, **shape) as deployment:
            deployment.run("import", folder / "runs")
            browser = deployment.signed_in()
            for name, query in SEARCHES.items():
                status = 422 if "refused" in name else 200
                (took,) = median_times([partial(_search, browser, query, status)], 3)
                yield f"{mode}: {name}, {took:.0f} ms", took <= MOST_SEARCH_MS


def _search(browser, query, status):
    page = browser.get("/runs/", params={"q": query})
    assert page.status_code == status and ("<mark" in page.text) == (status == 200)
