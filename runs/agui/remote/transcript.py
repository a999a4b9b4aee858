"""Follows the message events of one exchange: rebuilds the thread's messages and writes their blocks."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from ag_ui import core as ag

from runs.agui.chat import CHAT_ROLES, arguments_or_text, as_json, parsed_arguments, parts_text, to_chat
from runs.agui.history import SERVER_CONFIRMATION, is_server_confirmation, latest_call, without_confirmations
from runs.agui.remote.blocks import BlockWriter
from runs.models.remote import RemoteThread
from runs.protocol import strict_json
from runs.protocol.merge import merge
from runs.protocol.strict_json import Json


@dataclass
class _Streaming:
    """A message or a call that is being streamed. Its pieces are joined once, at its end."""

    item: Json
    pieces: list[str] = field(default_factory=list)
    parent: Json | None = None

    @property
    def text(self) -> str:
        # Merging joins a surrogate pair that two deltas split.
        return merge({"text": ""}, "delta", {"text": "".join(self.pieces)})["text"]


class Transcript:
    def __init__(self, thread: RemoteThread, writer: BlockWriter) -> None:
        self.thread, self.writer = thread, writer
        self._by_id = {message["id"]: message for message in thread.messages}
        self._earlier = set(self._by_id)  # Stored before this exchange.
        self._renamed: dict[str, str] = {}
        self._texts: dict[str, _Streaming] = {}
        self._calls: dict[str, _Streaming] = {}
        self._text_blocks: dict[str, str] = {}
        self._first_blocks: dict[str, str] = {}
        self._shown_calls: dict[str, Any] = {}  # The arguments that each block shows.
        self._calls_within_text: set[str] = set()
        # The model's calls and the ids of results as streamed, whatever later snapshots contain.
        self.streamed_calls: list[Json] = []
        self.streamed_results: set[str] = set()
        self._thoughts: dict[str, list[Json]] = defaultdict(list)  # By the message that followed them.
        self._loose_thoughts: list[Json] = []

    def follow(self, event: ag.BaseEvent) -> None:
        match event:
            case ag.TextMessageStartEvent() | ag.ReasoningMessageStartEvent():
                self._open_text(event.message_id, event.role or "assistant", event.subagent_run_id)
            case ag.TextMessageContentEvent() | ag.ReasoningMessageContentEvent() if event.delta:
                role = "assistant" if isinstance(event, ag.TextMessageContentEvent) else "reasoning"
                opened = self._open_text(event.message_id, role, event.subagent_run_id)
                opened.pieces.append(event.delta)
                self._write(opened.item, event.delta)
            case ag.TextMessageEndEvent() | ag.ReasoningMessageEndEvent() if event.message_id in self._texts:
                self._close_text(event.message_id, "success")
            case ag.ToolCallStartEvent() if event.tool_call_id not in self._calls:
                self._open_call(event)
            case ag.ToolCallArgsEvent() if event.tool_call_id in self._calls:
                self._calls[event.tool_call_id].pieces.append(event.delta)
            case ag.ToolCallEndEvent() if event.tool_call_id in self._calls:
                self._close_call(event.tool_call_id)
            case ag.ToolCallResultEvent():
                self._add_result(event)
            case ag.MessagesSnapshotEvent():
                self._apply_snapshot([as_json(message) for message in event.messages])
            case ag.ReasoningEncryptedValueEvent():
                call, _ = latest_call(self.thread.messages, event.entity_id)
                message = self._by_id.get(self._renamed.get(event.entity_id, event.entity_id))
                if entity := (call if event.subtype == "tool-call" else message):
                    entity["encryptedValue"] = event.encrypted_value

    def close(self, status: str) -> None:
        """End what the stream left open."""
        for message_id in list(self._texts):
            self._close_text(message_id, status)
        for call_id in list(self._calls):
            self._close_call(call_id)

    def new_messages(self) -> list[tuple[Json, str]]:
        """The messages added, in chat form, each with its first block. Omits sub-agents'."""
        added: list[tuple[Json, str]] = []
        for message in without_confirmations(self.thread.messages):
            if (
                message["id"] in self._earlier
                or message["role"] not in CHAT_ROLES
                or "subagentRunId" in message
            ):
                continue
            body, thoughts = to_chat(message), self._thoughts[message["id"]]
            if thinking := "\n\n".join(thought["content"] for thought in thoughts if thought["content"]):
                body["reasoning_content"] = thinking
            if added and self._continues(added[-1][0], body):
                added[-1][0]["tool_calls"] = body["tool_calls"]
            elif message["role"] != "assistant" or body["content"] or len(body) > 2:
                blocks = (self._first_blocks.get(each["id"]) for each in (*thoughts, message))
                added.append((body, next(filter(None, blocks), "")))
        return added

    def _continues(self, previous: Json, body: Json) -> bool:
        """Agent Framework reports the text and the calls of one turn as two messages."""
        calls = body.get("tool_calls")
        if not calls or body["content"] or calls[0]["id"] not in self._calls_within_text:
            return False
        return previous["role"] == "assistant" and "tool_calls" not in previous

    def _message(self, message_id: str, role: str, owner: str | None) -> Json:
        """The message of this exchange with that id. One that an earlier exchange also used is renamed."""
        known = self._by_id.get(self._renamed.get(message_id, message_id))
        if known and known["id"] not in self._earlier and known["role"] == role != "tool":
            return known
        if known:
            self._renamed[message_id] = str(uuid4())
        message = {"id": self._renamed.get(message_id, message_id), "role": role, "content": ""}
        return self._add(message | ({"subagentRunId": owner} if owner else {}))

    def _add(self, message: Json) -> Json:
        self.thread.messages.append(message)
        self._by_id[message["id"]] = message
        self._note_thoughts(message)
        return message

    def _note_thoughts(self, message: Json) -> None:
        if message["role"] == "reasoning" and "subagentRunId" not in message:
            self._loose_thoughts.append(message)
        elif message["role"] == "assistant" and "subagentRunId" not in message:
            self._thoughts[message["id"]] += self._loose_thoughts
            self._loose_thoughts = []

    def _open_text(self, message_id: str, role: str, owner: str | None) -> _Streaming:
        if message_id not in self._texts:
            message = self._message(message_id, role, owner)
            self._texts[message_id] = _Streaming(message, [parts_text(message.get("content"))])
        return self._texts[message_id]

    def _write(self, message: Json, text: str) -> None:
        if message["id"] not in self._text_blocks:
            data = {"content": "", "status": "streaming"}
            kind = "thinking" if message["role"] == "reasoning" else "text"
            role = None if message["role"] in ("assistant", "reasoning") else message["role"]
            block = self.writer.add(kind, data, owner=message.get("subagentRunId"), role=role)
            self._text_blocks[message["id"]] = block
            self._first_blocks.setdefault(message["id"], block)
        self.writer.extend(self._text_blocks[message["id"]], content=text)

    def _close_text(self, message_id: str, status: str) -> None:
        opened = self._texts.pop(message_id)
        opened.item["content"] = opened.text
        # A snapshot may have replaced or dropped the message meanwhile.
        message = self._by_id.get(opened.item["id"]) or self._add(opened.item)
        if len(parts_text(message.get("content"))) < len(opened.item["content"]):
            message["content"] = opened.item["content"]
        if block := self._text_blocks.get(message["id"]):
            self.writer.change(block, status=status)

    def _open_call(self, event: ag.ToolCallStartEvent) -> None:
        call, result = latest_call(self.thread.messages, event.tool_call_id)
        if call and not result and call["function"]["name"] == event.tool_call_name:
            # The protocol lets a call be reopened for the rest of its arguments. LangGraph instead announces
            # a complete call again, with the arguments that will run.
            so_far = call["function"]["arguments"] if parsed_arguments(call) is None else ""
            self._calls[event.tool_call_id] = _Streaming(call, [so_far])
            return
        last = self.thread.messages[-1] if self.thread.messages else {}
        follows = last.get("role") == "assistant" and last.get("subagentRunId") == event.subagent_run_id
        if follows and any(opened.item is last for opened in self._texts.values()):
            self._calls_within_text.add(event.tool_call_id)
        # Calls made together are one message in chat form, whatever parents they name.
        is_new = follows and last["id"] not in self._earlier
        if is_new and (last.get("toolCalls") or not event.parent_message_id):
            parent = last
        else:
            parent_id = event.parent_message_id or str(uuid4())
            parent = self._message(parent_id, "assistant", event.subagent_run_id)
        function = {"name": event.tool_call_name, "arguments": ""}
        call = {"id": event.tool_call_id, "type": "function", "function": function}
        parent.setdefault("toolCalls", []).append(call)
        self._calls[event.tool_call_id] = _Streaming(call, parent=parent)
        if event.parent_message_id:  # Without one, LangGraph only announces a call whose tool has ended.
            self.streamed_calls.append(call)
        if event.tool_call_name != SERVER_CONFIRMATION:  # Only its arguments show if the server made it.
            self._show_call(call, parent, {"status": "receiving"})

    def _close_call(self, call_id: str) -> None:
        opened = self._calls.pop(call_id)
        call = latest_call(self.thread.messages, call_id)[0] or opened.item
        # Streams can lose pieces, so prefer a snapshot that has replaced the call meanwhile.
        if opened.text and (call is opened.item or not parsed_arguments(call)):
            call["function"]["arguments"] = opened.text
        if opened.parent and call_id not in self._shown_calls:
            self._show_whole_call(call, opened.parent)
        elif call_id in self.thread.call_blocks:
            self._show_arguments(call, **({"status": "ready"} if opened.parent else {}))

    def _show_arguments(self, call: Json, **data: str) -> None:
        arguments = arguments_or_text(call)
        if call["id"] in self._shown_calls:
            self._shown_calls[call["id"]] = arguments
        self.writer.change(self.thread.call_blocks[call["id"]], arguments=arguments, **data)

    def _show_whole_call(self, call: Json, message: Json) -> None:
        if not is_server_confirmation(call):
            self._show_call(call, message, {"arguments": arguments_or_text(call), "status": "ready"})

    def _show_call(self, call: Json, message: Json, data: Json) -> None:
        data = {"name": call["function"]["name"], "call_id": call["id"]} | data
        block = self.writer.add("tool_use", data, owner=message.get("subagentRunId"))
        self.thread.call_blocks[call["id"]] = block
        self._first_blocks.setdefault(message["id"], block)
        self._shown_calls[call["id"]] = data.get("arguments")

    def _add_result(self, event: ag.ToolCallResultEvent) -> None:
        self.streamed_results.add(event.tool_call_id)
        if event.tool_call_id in self._calls:
            self._close_call(event.tool_call_id)
        if latest_call(self.thread.messages, event.tool_call_id)[1] is None:
            message = self._message(event.message_id, "tool", event.subagent_run_id)
            message.update(toolCallId=event.tool_call_id, content=event.model_dump(by_alias=True)["content"])
            self._show_result(message)

    def _show_result(self, message: Json) -> None:
        call_block = self.thread.call_blocks.get(message["toolCallId"])
        block = self._first_blocks.get(message["id"])
        self._first_blocks[message["id"]] = self.writer.show_result(message, call_block, block)

    def _apply_snapshot(self, snapshot: list[Json]) -> None:
        """Replace the thread's messages with the agent's snapshot, and show what was never streamed."""
        before, self._by_id = self._by_id, {message["id"]: message for message in snapshot}
        self.thread.messages = snapshot
        removed: dict[str, list[str]] = defaultdict(list)
        for message in before.values():
            if message["id"] not in self._by_id:
                removed[_content_key(message)].append(message["id"])
        for message in snapshot:
            if message["id"] not in before and (same_content := removed.get(_content_key(message))):
                self._inherit(same_content.pop(0), message["id"])
            elif message["id"] not in before and message["id"] not in self._earlier:
                self._note_thoughts(message)
            if message["id"] not in self._earlier:
                self._show_missing(message, before.get(message["id"]))

    def _inherit(self, old: str, new: str) -> None:
        """Carry a message's blocks over to its new id. Servers do not always keep ids stable."""
        if old in self._earlier:
            self._earlier.add(new)
        self._thoughts[new] = self._thoughts[old]
        for blocks in (self._text_blocks, self._first_blocks):
            if old in blocks:
                blocks[new] = blocks[old]

    def _show_missing(self, message: Json, before: Json | None) -> None:
        message_id, role = message["id"], message["role"]
        streamed = message_id in self._text_blocks or message_id in self._texts
        if role == "tool":
            if message_id not in self._first_blocks or message.get("error") != (before or {}).get("error"):
                self._show_result(message)
        elif role in ("assistant", "reasoning") and message["content"] and not streamed:
            self._write(message, message["content"])
            self.writer.change(self._text_blocks[message_id], status="success")
        for call in message.get("toolCalls", ()):
            if call["id"] in self._shown_calls:
                self._first_blocks.setdefault(message["id"], self.thread.call_blocks[call["id"]])
                # LangGraph streams no arguments that came in a call's first chunk.
                is_stale = not strict_json.same(self._shown_calls[call["id"]], arguments_or_text(call))
                is_latest = latest_call(self.thread.messages, call["id"])[0] is call
                if is_stale and is_latest:
                    self._show_arguments(call)
            else:
                self._show_whole_call(call, message)


def _content_key(message: Json) -> str:
    """A key that identifies a message by content, ignoring its id."""
    calls = [call["id"] for call in message.get("toolCalls", ())]
    content = None if message["role"] == "tool" else message.get("content") or ""
    return strict_json.dumps([message["role"], content, calls, message.get("toolCallId")])
