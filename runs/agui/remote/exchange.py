"""One run of a remote agent, from the POST to its last event."""

import time
from contextlib import closing
from typing import Any

from ag_ui import core as ag

from runs.actions.leases import Lease, LeaseLost, held
from runs.agui.chat import parts_text
from runs.agui.remote.blocks import BlockWriter
from runs.agui.remote.errors import AgentError, RemoteFailure
from runs.agui.remote.interrupts import Interrupt, interrupts_of
from runs.agui.remote.progress import ActivityTracker
from runs.agui.remote.state import RemoteState
from runs.agui.remote.transcript import Transcript
from runs.agui.remote.transport import Endpoint, post
from runs.agui.remote.wire import EventReader
from runs.models.remote import RemoteThread
from runs.protocol.strict_json import Json
from runs.worker.event_buffer import EventBuffer, release_connection

# How long a server may keep its stream open after RUN_FINISHED. An error or another run may still follow.
LINGER_SECONDS = 2.0


class RemoteExchange:
    """`run` changes `thread` in memory only. The driver stores it once the agent has finished."""

    def __init__(
        self,
        lease: Lease,
        endpoint: Endpoint,
        dialect: str,
        thread: RemoteThread,
        body: Json,
        state: RemoteState,
        refused_blocks: set[str],
    ) -> None:
        self.lease, self.endpoint, self.dialect = lease, endpoint, dialect
        self.thread, self.body = thread, body
        self.is_resume = bool(state.resume)
        self.earlier_subgraph_calls = state.subgraph_calls
        self.events = EventBuffer(lease)
        self.writer = BlockWriter(state.exchanges, self.events.add, refused_blocks)
        self.transcript, self.progress = Transcript(thread, self.writer), ActivityTracker(thread, self.writer)
        self.interrupts: list[Interrupt] = []
        self.usage: list[ag.TokenUsage] = []
        self.output: Any = None
        self.was_cancelled = False
        self._older_interrupts: list[ag.CustomEvent] = []
        self._finish: ag.RunFinishedEvent | None = None
        self._finished_at = 0.0

    def run(self) -> None:
        release_connection()
        with self.events:
            try:
                finish = self._read()
            except RemoteFailure:
                self._close("failed")
                raise
            self._close("success")
        self.was_cancelled = isinstance(finish.outcome, ag.RunFinishedCancelledOutcome)
        self.interrupts = [] if self.was_cancelled else interrupts_of(finish, self._older_interrupts)
        turns = [body for body, _ in self.transcript.new_messages() if body["role"] == "assistant"]
        last_text = next(filter(None, (parts_text(turn["content"]) for turn in reversed(turns))), None)
        self.output = last_text if finish.result is None else finish.result

    def _read(self) -> ag.RunFinishedEvent:
        reader = EventReader()
        try:
            with closing(post(self.endpoint, self.body)) as stream:
                for data in stream:
                    if self.lease.lost.is_set():
                        raise LeaseLost
                    for event in reader.read(data or ""):
                        self._follow(event)
                    self.progress.flush()
                    if self._finish and time.monotonic() - self._finished_at > LINGER_SECONDS:
                        break
        except RemoteFailure as failure:
            if self._finish is None or isinstance(failure, AgentError):
                raise
        if self._finish is None:
            raise RemoteFailure("The agent's stream ended without RUN_FINISHED or RUN_ERROR.")
        return self._finish

    def _follow(self, event: ag.BaseEvent) -> None:
        match event:
            case ag.RunStartedEvent():
                self._finish, self._older_interrupts = None, []
            case ag.RunFinishedEvent():
                self._finish, self._finished_at = event, time.monotonic()
                self.usage = event.usage or []
            case ag.RunErrorEvent():
                message = self.endpoint.redact(event.message) or "It gave no cause."
                self.writer.add("error", {"code": event.code, "message": message, "recoverable": False})
                raise AgentError(f"The agent reported an error: {message}")
            case ag.CustomEvent(name="on_interrupt"):
                self._older_interrupts.append(event)
            case _:
                self.transcript.follow(event)
                self.progress.follow(event)

    def _close(self, status: str) -> None:
        self.transcript.close(status)
        self.progress.close(status)
        with held(self.lease) as run:
            self.events.write(run)
