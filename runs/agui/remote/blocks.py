"""Writes the blocks of one exchange."""

from collections.abc import Callable
from itertools import count
from typing import Any

from runs.agui.chat import to_chat
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json


class BlockWriter:
    def __init__(self, exchange: int, write: Callable[[BlockEvent], None], refused: set[str]) -> None:
        """`refused` holds the blocks of calls that were not approved: a result does not make them succeed."""
        self._ids = (f"agui-{exchange}-{number}" for number in count(1))
        self._write, self._refused = write, refused
        self.sub_agents: dict[str, str] = {}  # Their blocks and their names, by run id.
        self.sub_agent_names: dict[str, str] = {}
        self.last_kind = ""

    def add(
        self,
        kind: str,
        data: Json,
        *,
        owner: str | None = None,
        parent: str | None = None,
        role: str | None = None,
    ) -> str:
        """A new block, under `parent` or else under the sub-agent whose run id is `owner`."""
        block, self.last_kind = next(self._ids), kind
        parent = parent or self.sub_agents.get(owner or "")
        name = self.sub_agent_names.get(owner or "")
        actor = {"role": role or "assistant", "name": name or role} if role or name else None
        self._write(BlockEvent(block, "apply", data, kind, parent, actor=actor))
        return block

    def replace(self, block: str, data: Json) -> None:
        self._write(BlockEvent(block, "apply", data))

    def extend(self, block: str, **data: str) -> None:
        self._write(BlockEvent(block, "delta", data))

    def change(self, block: str, **data: Any) -> None:
        self._write(BlockEvent(block, "patch", data))

    def show_result(self, message: Json, call_block: str | None, block: str | None) -> str:
        """Show a tool message under its call, or replace the content of `block` with it."""
        failed = bool(message.get("error")) and call_block not in self._refused
        content = to_chat(message)["content"]
        data = {"tool_use_id": message["toolCallId"], "content": content, "is_error": failed}
        if block:
            self.replace(block, data)
        else:
            block = self.add("tool_result", data, parent=call_block, owner=message.get("subagentRunId"))
        if call_block and call_block not in self._refused:
            self.change(call_block, status="failed" if failed else "success")
        return block
