"""Events on their way from an agent to the pages that watch it."""

import json
import re
import selectors
import socket
import sqlite3
import threading
import time
from bisect import bisect_left
from contextlib import closing, contextmanager
from datetime import datetime

import psycopg
from websockets.client import ClientProtocol
from websockets.frames import Opcode
from websockets.sync.client import connect
from websockets.uri import parse_uri

from agentsite.home import DATABASE_FILE
from benchmarks.bench import MODES, percentiles, running, start_run, timed
from benchmarks.peer import langgraph_dev


def _socket_of(deployment, browser, run_id):
    cookie = {"Cookie": f"sessionid={browser.cookies['sessionid']}"}
    url = f"ws://127.0.0.1:{deployment.ports[0]}/ws/runs/{run_id}/"
    return {
        "uri": url,
        "origin": deployment.urls[0],
        "additional_headers": cookie,
        "max_size": None,
        "open_timeout": 60,
    }


def _text_deltas(block_id, count):
    return {"events": [{"block_id": block_id, "op": "delta", "data": {"content": "word "}}] * count}


@contextmanager
def _watched_run(deployment):
    api = deployment.api()
    run_id = start_run(api, "Talk.", agent="talker", external=True)
    with connect(**_socket_of(deployment, deployment.signed_in(), run_id)) as viewer:
        threading.Thread(target=lambda: all(viewer), daemon=True).start()
        yield lambda body: api.post(f"/invocations/{run_id}/events", json=body).raise_for_status()


def ingest(folder):
    with langgraph_dev(folder) as peer:
        theirs = sorted(peer.events_per_second() for _ in range(3))[1]
    yield f"langgraph dev streams {theirs:,.0f} events/s", None
    for mode, shape in MODES.items():
        with running(folder, **shape) as deployment, _watched_run(deployment) as post:
            ours = 50_000 / timed(
                lambda: [post(_text_deltas(f"text-{batch // 5}", 100)) for batch in range(500)]
            )
        yield (
            f"{mode} stores {ours:,.0f} events/s, {ours / theirs:.1f} times that",
            ours >= 2 * theirs if not shape else None,
        )


def deltas(folder):
    with running(folder) as deployment:
        seconds = []
        for batches in (10, 100, 1000):
            with _watched_run(deployment) as post:
                seconds.append(timed(lambda: [post(_text_deltas("text", 100)) for _ in range(batches)]))  # noqa: B023
    _, tenth, whole = seconds
    yield (
        f"10,000 deltas {tenth:.2f} s, 100,000 {whole:.2f} s: {whole / tenth:.1f} times",
        whole / tenth <= 12,
    )


def viewers(folder):
    for mode, shape in MODES.items():
        with running(folder, **shape) as deployment:
            browser, run_id = (
                deployment.signed_in(),
                start_run(deployment.api(), "Talk.", agent="talker", external=True),
            )
            received, sent = list(_broadcast(deployment, browser, run_id)), _stored_at(deployment)
            page = browser.get(f"/runs/{run_id}/").text
        fresh = {
            re.search(r' id="([^"]+)"', tag)[1]: digest
            for tag, digest in re.findall(r'(<[^<]* data-digest="([^"]+)"[^<]*>)', page)
        }
        delays, equal = [], 0
        for frames in received:
            seqs, digests = _replay([json.loads(text) for _, text in frames])
            delays += [frames[bisect_left(seqs, seq)][0] - moment for seq, moment in enumerate(sent, 1)]
            equal += bool(fresh) and fresh.items() <= digests.items()
        p50, p95 = percentiles(delays)
        rate = (len(sent) - 1) / (sent[-1] - sent[0])
        yield (
            f"{mode}: p50 {p50:.0f} ms, p95 {p95:.0f} ms at {rate:.1f} a second; "
            f"{equal} of 200 pages equal a fresh one",
            p95 < 100 and equal == 200,
        )


class Viewer:
    """Parses frames only at the end, to leave the CPU to the server. The run ends before a ping times out."""

    def __init__(self, port, uri, origin, additional_headers, **_):
        self.protocol = ClientProtocol(parse_uri(uri), origin=origin, max_size=None)
        self.socket, self.unread, self.frames = socket.create_connection(("127.0.0.1", port)), [], []
        handshake = self.protocol.connect()
        handshake.headers.update(additional_headers)
        self.protocol.send_request(handshake)
        self.parse()
        self.receive()

    def receive(self):
        data = self.socket.recv(2**16)
        self.unread.append((time.time(), data))

    def parse(self):
        for moment, data in self.unread:
            self.protocol.receive_data(data)
            events = self.protocol.events_received()
            self.frames += [
                (moment, each.data) for each in events if getattr(each, "opcode", 0) is Opcode.TEXT
            ]
        self.unread.clear()
        self.socket.sendall(b"".join(self.protocol.data_to_send()))


def _broadcast(deployment, browser, run_id):
    waiting, api = selectors.DefaultSelector(), deployment.api()
    for _ in range(200):
        viewer = Viewer(deployment.ports[0], **_socket_of(deployment, browser, run_id))
        waiting.register(viewer.socket, selectors.EVENT_READ, viewer)

    def talk():
        time.sleep(2)
        began = time.time()
        for number in range(400):
            time.sleep(max(0, began + number * 0.05 - time.time()))
            api.post(f"/invocations/{run_id}/events", json=_text_deltas(f"text-{number // 100}", 1))
        api.post(f"/invocations/{run_id}/finish", json={"state": "completed"})
        time.sleep(5)

    talker = threading.Thread(target=talk)
    talker.start()
    while talker.is_alive():
        for key, _ in waiting.select(0.1):
            key.data.receive()
    for key in waiting.get_map().values():
        key.data.parse()
        key.fileobj.close()
        yield key.data.frames


def _stored_at(deployment):
    """When each event's transaction began to store it, which is just before its commit."""
    statement = "SELECT at FROM runs_event ORDER BY seq"
    if deployment.postgres:
        with psycopg.connect(deployment.postgres.url) as database:
            return [at.timestamp() for (at,) in database.execute(statement)]
    with closing(sqlite3.connect(deployment.home / DATABASE_FILE)) as database:
        return [datetime.fromisoformat(f"{at}Z").timestamp() for (at,) in database.execute(statement)]


def _replay(frames):
    """The event that each frame reaches, and the digest of each part of the page at the end."""
    seqs, digests = [], {}
    for frame in frames:
        reached = [int(at[0]) for at in frame.get("cursor", {}).values()]
        seqs.append(max([*reached, *seqs[-1:]], default=0))
        digests |= {part["id"]: part["digest"] for part in frame.get("parts", [])}
    return seqs, digests
