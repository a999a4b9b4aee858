"""`langgraph dev`, LangGraph's development server, doing the same work on the same machine."""

import json
import subprocess
import time
from contextlib import contextmanager

import httpx

from tests.support.environments import python_with, quiet_environment
from tests.support.processes import Process, free_port, is_listening

GRAPHS = """
import time
from typing import TypedDict
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

class State(TypedDict, total=False):
    started: float
    events: int

def refund(state):
    interrupt("refund?")
    return {"started": time.time()}

def talk(state):
    write = get_stream_writer()
    for _ in range(state["events"]):
        write({"content": "word "})
    return {}

def graph(node, **options):
    return StateGraph(State).add_node("only", node).add_edge(START, "only").compile(**options)

gated, talker = graph(refund), graph(talk)

if __name__ == "__main__":
    from langgraph.checkpoint.memory import InMemorySaver
    inside = graph(refund, checkpointer=InMemorySaver())
    for number in range(50):
        thread = {"configurable": {"thread_id": number}}
        inside.invoke({"events": 0}, thread)
        sent = time.time()
        print(inside.invoke(Command(resume="yes"), thread)["started"] - sent)
"""


class Peer:
    def __init__(self, client, python, folder):
        self.client, self.python, self.folder = client, python, folder

    def resume_time(self):
        wait = f"/threads/{self.client.post('/threads', json={}).json()['thread_id']}/runs/wait"
        self.client.post(wait, json={"assistant_id": "gated", "input": {"events": 0}}).raise_for_status()
        sent = time.time()
        reply = self.client.post(wait, json={"assistant_id": "gated", "command": {"resume": "yes"}})
        return reply.json()["started"] - sent

    def library_resume_times(self):
        printed = subprocess.check_output(
            [self.python, "graphs.py"], cwd=self.folder, env=quiet_environment(), text=True
        )
        return [float(line) for line in printed.split()]

    def events_per_second(self, count=10_000):
        """From its first event to its last, so its wait for a worker does not count against it."""
        body = {"assistant_id": "talker", "input": {"events": count}, "stream_mode": "custom"}
        with self.client.stream("POST", "/runs/stream", json=body) as stream:
            moments = [time.perf_counter() for line in stream.iter_lines() if line == "event: custom"]
        assert len(moments) == count
        return count / (moments[-1] - moments[0])


@contextmanager
def langgraph_dev(folder):
    python, port = python_with("langgraph-cli[inmem]"), free_port()
    (folder / "graphs.py").write_text(GRAPHS)
    graphs = {name: f"./graphs.py:{name}" for name in ("gated", "talker")}
    (folder / "langgraph.json").write_text(json.dumps({"dependencies": ["."], "graphs": graphs}))
    options = f"dev --no-browser --no-reload --host 127.0.0.1 --port {port}"
    command = [python.parent / "langgraph", *options.split()]
    offline = quiet_environment() | {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGGRAPH_NO_VERSION_CHECK": "true"}
    server = Process(command, folder / "peer.log", cwd=folder, env=offline)
    try:
        server.wait_until(lambda: is_listening(port))
        yield Peer(httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300), python, folder)
    finally:
        server.stop()
