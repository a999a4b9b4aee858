"""Follows the events of one exchange that are not messages: steps, state, activities and sub-agents."""

import time
from collections.abc import Sequence
from typing import Any

import jsonpatch
from ag_ui import core as ag
from jsonpointer import JsonPointerException
from pydantic import BaseModel

from runs.agui.remote.blocks import BlockWriter
from runs.models.remote import RemoteThread
from runs.protocol import strict_json
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

FLUSH_SECONDS = 1.0
# LangGraph's adapter keeps the conversation and its own input in the state. The page already shows them.
_HIDDEN_STATE_KEYS = ("messages", "tools", "ag-ui", "copilotkit")
_PATCH_ERRORS = (
    jsonpatch.JsonPatchException,
    JsonPointerException,
    LookupError,
    TypeError,
    ValueError,
    Invalid,
)


class ActivityTracker:
    def __init__(self, thread: RemoteThread, writer: BlockWriter) -> None:
        self.thread, self.writer = thread, writer
        self._running: dict[tuple[str | None, str], str] = {}
        self._recent_steps: dict[tuple[str | None, str], str] = {}
        self._sub_agents: set[str] = set()
        self._activities: dict[str, tuple[str, Json]] = {}
        self._state_block, self._state_shown = "", _visible_state(thread.state)
        self._stale: dict[str, Json] = {}  # Whole values, which are written at most every FLUSH_SECONDS.
        self._flushed_at = 0.0

    def follow(self, event: ag.BaseEvent) -> None:
        match event:
            case ag.StepStartedEvent():
                self._start_step(event.subagent_run_id, event.step_name)
            case ag.StepFinishedEvent():
                if block := self._running.pop((event.subagent_run_id, event.step_name), None):
                    self.writer.change(block, status="success")
            case ag.StateSnapshotEvent():
                self._set_state(event.snapshot)
            case ag.StateDeltaEvent():
                self._set_state(self._patched(self.thread.state, event.delta, "state"))
            case ag.ActivitySnapshotEvent() if event.message_id not in self._activities:
                data = {"type": event.activity_type, "content": event.content}
                block = self.writer.add("activity", dict(data), owner=event.subagent_run_id)
                self._activities[event.message_id] = (block, data)
            case ag.ActivitySnapshotEvent() if event.replace is not False:
                block, data = self._activities[event.message_id]
                data["content"] = event.content
                self._stale[block] = data
            case ag.ActivityDeltaEvent() if event.message_id in self._activities:
                block, data = self._activities[event.message_id]
                data["content"] = self._patched(data["content"], event.patch, "activity")
                self._stale[block] = data
            case ag.CustomEvent() if event.name != "on_interrupt":
                data = {"name": event.name, "value": event.value}
                self.writer.add("custom", data, owner=event.subagent_run_id)
            case ag.SubagentStartedEvent():
                data = {"agent": event.name, "task": event.description or "", "status": "running"}
                parent = self.thread.call_blocks.get(event.parent_tool_call_id)
                block = self.writer.add("sub_agent", data, parent=parent, owner=event.parent_subagent_run_id)
                self.writer.sub_agents[event.subagent_run_id] = block
                self.writer.sub_agent_names[event.subagent_run_id] = event.name
                self._sub_agents.add(block)
            case ag.SubagentFinishedEvent():
                suspended = event.outcome is not None and event.outcome.type == "suspended"
                status = "suspended" if suspended else "success"
                self._end_sub_agent(event.subagent_run_id, status=status, output=event.result)
            case ag.SubagentErrorEvent():
                self._end_sub_agent(event.subagent_run_id, status="failed", error=event.message)

    def flush(self, *, now: bool = False) -> None:
        if self._stale and (now or time.monotonic() - self._flushed_at > FLUSH_SECONDS):
            for block, data in self._stale.items():
                self.writer.replace(block, dict(data))
            self._stale, self._flushed_at = {}, time.monotonic()

    def close(self, status: str) -> None:
        self.flush(now=True)
        for block in (*self._running.values(), *self._sub_agents):
            self.writer.change(block, status=status)

    def _start_step(self, owner: str | None, name: str) -> None:
        # Parallel nodes alternate as the current step. While no other block intervenes, each keeps one block.
        if self.writer.last_kind != "node":
            self._recent_steps = {}
        if block := self._running.get((owner, name)) or self._recent_steps.get((owner, name)):
            self.writer.change(block, status="running")
        else:
            block = self.writer.add("node", {"node_id": name, "status": "running"}, owner=owner)
        self._running[owner, name] = self._recent_steps[owner, name] = block

    def _end_sub_agent(self, run_id: str, **data: Any) -> None:
        if block := self.writer.sub_agents.get(run_id):
            self._sub_agents.discard(block)
            self.writer.change(block, **data)

    def _set_state(self, state: Any) -> None:
        self.thread.state = state
        shown = _visible_state(state)
        if strict_json.same(shown, self._state_shown):
            return
        if self._state_block:
            self._stale[self._state_block] = shown
        else:
            self._state_block = self.writer.add("state", shown)
        self._state_shown = shown

    def _patched(self, value: Any, operations: Sequence[BaseModel], what: str) -> Any:
        """As the protocol says, a patch that does not apply is reported and changes nothing."""
        try:
            patched = jsonpatch.apply_patch(value, [each.model_dump(by_alias=True) for each in operations])
            strict_json.check_json(patched, what)
            return patched
        except _PATCH_ERRORS as error:
            message = f"A change to the agent's {what} did not apply, and was skipped: {str(error)[:200]}"
            self.writer.add("error", {"code": "patch_failed", "message": message, "recoverable": True})
            return value


def _visible_state(state: Any) -> Json:
    if isinstance(state, dict):
        return {key: value for key, value in state.items() if key not in _HIDDEN_STATE_KEYS}
    return {} if state is None else {"value": state}
