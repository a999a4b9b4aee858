"""Shows a reply as blocks while its pieces arrive."""

import uuid
from collections.abc import Mapping

from runs.agent.tools import Tool
from runs.hosted.providers import Piece
from runs.protocol.events import BlockEvent
from runs.worker.event_buffer import EventBuffer


class ReplyBlocks:
    def __init__(self, events: EventBuffer, tools: Mapping[str, Tool]) -> None:
        self._events, self._tools = events, tools
        self._texts: dict[str, str] = {}
        self._ended: list[str] = []
        self.calls: dict[int, str] = {}
        self.first = ""
        self._is_thinking = False

    def add(self, piece: Piece) -> None:
        if piece.kind in ("text", "call") and self._is_thinking:
            self._events.add(BlockEvent(self._texts["thinking"], "patch", {"status": "success"}))
        self._is_thinking = piece.kind == "thinking"
        if piece.kind in ("text", "thinking"):
            if piece.kind not in self._texts:
                self._texts[piece.kind] = self._open(piece.kind, content="", status="streaming")
            self._events.add(BlockEvent(self._texts[piece.kind], "delta", {"content": piece.text}))
        elif piece.kind == "text_end":
            self._events.add(BlockEvent(self._texts["text"], "patch", {"status": "success"}))
            self._ended.append(self._texts.pop("text"))
        elif piece.kind == "call":
            tool = self._tools.get(piece.name)
            self.calls[piece.call] = self._open(
                "tool_use",
                name=piece.name,
                display_name=tool and tool.display_name,
                call_id=piece.call_id,
                status="receiving",
            )
        elif piece.kind == "arguments":
            if self._streams_arguments(piece.name):
                self._events.add(BlockEvent(self.calls[piece.call], "delta", {"arguments": piece.text}))
        else:
            self.discard()
            self.notice("model_retry", f"{piece.text} Trying again.")

    def finish(self) -> None:
        self._events.add(*(BlockEvent(each, "patch", {"status": "success"}) for each in self._texts.values()))

    def discard(self) -> None:
        """Mark the blocks shown so far as failed: they are not part of the conversation."""
        shown = [*self._ended, *self._texts.values(), *self.calls.values()]
        self._events.add(*(BlockEvent(each, "patch", {"status": "failed"}) for each in shown))
        self._ended, self._texts, self.calls, self.first = [], {}, {}, ""

    def notice(self, code: str, message: str, *, recoverable: bool = True) -> None:
        data = {"code": code, "message": message, "recoverable": recoverable}
        self._events.add(BlockEvent(f"error-{uuid.uuid4().hex[:16]}", data=data, kind="error"))

    def _open(self, kind: str, **data: object) -> str:
        block_id = f"{kind}-{uuid.uuid4().hex[:16]}"
        self.first = self.first or block_id
        self._events.add(BlockEvent(block_id, data=data, kind=kind))
        return block_id

    def _streams_arguments(self, name: str) -> bool:
        # A secret cannot be masked until its JSON is complete.
        tool = self._tools.get(name)
        return tool is not None and tool.stream_arguments and not tool.takes_secrets
