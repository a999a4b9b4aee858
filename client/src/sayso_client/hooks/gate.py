"""Deciding one tool call: ask Sayso, wait for the answer, and spend an approval."""

import time
from contextlib import suppress

from sayso_client.decisions import Decision, json_equal
from sayso_client.encoding import Json
from sayso_client.errors import Refused, SaysoError
from sayso_client.hooks.conversation import Conversation
from sayso_client.hooks.protocols import ToolUse, Verdict
from sayso_client.hooks.server import new_id
from sayso_client.hooks.turns import Call

POLL_SECONDS = 20
PAUSE_SECONDS = 1.0
RESTART_SECONDS = 60.0  # How long a waiting call outlasts a server that is down.

ABORTED = "Not run. This task was ended in Sayso. Make no more tool calls, and wait for the user."
READ_FIRST = "Not run yet, because new guidance has arrived. Repeat the call if it still fits."


class CallGate:
    def __init__(self, conversation: Conversation) -> None:
        self.conversation, self.server = conversation, conversation.server
        self.protocol = conversation.protocol
        self.guidance: list[str] = []
        self.waiting_at: str | None = None  # The page of the request, while it is pending.
        self.run_id = ""

    def decide(self, use: ToolUse, cwd: str) -> Verdict:
        try:
            with self.conversation.turn() as turn:
                self.run_id = self.conversation.ensure_run(turn)
            self._collect_guidance()
            if self.guidance and not self.protocol.approval_carries_text:
                return Verdict(False, READ_FIRST)
            while (verdict := self._ask(self._open_call(use, cwd), use)) is None:
                pass
            return verdict
        except Refused as error:
            if error.code != "ended":
                raise
            return Verdict(False, ABORTED, ends_turn=True)

    def _collect_guidance(self) -> None:
        """Also waits while the run is paused."""
        while True:
            reply = self.server.post(f"/invocations/{self.run_id}/guidance", {})
            if texts := [each["message"] for each in reply["guidance"]]:
                self.guidance += texts
                self.conversation.report_guidance(self.run_id, texts)
            if reply["state"] != "paused":
                return
            time.sleep(PAUSE_SECONDS)

    def _open_call(self, use: ToolUse, cwd: str) -> Call:
        """The same call, if an earlier attempt left its request open. Otherwise a new one."""
        with self.conversation.turn() as turn:
            calls = turn.setdefault("calls", {})
            for call in calls.values():
                is_same = (call["name"], call["cwd"]) == (use.name, cwd)
                if call["approved"] is None and is_same and json_equal(call["arguments"], use.arguments):
                    return call
            call = Call(
                id=f"call_{new_id()}",
                agent_call_id=use.call_id,
                name=use.name,
                arguments=use.arguments,
                cwd=cwd,
                approved=None,
                note="",
            )
            self.conversation.show_call(self.run_id, call)
            calls[call["id"]] = call
            return call

    def _ask(self, call: Call, use: ToolUse) -> Verdict | None:
        """None if an identical call spent the approval first, so that this one needs its own."""
        body = {
            "hitl_type": "permission",
            "hitl_id": call["id"],
            "invocation_id": self.run_id,
            "tool_name": call["name"],
            "arguments": call["arguments"],
            "tool_call_id": call["id"],
            "block_id": call["id"],
            "data": {"cwd": call["cwd"]} if call["cwd"] else {},
        }
        request, path = self.server.post("/requests", body), f"/requests/{call['id']}"
        while True:
            request = self._wait_for_answer(call, request)
            decision = Decision.from_request(request)
            if decision.outcome not in ("approved", "edited"):
                return self._refuse(call, decision)
            try:
                spent = self.server.post(f"{path}/start", {})
            except Refused as error:
                if error.code == "already_started":
                    self._mark_spent(call, request)
                    return None
                if error.code not in ("paused", "not_approved"):
                    raise
                time.sleep(PAUSE_SECONDS)
                request = self.server.get(path)
            else:
                return self._allow(call, use, spent)

    def _wait_for_answer(self, call: Call, request: Json) -> Json:
        if request["status"] == "pending":
            self.waiting_at = request["url"]
            self.conversation.update_call(self.run_id, call, status="waiting")
        while request["status"] == "pending":
            time.sleep(0.1)  # Whatever cuts a poll short, this must not become a busy loop.
            poll = f"/requests/{call['id']}?wait={POLL_SECONDS}"
            request = self.server.get(poll, retry_for=RESTART_SECONDS)
        self.waiting_at = None
        return request

    def _refuse(self, call: Call, decision: Decision) -> Verdict:
        status = "denied" if decision.outcome == "denied" else "skipped"
        try:
            with self.conversation.turn() as turn:
                self.conversation.close_call(turn, call, status, decision.note)
        except SaysoError as error:  # The reviewer's reason matters more than a report that failed.
            if isinstance(error, Refused) and error.code == "ended":
                raise
        return Verdict(False, decision.note)

    def _allow(self, call: Call, use: ToolUse, request: Json) -> Verdict:
        edited = request["answer"]["arguments"] if request["answer"]["edited"] else None
        self._mark_spent(call, request, use)
        changes: Json = {}
        if edited is not None:
            self.protocol.check_edit(use, edited)
            changes = {"arguments": edited, "original_arguments": call["arguments"]}
        with suppress(SaysoError):  # The approval is spent, and the page's status must not waste it.
            self.conversation.update_call(self.run_id, call, status="running", **changes)
        return Verdict(True, _note_on_approval(request), edited)

    def _mark_spent(self, call: Call, request: Json, spent_by: ToolUse | None = None) -> None:
        with self.conversation.turn() as turn:
            if stored := turn.get("calls", {}).get(call["id"]):
                stored["approved"], stored["note"] = request["arguments"] or {}, _note_on_approval(request)
                if spent_by:
                    stored["agent_call_id"] = spent_by.call_id


def _note_on_approval(request: Json) -> str:
    """A rule's reason would repeat on most calls, and tells the model nothing."""
    return "" if request["answer"]["via"] == "rule" else Decision.from_request(request).note
