"""A scripted model: a local Chat Completions server whose replies come from a function."""

import json
import re
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from runs.protocol.strict_json import Json

SCRIPTED = "scripted"  # The model name that runs record.


@dataclass
class Turn:
    """One reply. A call is `(name, arguments)`; arguments given as a string are sent as they are."""

    text: str = ""
    calls: list[tuple[str, Json | str]] = field(default_factory=list)
    thinking: str = ""
    pause: float = 0.0  # Before each chunk.

    def deltas(self) -> Iterator[Json]:
        yield {"role": "assistant"}
        for key, text in (("reasoning_content", self.thinking), ("content", self.text)):
            yield from ({key: word} for word in re.findall(r"\s*\S+|\s+", text))
        for index, (name, arguments) in enumerate(self.calls):
            start = {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function"}
            yield {"tool_calls": [{"index": index, **start, "function": {"name": name, "arguments": ""}}]}
            for piece in re.findall(".{1,24}", _as_text(arguments), re.DOTALL):
                yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}

    def send(self, handler: "Handler", request: Json) -> None:
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": request["model"]}
        finish = "tool_calls" if self.calls else "stop"
        deltas = list(self.deltas())
        tokens = {
            "prompt_tokens": len(json.dumps(request["messages"])) // 4,
            "completion_tokens": len(deltas),
        }
        usage = tokens | {"total_tokens": sum(tokens.values())}
        if not request.get("stream"):
            choice = {"index": 0, "message": self.message(), "finish_reason": finish}
            handler.send_json(200, head | {"object": "chat.completion", "choices": [choice], "usage": usage})
            return
        head["object"] = "chat.completion.chunk"
        handler.start_events()
        for delta in deltas:
            time.sleep(self.pause)
            handler.send_event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
        handler.send_event(head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]})
        handler.send_event(head | {"choices": [], "usage": usage})
        handler.send_event("[DONE]")

    def message(self) -> Json:
        calls = [
            {
                "id": f"call_{uuid.uuid4().hex[:12]}",
                "type": "function",
                "function": {"name": name, "arguments": _as_text(arguments)},
            }
            for name, arguments in self.calls
        ]
        return {"role": "assistant", "content": self.text or None} | ({"tool_calls": calls} if calls else {})


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


class Handler(BaseHTTPRequestHandler):
    server: "ModelServer"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with suppress(ConnectionError):  # An aborted run hangs up.
            self.server.script(request).send(self, request)

    def send_json(self, status: int, body: Json, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def start_events(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()

    def send_event(self, data: Json | str) -> None:
        self.wfile.write(f"data: {_as_text(data)}\n\n".encode())

    def log_message(self, format: str, *args: Any) -> None:
        pass


class ModelServer(ThreadingHTTPServer):
    """Serves `script(request) -> Turn` on a free loopback port, starting at once."""

    request_queue_size = 256

    def __init__(self, script: Callable[[Json], Turn]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.script = script
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=(0.05,), name="scripted-model", daemon=True).start()
