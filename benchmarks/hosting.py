"""Hosted runs: resuming, waiting, running side by side, and starting up."""

import socket
import time
from contextlib import ExitStack
from datetime import datetime
from functools import partial
from itertools import chain

import psutil
import psycopg

from benchmarks.bench import (
    MODES,
    multiply,
    percentiles,
    resume_times,
    running,
    start_run,
    suspended_run,
    time_to_tool,
    timed,
    wait_for,
)
from benchmarks.peer import langgraph_dev
from tests.support.processes import until


def resume(folder):
    with langgraph_dev(folder) as peer:
        theirs = percentiles([peer.resume_time() for _ in range(31)][1:])
        inside = percentiles(peer.library_resume_times())
    text = "langgraph dev: p50 {:.0f} ms, p95 {:.0f} ms; its library, in one process: p50 {:.1f} ms"
    yield text.format(*theirs, inside[0]), None
    for mode, shape in MODES.items():
        with running(folder, **shape) as deployment:
            ours = percentiles(resume_times(deployment, 100))
        ratios = [each / own for each, own in zip(theirs, ours, strict=True)]
        yield (
            "{}: p50 {:.1f} ms, p95 {:.1f} ms; 1/{:.0f} and 1/{:.0f} of that".format(mode, *ours, *ratios),
            min(ratios) >= 15,
        )


def _resources_held(deployment):
    """Threads and database connections, the minimum over a few idle seconds."""
    processes = [psutil.Process(each.pid) for each in [*deployment.webs, *deployment.workers]]
    samples = []
    for _ in range(15):
        time.sleep(0.2)
        if deployment.postgres:
            with psycopg.connect(deployment.postgres.url) as own:
                connections = own.execute(
                    "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'"
                ).fetchone()[0]
        else:
            connections = sum(file.path.endswith("-wal") for file in processes[0].open_files())
        samples.append((sum(each.num_threads() for each in processes), connections))
    return tuple(map(min, zip(*samples, strict=True)))


def _long_polls(deployment, stack, hitl_ids):
    for hitl_id in hitl_ids:
        poll = stack.enter_context(socket.create_connection(("127.0.0.1", deployment.ports[0])))
        head = f"Host: localhost\r\nAuthorization: Bearer {deployment.token}"
        poll.sendall(f"GET /api/v1/requests/{hitl_id}?wait=300 HTTP/1.1\r\n{head}\r\n\r\n".encode())
        yield poll


def waiting(folder):
    for mode, shape in MODES.items():
        with running(folder, **shape) as deployment, running(folder, **shape) as empty, ExitStack() as stack:
            api = deployment.api()
            hitl_ids = [
                api.post("/requests", json={"hitl_type": "confirm"}).json()["hitl_id"] for _ in range(1000)
            ]
            with ExitStack() as warming:  # The fixed pools fill on first use.
                list(_long_polls(deployment, warming, hitl_ids[:20]))
                resume_times(deployment, 30)
            resume_times(empty, 30)
            idle = _resources_held(deployment)
            multiply(deployment, suspended_run(api)[1], 10_000)
            polls = list(_long_polls(deployment, stack, hitl_ids))
            time.sleep(5)
            busy = _resources_held(deployment)
            # Alternating, so that noise affects both alike.
            rounds = [[resume_times(each, 10) for each in (empty, deployment)] for _ in range(10)]
            before, after = (percentiles(chain(*times))[0] for times in zip(*rounds, strict=True))
            api.post(f"/requests/{hitl_ids[-1]}/answer", json={"decision": "deny"})
            assert polls[-1].recv(100).startswith(b"HTTP/1.1 200")
        text = f"{mode}: threads {idle[0]} → {busy[0]}, connections {idle[1]} → {busy[1]}, "
        text += f"resume p50 {before:.1f} → {after:.1f} ms"
        yield text, busy[0] <= idle[0] and busy[1] <= idle[1] and after <= before * 1.1


def _finish(api, count):
    for _ in range(count):
        start_run(api, "slow 1")
    until(lambda: time.sleep(0.1) or not (_has_runs(api, "queued") or _has_runs(api, "running")), 900)


def _has_runs(api, state):
    return bool(api.get(f"/invocations?limit=1&state={state}").json()["items"])


def together(folder):
    with running(folder) as deployment:
        api = deployment.api()
        suspended = [suspended_run(api) for _ in range(5)]
        alone = timed(lambda: wait_for(api, start_run(api, "slow 10"), "completed"))
        runs = [start_run(api, "slow 10") for _ in range(50)]
        resumes = [time_to_tool(deployment, api, key, hitl_id) for key, _, hitl_id in suspended]
        busy = len({run["id"] for run in api.get("/invocations?state=running").json()["items"]} & set(runs))
        until(lambda: time.sleep(1) or not _has_runs(api, "running"), 300)
        ended = [api.get(f"/invocations/{run_id}").json() for run_id in runs]
    assert {run["state"] for run in ended} == {"completed"}
    lengths = [
        (datetime.fromisoformat(run["ended_at"]) - datetime.fromisoformat(run["created_at"])).total_seconds()
        for run in ended
    ]
    yield (
        f"one run alone {alone:.1f} s; each of 50 together {min(lengths):.1f} to {max(lengths):.1f} s",
        max(lengths) < alone * 1.5,
    )
    yield (
        f"five resumes meanwhile: at worst {max(resumes) * 1000:.0f} ms, with {busy} runs still running",
        busy == 50,
    )


def start(folder):
    with running(folder) as deployment:
        browser, seconds = deployment.signed_in(), []
        for _ in range(5):
            deployment.webs[0].stop()
            seconds.append(timed(lambda: (deployment.start_web(), browser.get("/inbox/").raise_for_status())))
        time.sleep(3)
        process = psutil.Process(deployment.webs[0].pid)
        idle, share = process.memory_info().rss / 2**20, process.cpu_percent(5)
        resume_times(deployment, 2)
        used = process.memory_info().rss / 2**20
    yield f"restart to the inbox: {sorted(seconds)[2]:.1f} s", sorted(seconds)[2] <= 4
    yield f"idle: {idle:.0f} MiB and {share:.1f}% of a core; {used:.0f} MiB once agents have run", idle < 150


def workers(folder):
    for threads in (4, 64):
        rates = {}
        with running(folder, workers=4, SAYSO_THREADS=str(threads)) as deployment:
            api = deployment.api()
            _finish(api, 16)
            for count in (4, 2, 1):
                for spare in deployment.workers[count:]:
                    spare.stop()
                runs = min(128, threads * count * 4)
                rates[count] = runs / timed(partial(_finish, api, runs))
        yield (
            f"{threads} threads each: " + ", ".join(f"{rates[n]:.1f} runs/s with {n}" for n in (1, 2, 4)),
            None,
        )
