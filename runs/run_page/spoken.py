"""Blocks for a run that reported only messages. They are made when read, and never stored."""

from runs.models import Block, Invocation
from runs.models.masking import unmasked
from runs.protocol.events import BlockEvent
from runs.protocol.trajectory import ImportedMessage
from runs.protocol.transcript import blocks_of_turn, input_position


@unmasked()  # The blocks are masked when they are read.
def blocks_of_messages(run: Invocation) -> list[Block]:
    """Their `pk` is negative, and their `last_seq` rises when a later message completes them."""
    messages = list(run.messages.order_by("index"))
    turns = [ImportedMessage(message.body) for message in messages]
    shown_as_input = input_position(turns, run.input)
    calls: dict[str, BlockEvent] = {}
    blocks: list[Block] = []
    for position, (message, turn) in enumerate(zip(messages, turns, strict=True)):
        for event in [] if position == shown_as_input else blocks_of_turn(turn, f"m{message.index}", calls):
            block = Block(
                pk=-1 - len(blocks),
                invocation_id=run.id,
                block_id=event.block_id,
                parent_id=event.parent_id or "",
                kind=event.kind,
                actor=event.actor,
                first_seq=0,
                last_seq=0,
                created_at=message.created_at,
                updated_at=message.created_at,
            )
            block.data = event.data
            if message.is_context:
                block.data["is_context"] = True
            if event.kind == "text":
                block.data["status"] = "completed"
            blocks.append(block)
    return blocks
