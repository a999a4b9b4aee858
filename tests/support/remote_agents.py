"""A stand-in AG-UI server that plays back given replies, and short ways to drive a remote run."""

import json
import threading
from contextlib import suppress
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from django.utils import timezone

from runs.models import HitlRequest, Invocation, Status
from runs.models.blocks import with_data
from runs.worker.sweep import expire_requests
from tests.support.runs import fresh, work

STARTED = {"type": "RUN_STARTED", "threadId": "t", "runId": "r"}
FINISHED = {"type": "RUN_FINISHED", "threadId": "t", "runId": "r"}
APPROVAL_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "editedArgs": {"type": "object"},
        "reason": {"type": "string"},
    },
    "required": ["approved"],
}
TOOLS = [{"type": "function", "function": {"name": "refund", "parameters": {"type": "object"}}}]


def sse(*events):
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


def text(words, message_id="m1"):
    return [
        {"type": "TEXT_MESSAGE_START", "messageId": message_id, "role": "assistant"},
        {"type": "TEXT_MESSAGE_CONTENT", "messageId": message_id, "delta": words},
        {"type": "TEXT_MESSAGE_END", "messageId": message_id},
    ]


def call(call_id="c1", name="refund", arguments='{"order": "A1", "amount": 100}'):
    return [
        {"type": "TOOL_CALL_START", "toolCallId": call_id, "toolCallName": name},
        {"type": "TOOL_CALL_ARGS", "toolCallId": call_id, "delta": arguments},
        {"type": "TOOL_CALL_END", "toolCallId": call_id},
    ]


def result(content="refunded", call_id="c1"):
    return {
        "type": "TOOL_CALL_RESULT",
        "messageId": f"r-{call_id}",
        "toolCallId": call_id,
        "content": content,
    }


def interrupted(*interrupts):
    return FINISHED | {"outcome": {"type": "interrupt", "interrupts": list(interrupts)}}


def approval(call_id="c1", **fields):
    return {
        "id": f"i-{call_id}",
        "reason": "tool_call",
        "toolCallId": call_id,
        "responseSchema": APPROVAL_SCHEMA,
    } | fields


ASKS = sse(STARTED, *call(), interrupted(approval()))
DONE = sse(STARTED, *text("Done.", "done"), FINISHED)
REFUNDS = sse(STARTED, result(), *text("Done.", "done"), FINISHED)


def add_rule(admin, tool="refund", **rule):
    response = admin.api.post("/rules", {"tool": tool, **rule})
    assert response.status_code == 201, response.content


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        server.headers.append(self.headers)
        reply = server.replies[min(len(server.posts), len(server.replies)) - 1]
        with suppress(ConnectionError):
            reply(self) if callable(reply) else self.answer(reply)

    def answer(self, body, status=200, media="text/event-stream", **headers):
        self.send_response(status)
        for name, value in {"Content-Type": media, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def wait_for_hang_up(self):
        self.rfile.read(1)
        self.server.hung_up.set()

    def log_message(self, *arguments):
        pass


class Playback(ThreadingHTTPServer):
    """The nth POST gets the nth of `replies`, or the last: an event stream, or a function of the handler."""

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/agent"
        self.replies, self.posts, self.headers = [DONE], [], []
        self.hung_up = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class Remote:
    """One registered agent, used through the API as an admin would."""

    def __init__(self, admin):
        self.admin, self.run = admin, None

    def register(self, url, **options):
        response = self.admin.api.post("/agents", {"name": "remote", "url": url, **options})
        assert response.status_code == 201, response.content
        return self

    def queue(self, input="A1", **fields):
        response = self.admin.api.post("/invocations", {"agent": "remote", "input": input, **fields})
        assert response.status_code == 201, response.content
        self.run = Invocation.objects.get(id=response.json()["id"])
        return self.run

    def start(self, input="A1", **fields):
        self.queue(input, **fields)
        return self.work()

    def follow_up(self, input):
        return self.start(input, session_id=str(self.run.session_id))

    def work(self):
        work()
        self.run = fresh(self.run)
        return self.run

    def act(self, verb, body=None):
        response = self.admin.api.post(f"/invocations/{self.run.id}/{verb}", body)
        assert response.status_code < 300, response.content
        return self.work()

    @property
    def pending(self):
        return list(self.run.requests.filter(status=Status.PENDING).order_by("created_at"))

    def answer(self, request, decision, status=200, **fields):
        """`expire` and `cancel` count as decisions here."""
        if decision == "expire":
            HitlRequest.objects.filter(id=request.id).update(expires_at=timezone.now() - timedelta(seconds=1))
            expire_requests()
        else:
            verb, body = (
                ("cancel", {}) if decision == "cancel" else ("answer", {"decision": decision, **fields})
            )
            response = self.admin.api.post(f"/requests/{request.hitl_id}/{verb}", body)
            assert response.status_code == status, response.content
        return self.work()

    def decide(self, decision, **fields):
        [request] = self.pending
        return self.answer(request, decision, **fields)

    def blocks(self, kind):
        return [block.data for block in with_data(self.run.blocks.filter(kind=kind).order_by("first_seq"))]

    @property
    def messages(self):
        return [message.body for message in self.run.messages.order_by("index")]
