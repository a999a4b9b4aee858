"""Chat messages as blocks, for runs that did not stream them."""

from collections.abc import Sequence
from typing import Any

from runs.protocol.chat import arguments_of, content_text
from runs.protocol.events import BlockEvent
from runs.protocol.gaps import GAP_KEY, REST_KEY, Gap
from runs.protocol.strict_json import Json
from runs.protocol.trajectory import ImportedMessage

# By a block's kind, the key of its message's body that its `content` comes from.
TEXT_KEYS = {"text": "content", "tool_result": "content", "thinking": "reasoning_content"}
# A shorter text is copied, since looking its message up would cost more than it saves.
SHORTEST_SHARED = 100


def delegation_block_id(index: int, number: int) -> str:
    return f"m{index}-agent{number}"


def input_position(turns: Sequence[ImportedMessage], text: Any) -> int | None:
    for position, turn in enumerate(turns):
        if turn.body["role"] == "user" and content_text(turn.body.get("content")) == text:
            return position
    return None


def blocks_of_turn(turn: ImportedMessage, name: str, calls: dict[str, BlockEvent]) -> list[BlockEvent]:
    role, text = turn.body["role"], content_text(turn.body.get("content"))
    if role == "tool":
        call_id = turn.body.get("tool_call_id", "")
        if call := calls.pop(call_id, None):
            call.data["status"] = "failed" if turn.is_error else "success"
        result = {"tool_use_id": call_id, "content": text, "is_error": turn.is_error}
        return [BlockEvent(name, data=result, kind="tool_result", parent_id=call.block_id if call else None)]
    if role != "assistant":
        speaker = "environment" if turn.is_observation else "system" if role == "developer" else role
        actor = {"id": speaker, "role": speaker, "name": speaker.capitalize()}
        return [BlockEvent(name, data={"content": text}, actor=actor)]
    blocks = []
    if reasoning := content_text(turn.body.get("reasoning_content")):
        blocks.append(BlockEvent(f"{name}-thinking", data={"content": reasoning}, kind="thinking"))
    if (text := text or content_text(turn.body.get("refusal"))) or not (
        blocks or turn.body.get("tool_calls")
    ):
        blocks.append(BlockEvent(name, data={"content": text}))
    for number, tool_call in enumerate(turn.body.get("tool_calls") or []):
        use = {
            "name": tool_call["function"]["name"],
            "call_id": tool_call["id"],
            "arguments": arguments_of(tool_call),
        }
        calls[tool_call["id"]] = BlockEvent(
            f"{name}-call{number}", data=use | {"status": "unknown"}, kind="tool_use"
        )
        blocks.append(calls[tool_call["id"]])
    return blocks


def notice_of_log_gap(turn: ImportedMessage, name: str) -> BlockEvent | None:
    if turn.body.get(GAP_KEY) == Gap.UNREAD_LINE:
        title = "An unreadable line of the log may belong to this step or its prompt."
    elif turn.body.get(REST_KEY):
        title = "This is the rest of the reply above, which was imported while it was being written."
    else:
        return None
    return BlockEvent(f"{name}-gap", data={"title": title}, kind="trace_gap")


def without_shared(event: BlockEvent, body: Json) -> tuple[Json, int]:
    """For one of `blocks_of_turn`: its data with None for a long value of the message, and that length."""
    key, size = "content", 0
    if event.kind == "tool_use":
        call = _call_of(event.block_id, body)
        key, size = "arguments", len(str(call["function"].get("arguments")))
    elif event.kind in TEXT_KEYS and (text := event.data["content"]) == body.get(TEXT_KEYS[event.kind]):
        size = len(text)
    return (event.data | {key: None}, size) if size >= SHORTEST_SHARED else (event.data, 0)


def lacks_shared(kind: str, data: Json) -> bool:
    return data.get("arguments" if kind == "tool_use" else "content", "") is None


def with_shared(kind: str, block_id: str, data: Json, body: Json) -> Json:
    """Undoes `without_shared`."""
    if kind == "tool_use":
        return data | {"arguments": arguments_of(_call_of(block_id, body))}
    return data | {"content": body[TEXT_KEYS[kind]]}


def _call_of(block_id: str, body: Json) -> Json:
    return body["tool_calls"][int(block_id.rpartition("-call")[2])]
