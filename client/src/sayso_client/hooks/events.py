"""Handling one event. The agents run a call whose hook fails, so here every failure is a denial."""

import json
import signal
import sys
import threading
from types import FrameType

from sayso_client.encoding import Json, as_text, describe
from sayso_client.errors import SaysoError
from sayso_client.hooks.conversation import Conversation
from sayso_client.hooks.credentials import find_credentials
from sayso_client.hooks.gate import CallGate
from sayso_client.hooks.protocols import Kind, Protocol, Verdict, required_text
from sayso_client.hooks.server import Server

REPORT_SECONDS = 20  # For an event that decides nothing, and so must not hold the agent up.
BLOCKING_STATUS = 2
# The agent is about to ask its own user, as Codex does to leave its sandbox. That stays the user's decision.
LEFT_TO_THE_AGENT = ("PermissionRequest",)


class EventHandler:
    def __init__(self, protocol: Protocol, wait: float) -> None:
        self.protocol, self.wait = protocol, wait
        self.kind: Kind | None = None
        self.is_ignored = False
        self.gate: CallGate | None = None
        self.verdict: Verdict | None = None
        self.note = ""
        self.failure: str | None = None

    def run(self) -> int:
        """Read the event, print the reply, and return the exit status."""
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, _interrupt)
        # In a thread, so that nothing that blocks (input, a lock, DNS, a slow reply) can outlast the wait.
        worker = threading.Thread(target=self._handle_or_note_failure, daemon=True)
        try:
            worker.start()
            worker.join(min(self.wait, REPORT_SECONDS))
            if self.kind == "call":
                worker.join(max(self.wait - REPORT_SECONDS, 0))
            failure = self._describe_timeout() if worker.is_alive() else self.failure
        except InterruptedError:
            failure = "The hook was stopped before it had an answer."
        return self._reply(failure)

    def _handle_or_note_failure(self) -> None:
        try:
            self._handle(_read_event())
        except BaseException as error:
            is_expected = isinstance(error, SaysoError)
            self.failure = str(error) if is_expected else f"sayso-hook failed ({describe(error)})."

    def _handle(self, event: Json) -> None:
        name = required_text(event, "hook_event_name")
        if name not in self.protocol.events:
            if "tool_name" in event and name not in LEFT_TO_THE_AGENT:
                raise SaysoError(f"{name} is not a tool event of {self.protocol.title}.")
            self.is_ignored = True
            return
        self.kind = self.protocol.events[name]
        conversation = Conversation(Server(find_credentials()), self.protocol, event)
        reply = as_text(event.get(self.protocol.reply_field) or "")
        match self.kind:
            case "call":
                self.gate = CallGate(conversation)
                use, cwd = self.protocol.tool_use(event), self.protocol.working_folder(event)
                self.verdict = self.gate.decide(use, cwd)
            case "result" | "failure":
                output, is_error = self.protocol.result(event)
                self.note = conversation.report_result(self.protocol.tool_use(event), output, is_error)
            case "prompt":
                conversation.begin_turn(as_text(event.get("prompt") or ""))
            case "reply":
                conversation.report_reply(reply)
            case "stop":
                states = {"aborted": "aborted", "error": "failed"}  # Only Cursor gives a status.
                conversation.end_turn(states.get(event.get("status", ""), "completed"), reply)
            case "exit":
                conversation.end_turn("aborted", None)

    def _describe_timeout(self) -> str:
        if self.gate and self.gate.waiting_at:
            return f"Nobody has decided yet at {self.gate.waiting_at}. Repeat the same call to keep waiting."
        return "No answer came in time. The run may be paused, or Sayso may be down."

    def _reply(self, failure: str | None) -> int:
        if self.is_ignored:
            return 0
        if self.kind not in (None, "call"):
            if failure:
                print(f"sayso-hook: This was not reported. {failure}", file=sys.stderr)
            _print(self.protocol.answer_report(self.kind, self.note))
            return 0
        verdict = Verdict(False, f"Not run. {failure}") if failure or not self.verdict else self.verdict
        text = "\n\n".join(filter(None, [verdict.text, *(self.gate.guidance if self.gate else ())]))
        _print(self.protocol.answer_call(verdict._replace(text=text)))
        if self.kind == "call":
            return 0
        # The event is unknown, and so is the reply that it needs. Every agent blocks on this status.
        print(text, file=sys.stderr)
        return BLOCKING_STATUS


def _read_event() -> Json:
    try:
        # Unbuffered: at exit, Python aborts if another thread still holds a buffered reader's lock.
        with open(0, "rb", buffering=0, closefd=False) as source:
            event = json.loads(source.readall())
    except ValueError as error:
        raise SaysoError(f"The event is not JSON ({error}).") from None
    if not isinstance(event, dict):
        raise SaysoError("The event is not a JSON object.")
    return event


def _print(reply: Json | None) -> None:
    if reply is not None:
        print(json.dumps(reply), flush=True)


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise InterruptedError
