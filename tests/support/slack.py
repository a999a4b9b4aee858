"""A stand-in for Slack on loopback: its Web API, and Socket Mode. It follows Slack's documentation."""

import itertools
import json
import threading
import time
import uuid
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block
from slack_sdk.models.views import View
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.processes import until

TEAM, BOT, CHANNEL = "T0SAMPLE", "B0SAMPLE", "C0SAMPLE01"
BOT_TOKEN, APP_TOKEN = "xoxb-sample-bot", "xapp-sample-app"
LOSE_REPLY = "lose the reply"


def objects_in(value):
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects_in(item)


def words_of(message):
    texts = (each["text"] for each in objects_in(message["blocks"]) if isinstance(each.get("text"), str))
    return "\n".join(texts)


def buttons_of(message):
    return {each["action_id"]: each for each in objects_in(message["blocks"]) if each.get("type") == "button"}


def check_blocks(blocks):
    """The SDK's own validators know most of Slack's limits."""
    assert len(blocks) <= 50
    for block in Block.parse_all(blocks):
        block.to_dict()


class Slack:
    """`faults[method]` lists what its next calls get: an HTTP status, an error's name or `LOSE_REPLY`."""

    def __init__(self):
        self.messages, self.private, self.dialogs, self.calls = [], [], [], []
        self.faults, self.acknowledged = defaultdict(list), {}
        self.sockets, self.connections, self.most_at_once = [], 0, 0
        self.retry_after = 1
        self._numbers = itertools.count(1)
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self._websocket = serve(self._listen, "127.0.0.1", 0, compression=None, close_timeout=0.2)
        threading.Thread(target=self._http.serve_forever, args=[0.02], daemon=True).start()
        threading.Thread(target=self._websocket.serve_forever, daemon=True).start()
        self.environment = {
            "SAYSO_SLACK_BOT_TOKEN": BOT_TOKEN,
            "SAYSO_SLACK_APP_TOKEN": APP_TOKEN,
            "SAYSO_SLACK_API_URL": f"http://127.0.0.1:{self._http.server_port}/api/",
        }

    def close(self):
        self.drop()
        self._websocket.shutdown()
        self._http.shutdown()
        self._http.server_close()

    def count(self, method):
        return sum(name == method for name, _ in self.calls)

    def _handler(self):
        slack = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                given = json.loads(body) if body.startswith("{") else dict(parse_qsl(body))
                status, reply = slack._call(
                    self.path.rpartition("/")[2], given, self.headers["Authorization"]
                )
                if status:
                    self.send_response(status)
                    self.send_header("Retry-After", str(slack.retry_after)) if status == 429 else None
                    self.end_headers()
                    self.wfile.write(json.dumps(reply).encode())

            def log_message(self, *_):
                pass

        return Handler

    def _call(self, method, given, authorization):
        self.calls.append((method, given))
        fault = self.faults[method].pop(0) if self.faults[method] else None
        if authorization != f"Bearer {APP_TOKEN if method == 'apps.connections.open' else BOT_TOKEN}":
            fault = "invalid_auth"
        if isinstance(fault, int):
            return fault, {"ok": False, "error": "ratelimited" if fault == 429 else "fatal_error"}
        try:
            check_blocks(given.get("blocks", []))
        except (SlackObjectFormationError, AssertionError):
            fault = "invalid_blocks"
        if fault not in (None, LOSE_REPLY):
            return 200, {"ok": False, "error": fault}
        reply = {"ok": True} | self._do(method, given)
        return (None if fault else 200), reply

    def _do(self, method, given):
        match method:
            case "auth.test":
                return {"team_id": TEAM, "team": "Sample workspace", "bot_id": BOT}
            case "apps.connections.open":
                return {"url": f"ws://127.0.0.1:{self._websocket.socket.getsockname()[1]}/link?ticket=sample"}
            case "chat.postMessage":
                self.messages.append(given | {"ts": self._stamp(), "bot_id": BOT})
                return {"ts": self.messages[-1]["ts"], "channel": given["channel"]}
            case "chat.update":
                for message in self.messages:
                    if (message["channel"], message["ts"]) == (given["channel"], given["ts"]):
                        message.update(given)
                        return {}
                return {"ok": False, "error": "message_not_found"}
            case "conversations.history":  # Newest first, and two to a page.
                found = [each for each in self.messages[::-1] if each["channel"] == given["channel"]]
                found = [each for each in found if float(each["ts"]) > float(given["oldest"])]
                start = int(given.get("cursor", 0))
                cursor = str(start + 2) if len(found) > start + 2 else ""
                return {"messages": found[start : start + 2], "response_metadata": {"next_cursor": cursor}}
            case "chat.postEphemeral":
                self.private.append(given)
                return {}
            case "views.open":
                View(**given["view"]).to_dict()
                self.dialogs.append(given["view"] | {"id": f"V{next(self._numbers)}"})
                return {}
        return {"ok": False, "error": "unknown_method"}

    def _stamp(self):
        return f"{int(time.time())}.{next(self._numbers):06}"

    def _listen(self, socket):
        socket.send(json.dumps({"type": "hello", "num_connections": len(self.sockets) + 1}))
        self.sockets.append(socket)
        self.connections += 1
        self.most_at_once = max(self.most_at_once, len(self.sockets))
        with suppress(ConnectionClosed):
            for text in socket:
                reply = json.loads(text)
                self.acknowledged[reply["envelope_id"]] = reply.get("payload") or {}
        self.sockets.remove(socket)

    def drop(self):
        for socket in list(self.sockets):
            socket.close(1001)

    def ask_to_reconnect(self):
        self.sockets[-1].send(json.dumps({"type": "disconnect", "reason": "refresh_requested"}))

    def send(self, payload, kind="interactive"):
        """Send an envelope, and return the payload of its acknowledgement."""
        envelope_id = str(uuid.uuid4())
        until(lambda: self.sockets)[-1].send(
            json.dumps({"type": kind, "envelope_id": envelope_id, "payload": payload})
        )
        until(lambda: envelope_id in self.acknowledged)
        return self.acknowledged[envelope_id]

    def click(self, user, message, action_id, team=TEAM):
        """The payload of a press on one of the message's buttons, as the message is now."""
        pressed = buttons_of(message)[action_id] | {"action_ts": self._stamp()}
        return self._interaction("block_actions", user, team) | {
            "container": {"type": "message", "message_ts": message["ts"], "channel_id": message["channel"]},
            "channel": {"id": message["channel"]},
            "message": json.loads(json.dumps(message)),
            "actions": [pressed],
        }

    def submission(self, user, typed, quick_reason=None):
        """The payload of the latest dialog, filled in."""
        values = {"typed": {"typed": {"type": "plain_text_input", "value": typed}}}
        if quick_reason:
            values["quick_reason"] = {"quick_reason": {"selected_option": {"value": quick_reason}}}
        view = self.dialogs[-1] | {"state": {"values": values}}
        return self._interaction("view_submission", user, TEAM) | {"view": view}

    def command(self, user, text, team=TEAM):
        sender = {"team_id": team, "user_id": user, "user_name": f"sample.{user.lower()}"}
        return sender | {"command": "/sayso", "text": text, "channel_id": CHANNEL}

    def _interaction(self, kind, user, team):
        sender = {"team": {"id": team}, "user": {"id": user, "team_id": team}}
        return sender | {"type": kind, "trigger_id": self._stamp()}

    def told(self, user):
        """What the user was told privately since the last call."""
        mine = [each for each in self.private if each["user"] == user]
        self.private[:] = [each for each in self.private if each not in mine]
        return "\n".join(map(words_of, mine))
