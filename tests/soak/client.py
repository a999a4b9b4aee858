"""A careful client, which sends a request until some web process acknowledges it."""

import random
import time
import uuid
from collections import Counter

import httpx

RUN_SECONDS = 300  # A run that takes longer is stuck.
POLL_SECONDS = 2.0  # Polls compete with the runs for the server.


class Client:
    def __init__(self, deployment):
        self.webs = [deployment.api(number, timeout=20) for number in range(len(deployment.webs))]
        self.acknowledged, self.counts = {}, Counter()

    def send(self, method, path, body=None, *, token=None):
        headers, deadline = {"Idempotency-Key": uuid.uuid4().hex}, time.monotonic() + RUN_SECONDS
        if token:
            headers["Authorization"] = f"Bearer {token}"
        while time.monotonic() < deadline:
            web = random.choice(self.webs)
            is_otlp = path == "/v1/traces"
            try:
                reply = web.request(
                    method, web.base_url.join(path) if is_otlp else path, json=body, headers=headers
                )
                assert not (is_otlp and reply.status_code == 500), "an exporter would drop this batch"
                if reply.status_code < 500 and reply.status_code != 429:
                    assert reply.is_success, f"{method} {path}: {reply.text}"
                    return reply.json()
                self.counts["server errors" if reply.is_server_error else "busy replies"] += 1
            except httpx.TransportError:
                self.counts["lost connections"] += 1
            time.sleep(0.3)
        raise AssertionError(f"{method} {path} was never acknowledged")

    def every(self, path):
        cursor = ""
        while cursor is not None:
            page = self.send("GET", f"{path}?limit=1000{cursor and '&cursor=' + cursor}")
            yield from page["items"]
            cursor = page["next"]

    def answer(self, request, answer):
        self.send("POST", f"/requests/{request['hitl_id']}/answer", answer)
        self.acknowledged[request["hitl_id"]] = answer

    def follow_run(self, agent, key, on_request):
        """Start a hosted run, and pass each of its pending requests to `on_request` until it completes."""
        run_id = self.send("POST", "/invocations", {"agent": agent, "input": key})["id"]
        deadline = time.monotonic() + RUN_SECONDS
        while True:
            time.sleep(POLL_SECONDS)
            if (run := self.send("GET", f"/invocations/{run_id}"))["state"] == "completed":
                return run
            assert time.monotonic() < deadline and run["state"] not in ("failed", "aborted"), run
            if run["state"] == "suspended":
                for request in self.send("GET", f"/requests?status=pending&invocation_id={run_id}")["items"]:
                    assert request["hitl_id"] not in self.acknowledged, "an acknowledged answer was lost"
                    on_request(request)

    def check(self):
        stored = {request["hitl_id"]: request["answer"] for request in self.every("/requests")}
        for hitl_id, answer in self.acknowledged.items():
            assert stored[hitl_id].items() >= answer.items()
