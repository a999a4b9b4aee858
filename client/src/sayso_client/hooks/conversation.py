"""Reporting an agent's conversation: it is a session, and each prompt is a run."""

import json
import os
from contextlib import AbstractContextManager, suppress
from typing import Any

from sayso_client.encoding import Json, as_text, without_none
from sayso_client.errors import Refused
from sayso_client.hooks.protocols import Protocol, ToolUse
from sayso_client.hooks.server import Server, new_id
from sayso_client.hooks.turns import Call, Turn, clear_turn, delete_old_turns, locked_turn

LONGEST_RESULT = 200_000
INTERRUPTED = "The agent was interrupted before it finished."


class Conversation:
    def __init__(self, server: Server, protocol: Protocol, event: Json) -> None:
        self.server, self.protocol, self.event = server, protocol, event
        self.name = f"{protocol.name}:{protocol.conversation_id(event)}"

    def turn(self) -> AbstractContextManager[Turn]:
        return locked_turn(f"{self.server.url} {self.name}")

    def begin_turn(self, prompt: str) -> None:
        """If the server is down, the prompt is kept, and the first call that reaches it starts the run."""
        delete_old_turns()
        with self.turn() as turn:
            previous = turn.copy()
            clear_turn(turn)
            turn["prompt"] = prompt
            self._finish(previous, "aborted", error=INTERRUPTED)
            self.ensure_run(turn)

    def end_turn(self, state: str, reply: str | None) -> None:
        with self.turn() as turn:
            if reply:
                self._report_reply(turn, reply)
            # A run that was aborted in Sayso is remembered, so that calls are denied until the next prompt.
            if self._finish(turn, state, error=INTERRUPTED if state == "aborted" else None):
                clear_turn(turn)

    def report_reply(self, reply: str) -> None:
        with self.turn() as turn:
            self._report_reply(turn, reply)

    def ensure_run(self, turn: Turn) -> str:
        if "run_id" not in turn:
            key = turn.setdefault("start_key", new_id())
            run_id = self._start_run(turn.get("prompt"), key)
            if history := turn.get("history"):  # Without it, "Yes, do that" would be a row's whole prompt.
                context = {"messages": history, "context": True}
                self.server.post(f"/invocations/{run_id}/messages", context, key=f"{key}-history")
            if "prompt" in turn:
                messages = [{"role": "user", "content": turn["prompt"]}]
                body = without_none(messages=messages, model=self.event.get("model") or None)
                self.server.post(f"/invocations/{run_id}/messages", body, key=f"{key}-prompt")
            turn["run_id"] = run_id
        return turn["run_id"]

    def _start_run(self, prompt: str | None, key: str) -> str:
        metadata = {"conversation": self.name, "host": os.uname().nodename}
        body = {
            "agent": self.protocol.name,
            "external": True,
            "input": prompt,
            "session_id": self.name,
            "metadata": metadata,
        }
        try:
            return str(self.server.post("/invocations", body, key=key)["id"])
        except Refused as error:
            if error.code != "session_busy":
                raise
        # The end of the previous turn never reached the server.
        for state in ("running", "suspended", "paused"):
            for run in self.server.get(f"/invocations?agent={self.protocol.name}&state={state}")["items"]:
                if run["metadata"].get("conversation") == self.name:
                    self._finish({"run_id": run["id"]}, "aborted", error=INTERRUPTED)
        return str(self.server.post("/invocations", body, key=key)["id"])

    def show_call(self, run_id: str, call: Call) -> None:
        data = {"name": call["name"], "call_id": call["id"], "arguments": call["arguments"]}
        self._emit(run_id, {"block_id": call["id"], "kind": "tool_use", "data": data | {"status": "ready"}})

    def update_call(self, run_id: str, call: Call, **data: Any) -> None:
        self._emit(run_id, {"block_id": call["id"], "op": "patch", "data": data})

    def report_result(self, use: ToolUse, output: Any, is_error: bool) -> str:
        """Return the note on the call's approval, for an agent whose approval could not carry it."""
        text = as_text(output)
        if len(text) > LONGEST_RESULT:
            output = text = f"{text[:LONGEST_RESULT]}\n[{len(text) - LONGEST_RESULT:,} more characters]"
        with self.turn() as turn:
            if (call := _running_call(turn, use)) is None:
                return ""
            self.server.post(f"/requests/{call['id']}/result", {"output": output, "is_error": is_error})
            with suppress(Refused):  # The run was aborted while the tool ran.
                self.close_call(turn, call, "failed" if is_error else "success", text)
            return call["note"]

    def close_call(self, turn: Turn, call: Call, status: str, content: str) -> None:
        """Show the call's end, and add the call and its result to the transcript.

        They are added together, so that parallel calls still give a valid chat.
        """
        if turn.get("calls", {}).pop(call["id"], None) is None:
            return
        run_id, result_id, is_error = turn["run_id"], f"{call['id']}-result", status == "failed"
        result = {"tool_use_id": call["id"], "content": content, "is_error": is_error}
        self._emit(
            run_id,
            {"block_id": call["id"], "kind": "tool_use", "op": "patch", "data": {"status": status}},
            {"block_id": result_id, "kind": "tool_result", "parent_id": call["id"], "data": result},
        )
        function = {"name": call["name"], "arguments": json.dumps(call["arguments"], ensure_ascii=False)}
        tool_call = {"id": call["id"], "type": "function", "function": function}
        messages = [
            {"role": "assistant", "content": None, "tool_calls": [tool_call]},
            {"role": "tool", "tool_call_id": call["id"], "content": f"{content}\n\n{call['note']}".strip()},
        ]
        body = {"messages": messages, "block_ids": [call["id"], result_id]}
        self.server.post(f"/invocations/{run_id}/messages", body)

    def report_guidance(self, run_id: str, texts: list[str]) -> None:
        messages = [{"role": "user", "content": text} for text in texts]
        self.server.post(f"/invocations/{run_id}/messages", {"messages": messages})

    def _report_reply(self, turn: Turn, reply: str) -> None:
        run_id, block_id = self.ensure_run(turn), new_id()
        turn["reply"] = reply
        with suppress(Refused):  # The run was aborted.
            if self.protocol.events[self.event["hook_event_name"]] == "stop":
                self._close_open_calls(turn)  # They came before the final reply.
            self._emit(run_id, {"block_id": block_id, "kind": "text", "data": {"content": reply}})
            body = {"messages": [{"role": "assistant", "content": reply}], "block_ids": [block_id]}
            self.server.post(f"/invocations/{run_id}/messages", body)

    def _close_open_calls(self, turn: Turn) -> None:
        for call in list(turn.get("calls", {}).values()):
            if call["approved"] is None:
                self.close_call(turn, call, "skipped", "Not run: the agent stopped waiting for a decision.")
            else:
                self.close_call(turn, call, "unknown", "The agent reported no result for this call.")

    def _finish(self, turn: Turn, state: str, *, error: str | None) -> bool:
        """End the turn's run and cancel its open requests. Return False if it had ended or is gone."""
        if "run_id" not in turn:
            return True
        try:
            self._close_open_calls(turn)
            ending = {"state": state, "output": turn.get("reply"), "error": error}
            self.server.post(f"/invocations/{turn['run_id']}/finish", ending)
        except Refused as refusal:
            if refusal.code != "ended" and refusal.status != 404:
                raise
            return False
        return True

    def _emit(self, run_id: str, *events: Json) -> None:
        self.server.post(f"/invocations/{run_id}/events", {"events": events})


def _running_call(turn: Turn, use: ToolUse) -> Call | None:
    running = [call for call in turn.get("calls", {}).values() if call["approved"] is not None]
    if use.call_id:
        return next((call for call in running if call["agent_call_id"] == use.call_id), None)
    # The newest comes first: an older one may have been refused at the agent's own prompt.
    named = [call for call in reversed(running) if call["name"] == use.name]
    same = [call for call in named if use.arguments in (call["approved"], call["arguments"])]
    return same[0] if same else named[0] if len(named) == 1 else None
