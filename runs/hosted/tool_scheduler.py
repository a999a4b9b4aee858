"""Runs a turn's tool calls until each has a result.

Each check of the calls is one transaction, and decides from their rows alone. So the same code resumes after
an answer, recovers from a crash and continues after a tool returns.
"""

import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any
from uuid import UUID

from django.utils import timezone

from runs.actions.leases import release, suspend_locked
from runs.actions.requests import is_restored
from runs.actions.runs import end_run
from runs.agent.tools import Tool
from runs.hosted import outcomes, tool_calls
from runs.hosted.delegation import collect_child, count_unfinished_children, start_child
from runs.hosted.permissions import NotValidatedYet, Validations, admit, read_call
from runs.hosted.run_context import RunContext
from runs.hosted.steps import append_guidance
from runs.hosted.tool_calls import Outcome
from runs.hosted.tool_thread import ToolThread, retry_or_finish
from runs.hosted.workspace.thread import WorkspaceThread
from runs.hosted.workspace.tools import WorkspaceTool
from runs.models import HitlRequest, Invocation, State, Status, fast_sql
from runs.models.calls import Stage, ToolCall
from runs.protocol import limits, strict_json
from runs.protocol.answers import Decision
from runs.protocol.errors import Invalid
from runs.worker.event_buffer import release_connection

_STARTABLE = (Stage.READY, Stage.SUSPENDED, Stage.UNKNOWN)
_FINISHED = (Stage.DONE, Stage.HANDED_OVER)
POLL_SECONDS = 0.5  # How often to check for a pause while a retry is scheduled.


class ToolScheduler:
    def __init__(self, context: RunContext, tools: Mapping[str, Tool]) -> None:
        self.context, self.tools = context, tools
        self._threads: dict[UUID, ToolThread] = {}
        self._validations = Validations()

    def finish_turn(self) -> bool:
        """Return True once every call has a result, or False if the run was suspended, released or ended."""
        wake_up = self.context.lease.wake_up
        while True:
            wake_up.clear()
            # Do this before reading the rows: a thread that has ended by now has already stored its result.
            self._threads = {key: each for key, each in self._threads.items() if not each.is_over}
            earlier = set(self._threads.values())
            with self.context.events.held() as run:
                turn = tool_calls.open_calls(run)
                self._check_calls(run, turn)
                if all(call.stage in _FINISHED for call in turn):
                    return self._close_turn(run, turn)
                is_retrying = any(call.retry_at for call in turn if call.stage == Stage.READY)
                is_busy = self._validations.queued or any(call.stage == Stage.RUNNING for call in turn)
                if not is_busy and (not is_retrying or self.context.must_stop(run)):
                    self.context.count_time(run)
                    if self.context.must_stop(run):
                        release(run)
                    else:
                        suspend_locked(run)
                    return False
            for thread in set(self._threads.values()) - earlier:
                thread.begin()
            release_connection()
            if self._validations.queued:
                self._validations.run_queued()
            else:
                wake_up.wait(self._seconds_to_next_check(turn))

    def _check_calls(self, run: Invocation, turn: list[ToolCall]) -> None:
        if run.woken:
            run.woken = False
            fast_sql.save(run, "woken")
        for call in turn:
            if call.stage == Stage.NEW:
                if self._is_next(call, turn):
                    with suppress(NotValidatedYet):
                        admit(call, self.tools, self._validations)
            elif call.stage == Stage.RUNNING:
                self._check_running(call)
            elif call.stage == Stage.DELEGATED:
                self._collect_child(call)
            if call.waiting_on and not call.waiting_on.is_pending and call.stage != Stage.DONE:
                self._apply_answer(call, call.waiting_on)
        if not self.context.must_stop(run):
            for call in turn:
                running = sum(each.stage == Stage.RUNNING for each in turn)
                if running < limits.TOOLS_AT_ONCE and _is_due(call):
                    with suppress(NotValidatedYet):
                        self.start_call(call)
        # A workspace's call that could not start has made way for the next one.
        if not self._validations.queued and any(
            c.stage == Stage.NEW and self._is_next(c, turn) for c in turn
        ):
            self._check_calls(run, turn)

    def _is_next(self, call: ToolCall, turn: list[ToolCall]) -> bool:
        """A workspace's calls share its files, so they are checked and run one at a time, in order."""
        if not isinstance(self.tools.get(call.name), WorkspaceTool):
            return True
        unfinished = (each for each in turn if each.stage != Stage.DONE)
        return call is next(
            each for each in unfinished if isinstance(self.tools.get(each.name), WorkspaceTool)
        )

    def _check_running(self, call: ToolCall) -> None:
        thread, tool = self._threads.get(call.id), self.tools.get(call.name)
        if thread is None:
            if tool and tool.idempotent:
                tool_calls.move(call, Stage.READY, status="ready")
            else:
                cause = f"The worker stopped while {call.name} was running."
                if is_restored(call.invocation):
                    cause = f"Sayso was restored from a backup, and {call.name} may have run since."
                tool_calls.ask_what_happened(call, cause, tool.schema if tool else None)
        elif time.monotonic() >= thread.deadline:
            self._threads.pop(call.id).has_timed_out = True
            cause = f"{call.name} timed out after {thread.tool.timeout:g} s."
            if thread.tool.idempotent:
                retry_or_finish(call, thread.tool, Outcome(cause, "failed"))
            else:
                tool_calls.ask_what_happened(call, cause, thread.tool.schema)

    def _collect_child(self, call: ToolCall) -> None:
        if call.child_id is None:
            tool_calls.finish(call, Outcome("The sub-agent's run was deleted.", "failed"))
        elif child := collect_child(call.invocation, call.child_id):
            tool_calls.finish(call, outcomes.shortened(outcomes.from_child(child), Tool.max_output))

    def _apply_answer(self, call: ToolCall, hitl_request: HitlRequest) -> None:
        """Finish the call with the reviewer's denial or reply. An approved call is left for `_start`."""
        if call.stage == Stage.ASKING:
            tool_calls.finish(call, outcomes.answered(hitl_request))
        elif call.stage == Stage.SUSPENDED:
            if hitl_request.status != Status.ANSWERED or hitl_request.decision == Decision.DENY:
                tool_calls.finish(call, outcomes.not_continued(hitl_request))
        elif not hitl_request.is_approved:
            if call.stage == Stage.UNKNOWN:
                tool_calls.finish(call, outcomes.not_run_again(call, hitl_request))
            else:
                tool_calls.finish(call, outcomes.not_permitted(hitl_request))

    def start_call(self, call: ToolCall) -> None:
        approved = call.permission.arguments if call.permission else call.arguments
        key = (call.id, strict_json.dumps(approved))
        try:
            tool, values = self._validations.result(key, lambda: self._bind(call, approved))
        except Invalid as error:
            tool_calls.fail_checkpoint(call)
            text = f"The agent's code changed while this call waited, so the tool did not run. {error}"
            tool_calls.finish(call, Outcome(text, "failed"))
            return
        if tool.kind == "delegate":
            self._delegate(call, **values)
        elif tool.kind == "client":
            tool_calls.start(call, Stage.HANDED_OVER, "handed_over")
        else:
            self._validations.forget(key)  # The tool may alter its values, so a retry gets new ones.
            tool_calls.start(call, Stage.RUNNING)
            thread = WorkspaceThread if isinstance(tool, WorkspaceTool) else ToolThread
            self._threads[call.id] = thread(self.context, call, tool, approved, values)

    def _bind(self, call: ToolCall, approved: Any) -> tuple[Tool, dict[str, Any]]:
        tool = self.tools.get(call.name)
        if tool is None or tool.kind == "question":
            raise Invalid(f"There is no longer a tool named '{call.name}'.")
        if tool.requires_permission and call.permission is None:
            raise Invalid("It now needs permission. Call it again to ask.")
        try:
            return tool, tool.parameters.bind(approved)
        except Invalid:
            if not (call.permission and call.permission.edited):
                with suppress(Invalid):
                    return tool, tool.parameters.bind(approved, written=read_call(call, tool)[0])
            raise

    def _delegate(self, call: ToolCall, agent: str, task: str) -> None:
        if count_unfinished_children(call.invocation) >= self.context.agent.max_parallel:
            return  # The end of a child wakes this run.
        try:
            call.child = start_child(call.invocation, agent, task, under=call.block_id)
        except Invalid as error:
            tool_calls.finish(call, Outcome(f"{error} Do this task yourself.", "failed"))
        else:
            tool_calls.start(call, Stage.DELEGATED)

    def _close_turn(self, run: Invocation, turn: list[ToolCall]) -> bool:
        if turn:
            tool_calls.report_turn(run, turn)
        if any(call.stage == Stage.HANDED_OVER for call in turn):
            # The session's next run brings the client's results, and reads this guidance after them.
            append_guidance(run)
            self.context.count_time(run)
            end_run(run, State.COMPLETED, output=turn[0].message.body.get("content"))
            return False
        return True

    def _seconds_to_next_check(self, turn: list[ToolCall]) -> float | None:
        waits = [math.inf]
        for call in turn:
            if call.stage == Stage.RUNNING:
                waits.append(self._threads[call.id].deadline - time.monotonic())
            elif call.stage == Stage.READY and call.retry_at:
                left = (call.retry_at - timezone.now()).total_seconds()
                waits.append(min(left, POLL_SECONDS) if left > 0 else POLL_SECONDS / 10)
        return None if min(waits) == math.inf else min(waits)


def _is_due(call: ToolCall) -> bool:
    is_waiting = call.waiting_on is not None and call.waiting_on.is_pending
    is_early = call.retry_at is not None and call.retry_at > timezone.now()
    return call.stage in _STARTABLE and not is_waiting and not is_early
