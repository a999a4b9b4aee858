"""A session's stored messages as an AG-UI client sees them. Their ids never change."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from uuid import UUID

from runs.agui.chat import from_chat
from runs.models import Block, Invocation, Message
from runs.models.masking import unmasked
from runs.protocol import state_keys
from runs.protocol.strict_json import Json


@dataclass(frozen=True)
class IdentifiedMessage:
    stored: Message
    message: Json
    block: Block | None  # For the model's turn: the block of its text, or else its first.


def conversation(session_id: UUID) -> list[Json]:
    runs = list(Invocation.objects.filter(session_id=session_id, parent=None).only("driver_state"))
    messages = Message.objects.filter(invocation__session_id=session_id, invocation__parent=None)
    return [item.message for item in identify(runs, messages.order_by("pk"))]


def identify(runs: list[Invocation], messages: Iterable[Message]) -> list[IdentifiedMessage]:
    """Give messages their ids. A client's keeps its own, and the model's takes that of its streamed text."""
    messages = list(messages)
    client_ids = {run.id: run.driver_state.get(state_keys.AGUI, {}).get("message_ids", []) for run in runs}
    blocks: dict[tuple[UUID, str], Block] = {}
    texts: dict[UUID, list[Block]] = defaultdict(list)
    if any(message.role == "assistant" for message in messages):
        kinds = ("thinking", "text", "tool_use")
        top_level = Block.objects.filter(invocation__in=runs, parent_id="", kind__in=kinds)
        for each in top_level.defer("snapshot", "actor").order_by("first_seq"):
            blocks[each.invocation_id, each.block_id] = each
            if each.kind == "text":
                texts[each.invocation_id].append(each)

    identified = []
    for message in messages:
        ids, block = client_ids.get(message.invocation_id, []), None
        if message.role == "assistant":
            block = blocks.get((message.invocation_id, message.block_id))
        if block and message.body.get("content"):
            later = texts[message.invocation_id]
            position = bisect_left(later, block.first_seq, key=lambda text: text.first_seq)
            block = later[position] if position < len(later) else block
        if message.index < len(ids):
            with unmasked():  # The client wrote it, and must get it back unchanged.
                identified.append(
                    IdentifiedMessage(message, from_chat(message.body, ids[message.index]), block)
                )
            continue
        if block and block.kind != "thinking":
            message_id = id_of_block(block)
        else:
            message_id = f"{message.invocation_id}-{message.index}"
        identified.append(IdentifiedMessage(message, from_chat(message.body, message_id), block))
    return identified


def id_of_block(block: Block) -> str:
    return f"{block.invocation_id.hex[:8]}-{block.block_id}"
