"""How time and memory grow with the data."""

import json
import secrets
import sqlite3
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
from playwright.sync_api import sync_playwright

from agentsite.home import DATABASE_FILE
from benchmarks.bench import MODES, median_times, multiply, running, suspended_run, time_to_tool, wait_for
from sayso_client import Sayso
from tests.support.browser import launch
from tests.support.site import SAYSO

PAINTED = """() => new Promise((done) => new PerformanceObserver((seen) => done(Math.max(
  seen.getEntries().at(-1).startTime, performance.getEntriesByType("navigation")[0].domContentLoadedEventEnd,
))).observe({ type: "largest-contentful-paint", buffered: true }))"""


def _write_conversations(path, count, steps):
    with path.open("w") as file:
        for number in range(count):
            messages = [{"role": "user", "content": f"Sample task {number} of {path.name}."}]
            for step in range(steps):
                function = {"name": "read_file", "arguments": json.dumps({"path": f"src/part_{step}.py"})}
                call = {"id": f"call_{step}", "type": "function", "function": function}
                text = f"Step **{step}**: I will read on."
                messages += [
                    {"role": "assistant", "content": text, "tool_calls": [call]},
                    {"role": "tool", "tool_call_id": call["id"], "content": "a line of code\n" * 40},
                ]
            print(json.dumps({"messages": [*messages, {"role": "assistant", "content": "Done."}]}), file=file)
    return path


def long_run(folder):
    with running(folder) as deployment, sync_playwright() as playwright:
        imported = deployment.run("import", _write_conversations(folder / "long.jsonl", 1, 500), "--json")
        url = f"{deployment.urls[0]}/runs/{json.loads(imported)['invocations'][0]}/"
        context = launch(playwright).new_context(viewport={"width": 1440, "height": 860})
        session_key = deployment.signed_in().cookies["sessionid"]
        context.add_cookies([{"name": "sessionid", "value": session_key, "url": deployment.urls[0]}])
        page, times = context.new_page(), []
        for _ in range(22):
            page.goto(f"{deployment.urls[0]}/runs/")
            time.sleep(1)
            page.goto(url)
            times.append(page.evaluate(PAINTED))
            time.sleep(1)
    median = statistics.median(times[1:])
    yield (
        f"painted with its scripts run: {median:.0f} ms ({min(times[1:]):.0f} to {max(times[1:]):.0f}); "
        f"{times[0]:.0f} ms as the server's first run page",
        median <= 330,
    )


def large_tables(folder):
    for mode, shape in MODES.items():
        with running(folder, **shape) as small, running(folder, **shape) as large:
            filled = [_fill(small, 10_000), _fill(large, 100_000)]
            time.sleep(5)
            for name in ("inbox", "run list", "run page"):
                tenth, whole = median_times([pages[name] for pages in filled], 41)
                yield (
                    f"{mode} {name}: {tenth:.0f} ms at a tenth, {whole:.0f} ms in full: ×{whole / tenth:.2f}",
                    whole <= 1.5 * tenth,
                )


def _fill(deployment, runs):
    """Store runs of ten blocks, 1% of them waiting. Returns a function to fetch each page."""
    api, browser = deployment.api(), deployment.signed_in()
    (key, done, hitl_id), waiting = suspended_run(api), suspended_run(api)[1]
    time_to_tool(deployment, api, key, hitl_id)
    wait_for(api, done, "completed")
    assert len(api.get(f"/invocations/{done}/blocks").json()["items"]) == 10
    multiply(deployment, done, runs * 99 // 100)
    multiply(deployment, waiting, runs // 100)
    paths = {"inbox": "/inbox/", "run list": "/runs/", "run page": f"/runs/{done}/"}
    return {name: lambda path=path: browser.get(path).raise_for_status() for name, path in paths.items()}


def backlog(folder):
    for mode, shape in MODES.items():
        with running(folder, **shape) as few, running(folder, **shape) as many:
            for deployment, pending in ((few, 60), (many, 20_000)):
                multiply(deployment, suspended_run(deployment.api())[1], pending - 1)
            browsers = [few.signed_in(), many.signed_in()]
            time.sleep(5)
            for path in ("/inbox/", "/inbox/list/"):
                pages = [lambda each=each, path=path: each.get(path).raise_for_status() for each in browsers]
                short, long = median_times(pages, 21)
                yield (
                    f"{mode} {path}: {short:.0f} ms at 60, {long:.0f} at 20,000: ×{long / short:.2f}",
                    long <= 1.5 * short,
                )


def storage(folder):
    with running(folder) as deployment:
        api = deployment.api()
        api.post("/rules", json={"tool": "write", "effect": "allow"}).raise_for_status()

        @Sayso(deployment.urls[0], deployment.run("token", "--agent", "writer").strip()).gate
        def write(path: str, text: str) -> str:
            return "written"

        def bytes_per_call(count, length):
            before = _database_bytes(deployment)
            for number in range(count):
                write(f"part-{number}.txt", secrets.token_hex(length // 2))
            time.sleep(3)  # For the search index.
            return [(new - old) / count for old, new in zip(before, _database_bytes(deployment), strict=True)]

        whole, replies = bytes_per_call(200, 20)
        yield f"a gated call: {whole / 1000:.1f} KB, of which stored replies are {replies / whole:.0%}", None
        yield f"one with a 2 MB argument: {bytes_per_call(3, 2_000_000)[0] / 1e6:.1f} MB", None

        large = {"hitl_type": "permission", "tool_name": "upload", "arguments": {"text": "x" * 2_000_000}}
        for _ in range(50):
            api.post("/requests", json=large).raise_for_status()
        deployment.webs[0].stop()
        deployment.start_web()
        server = psutil.Process(deployment.webs[0].pid)
        peak = idle = server.memory_info().rss
        with ThreadPoolExecutor(1) as pool:
            listing = pool.submit(_count_pending, deployment.api())
            while not listing.done():
                peak = max(peak, server.memory_info().rss)
                time.sleep(0.005)
        assert listing.result() == 50
        yield f"listing 50 such requests: the server grows from {idle >> 20} to {peak >> 20} MiB", None


def _database_bytes(deployment):
    """Of a compacted copy: the whole, and the stored replies' part."""
    with (
        closing(sqlite3.connect(deployment.home / DATABASE_FILE)) as database,
        closing(sqlite3.connect(":memory:", isolation_level=None)) as copy,
    ):
        database.backup(copy)
        sizes = []
        for statements in ("VACUUM", "DELETE FROM runs_storedreply; VACUUM"):
            copy.executescript(statements)
            sizes += copy.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()
    return sizes[0], sizes[0] - sizes[1]


def _count_pending(api):
    count, query = 0, {"status": "pending"}
    while True:
        page = api.get("/requests", params=query).raise_for_status().json()
        count, query["cursor"] = count + len(page["items"]), page["next"]
        if page["next"] is None:
            return count


def import_and_export(folder):
    costs = {"import": [], "export": []}
    for count in (300, 3000):
        with running(folder) as deployment:
            deployment.webs[0].stop()
            source, target = _write_conversations(folder / "many.jsonl", count, 10), folder / f"{count}.jsonl"
            costs["import"].append(_cost(deployment, "import", source))
            costs["export"].append(_cost(deployment, "export", "trajectories", "-o", target))
    for name, ((tenth, little), (whole, much)) in costs.items():
        text = f"{name}: 300 runs {tenth:.1f} s and {little:.0f} MiB, "
        text += f"3,000 runs {whole:.1f} s and {much:.0f} MiB"
        yield f"{text}: {whole / tenth:.1f} times", whole <= 12 * tenth and much <= 1.1 * little


def _cost(deployment, *arguments):
    """Seconds, and the most memory seen. `ru_maxrss` would start at this process's own size."""
    began, peak = time.perf_counter(), 0
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = psutil.Popen([*SAYSO, *map(str, arguments)], env=deployment.env, **quiet)
    while command.poll() is None:
        peak = max(peak, command.memory_info().rss)
        time.sleep(0.02)
    assert command.returncode == 0
    return time.perf_counter() - began, peak / 2**20
