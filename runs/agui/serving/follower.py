"""Reads a hosted run from the database as AG-UI events. Following a run does not affect it."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from django.db.models import Q

from runs.agui.history import unanswered_calls
from runs.agui.serving.admission import Admission
from runs.agui.serving.conversation import IdentifiedMessage, conversation, id_of_block, identify
from runs.agui.serving.interrupts import as_interrupt
from runs.conversation.values import json_text
from runs.masking.readers import Reader
from runs.models import Block, Event, HitlRequest, Invocation, State, Status
from runs.models.blocks import events_with_data
from runs.models.masking import unmasked
from runs.protocol.chat import call_ids
from runs.protocol.strict_json import Json

_STREAMED = {"text": "TEXT_MESSAGE", "thinking": "REASONING_MESSAGE"}


class Follower:
    """Text is sent as it streams. Calls and results are sent once stored, so none is ever retracted."""

    def __init__(
        self, admission: Admission, show: Callable[[HitlRequest], Json], reader: Reader | None
    ) -> None:
        self._reader = reader
        self.run_id, self.is_done = admission.run.id, False
        self._admission, self._show = admission, show
        self._ids = {"threadId": admission.input.thread_id, "runId": admission.input.run_id}
        self._client_ids = {message.id for message in admission.input.messages}
        known = admission.client_messages
        self._client_calls = {call["id"] for each in known for call in each.get("toolCalls", ())}
        self._client_results = {each["toolCallId"] for each in known if each["role"] == "tool"}
        self._seq, self._index = admission.seen_seq, 0
        self._blocks: dict[str, Block] = {}  # Those to stream, in order.
        self._open: Block | None = None
        self._texts: dict[str, tuple[str, int]] = {}  # By block: its text, and how much was sent once masked.

    def opening(self) -> list[Json]:
        return [{"type": "RUN_STARTED", **self._ids, "protocolVersion": "1.0"}, *self._admission.notices]

    def failure(self, code: str, message: str) -> list[Json]:
        self.is_done = True
        return [*self._close(), {"type": "RUN_ERROR", "code": code, "message": message}]

    def read(self) -> list[Json]:
        """The events since the last call."""
        run = Invocation.objects.filter(id=self.run_id).first()
        if run is None:
            return self.failure("deleted", "The run has been deleted.")
        if self._reader:
            self._reader.secrets.catch_up()
        with self._reader.reading() if self._reader else nullcontext():
            return [*self._new_events(run), *self._ending(run)]

    def _new_events(self, run: Invocation) -> Iterator[Json]:
        changes = self._changes(run)
        for item in identify([run], run.messages.filter(index__gte=self._index).order_by("index")):
            if block := item.block:
                if (block.last_seq if block.kind == "text" else block.first_seq) > run.seq:
                    break  # Stored after `run` was read: its text comes with the next read.
                yield from self._write(changes, block.first_seq)
            self._index = item.stored.index + 1
            if not item.stored.is_context:
                yield from self._message(item)
        yield from self._write(changes, run.seq)

    def _changes(self, run: Invocation) -> dict[str, list[Json]]:
        """The data of each new event of each block that is streamed."""
        since, self._seq = self._seq, run.seq
        changes: dict[str, list[Json]] = defaultdict(list)
        if run.seq <= since:
            return changes
        new = run.blocks.filter(first_seq__gt=since, first_seq__lte=run.seq, parent_id="", kind__in=_STREAMED)
        for block in new.defer("snapshot", "actor").order_by("first_seq"):
            if id_of_block(block) not in self._client_ids:
                self._blocks[block.block_id] = block
        events = Event.objects.filter(invocation=run, seq__gt=since, seq__lte=run.seq).order_by("seq")
        with unmasked():  # `_sendable` masks the text, which may hold half a secret.
            for event in events_with_data(events.filter(block_id__in=self._blocks)):
                changes[event.block_id].append(event.data)
        return changes

    def _write(self, changes: dict[str, list[Json]], up_to: int) -> Iterator[Json]:
        for block in [self._blocks[each] for each in changes if self._blocks[each].first_seq <= up_to]:
            block_changes = changes.pop(block.block_id)
            text = "".join(data["content"] for data in block_changes if isinstance(data.get("content"), str))
            statuses = {data.get("status") for data in block_changes}
            text = self._sendable(block, text, is_whole="success" in statuses)
            # A failed attempt is not in the conversation. The final snapshot removes its sent text.
            if text and "failed" not in statuses:
                yield from self._start(block)
                kind = f"{_STREAMED[block.kind]}_CONTENT"
                yield {"type": kind, "messageId": id_of_block(block), "delta": text}
            if statuses & {"success", "failed", "aborted"}:
                del self._blocks[block.block_id]
                if self._open == block:
                    yield from self._close()

    def _sendable(self, block: Block, added: str, *, is_whole: bool) -> str:
        """The new text, masked. A suffix that may be the start of a secret is held back."""
        if self._reader is None:
            return added
        masker = self._reader.masker_of(self.run_id)
        text, sent = self._texts.get(block.block_id, ("", 0))
        shown = (masker.text if is_whole else masker.growing_text)(text + added)
        self._texts[block.block_id] = (text + added, max(sent, len(shown)))
        return shown[sent:]

    def _start(self, block: Block) -> Iterator[Json]:
        if self._open != block:
            yield from self._close()
            self._open, named = block, {"messageId": id_of_block(block)}
            if block.kind == "thinking":
                yield {"type": "REASONING_START", **named}
            role = "reasoning" if block.kind == "thinking" else "assistant"
            yield {"type": f"{_STREAMED[block.kind]}_START", **named, "role": role}

    def _close(self) -> Iterator[Json]:
        if block := self._open:
            self._open, named = None, {"messageId": id_of_block(block)}
            yield {"type": f"{_STREAMED[block.kind]}_END", **named}
            if block.kind == "thinking":
                yield {"type": "REASONING_END", **named}

    def _message(self, item: IdentifiedMessage) -> Iterator[Json]:
        message = item.message
        if message["role"] == "tool" and message["toolCallId"] not in self._client_results:
            yield from self._close()
            result = {key: message[key] for key in ("toolCallId", "content", "role")}
            yield {"type": "TOOL_CALL_RESULT", "messageId": message["id"], **result}
        if item.block and item.block.first_seq <= self._admission.seen_seq:
            return
        for call in message.get("toolCalls", ()):
            if call["id"] not in self._client_calls:
                named, function = {"toolCallId": call["id"]}, call["function"]
                yield from self._close()
                start = {"toolCallName": function["name"], "parentMessageId": message["id"]}
                yield {"type": "TOOL_CALL_START", **named, **start}
                yield {"type": "TOOL_CALL_ARGS", **named, "delta": function["arguments"] or "{}"}
                yield {"type": "TOOL_CALL_END", **named}

    def _ending(self, run: Invocation) -> list[Json]:
        if run.state == State.FAILED:
            return self.failure("run_failed", json_text(run.error))
        interrupts = [] if run.has_ended else self._interrupts(run)
        if not run.has_ended and not interrupts:
            return []
        messages = conversation(run.session_id)
        finish: Json = {"type": "RUN_FINISHED", **self._ids}
        if interrupts:
            if not Invocation.objects.filter(id=run.id, version=run.version).exists():
                return []  # The run changed while it was being read.
            finish["outcome"] = {"type": "interrupt", "interrupts": interrupts}
        elif run.state == State.ABORTED:
            finish["outcome"] = {"type": "cancelled"}
        else:
            last = run.messages.filter(role="assistant", is_context=False).order_by("index").last()
            last_calls = call_ids(last.body) if last else []
            handed_over = [call["id"] for call in unanswered_calls(messages) if call["id"] in last_calls]
            finish["outcome"] = {"type": "success"}
            if handed_over:
                finish["outcome"]["pendingToolCallIds"] = handed_over
            finish |= {} if run.output is None else {"result": run.output}
        self.is_done, state = True, self._admission.input.state
        return [
            *self._close(),
            # Hosted agents share no state, so the client's comes back as it was.
            {"type": "STATE_SNAPSHOT", "snapshot": {} if state is None else state},
            {"type": "MESSAGES_SNAPSHOT", "messages": messages},
            finish,
        ]

    def _interrupts(self, run: Invocation) -> list[Json]:
        """The pending requests of the run and its sub-agents, once none of them is queued or running."""
        active = (State.QUEUED, State.RUNNING)
        tree = Invocation.objects.filter(Q(id=run.id) | Q(root=run))
        if run.state in active or tree.filter(state__in=active).exists():
            return []
        pending = HitlRequest.objects.filter(invocation__in=tree, status=Status.PENDING)
        pending = pending.select_related("invocation").order_by("created_at")
        return [as_interrupt(each, self._show(each)) for each in pending]
