"""Follows the events of one exchange that concern messages: it rebuilds the thread's, and draws them."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from ag_ui import core as ag

from runs.agui.chat import CHAT_ROLES, arguments_of, as_json, text_of, to_chat
from runs.agui.history import SERVER_CONFIRMATION, is_server_confirmation, latest_call, without_confirmations
from runs.agui.remote.blocks import Canvas
from runs.models.remote import RemoteThread
from runs.protocol import strict_json
from runs.protocol.merge import merge
from runs.protocol.strict_json import Json


@dataclass
class _Open:
    """A message or a call that is being streamed. Its pieces are joined once, at its end."""

    item: Json
    pieces: list[str] = field(default_factory=list)
    parent: Json | None = None

    @property
    def text(self) -> str:
        # Merging joins a surrogate pair that two deltas split.
        return merge({"text": ""}, "delta", {"text": "".join(self.pieces)})["text"]


class Transcript:
    def __init__(self, thread: RemoteThread, canvas: Canvas) -> None:
        self.thread, self.canvas = thread, canvas
        self._by_id = {message["id"]: message for message in thread.messages}
        self._earlier = set(self._by_id)  # Stored before this exchange.
        self._renamed: dict[str, str] = {}
        self._texts: dict[str, _Open] = {}
        self._calls: dict[str, _Open] = {}
        self._text_blocks: dict[str, str] = {}
        self._first_blocks: dict[str, str] = {}
        self._drawn_calls: dict[str, Any] = {}  # The arguments that each block shows.
        self._calls_within_text: set[str] = set()
        # What the stream showed, whatever snapshots say later: the model's calls, and the ids of results.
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
                self._adopt([as_json(message) for message in event.messages])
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
        """What this exchange added, in chat form, each with its first block. Sub-agents' talk is left out."""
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

    def _open_text(self, message_id: str, role: str, owner: str | None) -> _Open:
        if message_id not in self._texts:
            message = self._message(message_id, role, owner)
            self._texts[message_id] = _Open(message, [text_of(message.get("content"))])
        return self._texts[message_id]

    def _write(self, message: Json, text: str) -> None:
        if message["id"] not in self._text_blocks:
            data = {"content": "", "status": "streaming"}
            kind = "thinking" if message["role"] == "reasoning" else "text"
            role = None if message["role"] in ("assistant", "reasoning") else message["role"]
            block = self.canvas.add(kind, data, owner=message.get("subagentRunId"), role=role)
            self._text_blocks[message["id"]] = block
            self._first_blocks.setdefault(message["id"], block)
        self.canvas.extend(self._text_blocks[message["id"]], content=text)

    def _close_text(self, message_id: str, status: str) -> None:
        opened = self._texts.pop(message_id)
        opened.item["content"] = opened.text
        # A snapshot may have replaced or dropped the message meanwhile.
        message = self._by_id.get(opened.item["id"]) or self._add(opened.item)
        if len(text_of(message.get("content"))) < len(opened.item["content"]):
            message["content"] = opened.item["content"]
        if block := self._text_blocks.get(message["id"]):
            self.canvas.change(block, status=status)

    def _open_call(self, event: ag.ToolCallStartEvent) -> None:
        call, result = latest_call(self.thread.messages, event.tool_call_id)
        if call and not result and call["function"]["name"] == event.tool_call_name:
            # The protocol lets a call be reopened for the rest of its arguments. LangGraph instead announces
            # a complete call again, with the arguments that will run.
            so_far = call["function"]["arguments"] if arguments_of(call) is None else ""
            self._calls[event.tool_call_id] = _Open(call, [so_far])
            return
        last = self.thread.messages[-1] if self.thread.messages else {}
        follows = last.get("role") == "assistant" and last.get("subagentRunId") == event.subagent_run_id
        if follows and any(opened.item is last for opened in self._texts.values()):
            self._calls_within_text.add(event.tool_call_id)
        # Calls made together are one message in chat form, whatever parents they name.
        if (
            follows
            and last["id"] not in self._earlier
            and (last.get("toolCalls") or not event.parent_message_id)
        ):
            parent = last
        else:
            parent = self._message(
                event.parent_message_id or str(uuid4()), "assistant", event.subagent_run_id
            )
        function = {"name": event.tool_call_name, "arguments": ""}
        call = {"id": event.tool_call_id, "type": "function", "function": function}
        parent.setdefault("toolCalls", []).append(call)
        self._calls[event.tool_call_id] = _Open(call, parent=parent)
        if event.parent_message_id:  # Without one, LangGraph only announces a call whose tool has ended.
            self.streamed_calls.append(call)
        if event.tool_call_name != SERVER_CONFIRMATION:  # Only its arguments say whose call that is.
            self._draw_call(call, parent, {"status": "receiving"})

    def _close_call(self, call_id: str) -> None:
        opened = self._calls.pop(call_id)
        call = latest_call(self.thread.messages, call_id)[0] or opened.item
        # A snapshot that has replaced the call meanwhile knows better: streams lose pieces.
        if opened.text and (call is opened.item or not arguments_of(call)):
            call["function"]["arguments"] = opened.text
        if opened.parent and call_id not in self._drawn_calls:
            self._draw_whole_call(call, opened.parent)
        elif call_id in self.thread.call_blocks:
            self._draw_arguments(call, **({"status": "ready"} if opened.parent else {}))

    def _draw_arguments(self, call: Json, **data: str) -> None:
        shown = _shown_arguments(call)
        if call["id"] in self._drawn_calls:
            self._drawn_calls[call["id"]] = shown["arguments"]
        self.canvas.change(self.thread.call_blocks[call["id"]], **shown, **data)

    def _draw_whole_call(self, call: Json, message: Json) -> None:
        if not is_server_confirmation(call):
            self._draw_call(call, message, _shown_arguments(call) | {"status": "ready"})

    def _draw_call(self, call: Json, message: Json, data: Json) -> None:
        data = {"name": call["function"]["name"], "call_id": call["id"]} | data
        block = self.canvas.add("tool_use", data, owner=message.get("subagentRunId"))
        self.thread.call_blocks[call["id"]] = block
        self._first_blocks.setdefault(message["id"], block)
        self._drawn_calls[call["id"]] = data.get("arguments")

    def _add_result(self, event: ag.ToolCallResultEvent) -> None:
        self.streamed_results.add(event.tool_call_id)
        if event.tool_call_id in self._calls:
            self._close_call(event.tool_call_id)
        if latest_call(self.thread.messages, event.tool_call_id)[1] is None:
            message = self._message(event.message_id, "tool", event.subagent_run_id)
            message.update(toolCallId=event.tool_call_id, content=event.model_dump(by_alias=True)["content"])
            self._draw_result(message)

    def _draw_result(self, message: Json) -> None:
        call_block = self.thread.call_blocks.get(message["toolCallId"])
        self._first_blocks[message["id"]] = self.canvas.show_result(
            message, call_block, self._first_blocks.get(message["id"])
        )

    def _adopt(self, snapshot: list[Json]) -> None:
        """Take the agent's own list, and draw what was never streamed."""
        before, self._by_id = self._by_id, {message["id"]: message for message in snapshot}
        self.thread.messages = snapshot
        gone: dict[str, list[str]] = defaultdict(list)
        for message in before.values():
            if message["id"] not in self._by_id:
                gone[_essence(message)].append(message["id"])
        for message in snapshot:
            if message["id"] not in before and (twins := gone.get(_essence(message))):
                self._inherit(twins.pop(0), message["id"])
            elif message["id"] not in before and message["id"] not in self._earlier:
                self._note_thoughts(message)
            if message["id"] not in self._earlier:
                self._draw_missing(message, before.get(message["id"]))

    def _inherit(self, old: str, new: str) -> None:
        """Servers do not always give a message the id that it had before."""
        if old in self._earlier:
            self._earlier.add(new)
        self._thoughts[new] = self._thoughts[old]
        for blocks in (self._text_blocks, self._first_blocks):
            if old in blocks:
                blocks[new] = blocks[old]

    def _draw_missing(self, message: Json, before: Json | None) -> None:
        message_id, role = message["id"], message["role"]
        streamed = message_id in self._text_blocks or message_id in self._texts
        if role == "tool":
            if message_id not in self._first_blocks or message.get("error") != (before or {}).get("error"):
                self._draw_result(message)
        elif role in ("assistant", "reasoning") and message["content"] and not streamed:
            self._write(message, message["content"])
            self.canvas.change(self._text_blocks[message_id], status="success")
        for call in message.get("toolCalls", ()):
            if call["id"] in self._drawn_calls:
                self._first_blocks.setdefault(message["id"], self.thread.call_blocks[call["id"]])
                # LangGraph streams no arguments that came in a call's first chunk.
                is_stale = not strict_json.same(
                    self._drawn_calls[call["id"]], _shown_arguments(call)["arguments"]
                )
                is_latest = latest_call(self.thread.messages, call["id"])[0] is call
                if is_stale and is_latest:
                    self._draw_arguments(call)
            else:
                self._draw_whole_call(call, message)


def _shown_arguments(call: Json) -> Json:
    arguments = arguments_of(call)
    return {"arguments": call["function"]["arguments"] if arguments is None else arguments}


def _essence(message: Json) -> str:
    """What two copies of a message share, whatever their ids."""
    calls = [call["id"] for call in message.get("toolCalls", ())]
    content = None if message["role"] == "tool" else message.get("content") or ""
    return strict_json.dumps([message["role"], content, calls, message.get("toolCallId")])
