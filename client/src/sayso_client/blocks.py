"""Blocks: the text, tool calls and other items on a run's page."""

import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import Any

from typing_extensions import Self

from sayso_client.encoding import Json, as_text, describe, without_none
from sayso_client.errors import Denied
from sayso_client.reporter import EVENTS, Reporter

_enclosing: ContextVar["tuple[Block, ...]"] = ContextVar("sayso_enclosing", default=())


class Block:
    """Inside `with block:`, new blocks nest under it. Leaving sets its status."""

    def __init__(
        self,
        reporter: Reporter,
        kind: str,
        data: Json | None,
        *,
        parent: "Block | str | None" = None,
        block_id: str | None = None,
    ) -> None:
        """With a `block_id` and no `data`, refer to a block that was already created."""
        self.id = block_id or f"blk_{uuid.uuid4().hex[:16]}"
        self._reporter = reporter
        parent = parent or next(
            (each for each in reversed(_enclosing.get()) if each._reporter is reporter), None
        )
        self._identity = without_none(
            block_id=self.id, kind=kind, parent_id=parent.id if isinstance(parent, Block) else parent
        )
        if data is not None:
            self.apply(data)

    def apply(self, data: Json) -> None:
        """Replace the block's data."""
        self._send("apply", data)

    def delta(self, data: Json) -> None:
        """Append to its strings and lists."""
        self._send("delta", data)

    def patch(self, data: Json) -> None:
        """Set values by path, such as `{"items[0].status": "completed"}`."""
        self._send("patch", data)

    def write(self, text: str) -> None:
        """Append to its `content`."""
        self.delta({"content": text})

    def _send(self, op: str, data: Json) -> None:
        self._reporter.put(EVENTS, self._identity | {"op": op, "data": data})

    @contextmanager
    def nesting(self) -> Iterator[None]:
        """Nest new blocks under this one, and leave its status alone."""
        token = _enclosing.set((*_enclosing.get(), self))
        try:
            yield
        finally:
            _enclosing.reset(token)

    def __enter__(self) -> Self:
        _enclosing.set((*_enclosing.get(), self))
        self.patch({"status": "streaming" if self._identity["kind"] in ("text", "thinking") else "running"})
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        _enclosing.set(tuple(each for each in _enclosing.get() if each is not self))
        self._close(error)

    def _close(self, error: BaseException | None) -> None:
        self.patch({"status": "failed", "error": describe(error)} if error else {"status": "completed"})


class ToolCall(Block):
    """A tool's call, with its result under it."""

    def __init__(
        self,
        reporter: Reporter,
        name: str,
        arguments: Any,
        call_id: str | None,
        *,
        exists: bool = False,
        **block_options: Any,
    ) -> None:
        self.name, self.arguments = name, arguments
        self.call_id = call_id or f"call_{uuid.uuid4().hex[:16]}"
        self.has_ended = False
        self.is_claimed = False  # A gated function has taken this call.
        self.on_result: Callable[[Any, bool], None] | None = None
        self._began: float | None = None
        data = {"name": name, "call_id": self.call_id, "arguments": arguments, "status": "ready"}
        super().__init__(reporter, "tool_use", None if exists else data, **block_options)

    def begin(self) -> None:
        self._began = time.monotonic()
        self.patch({"status": "running"})

    def result(self, output: Any, *, is_error: bool = False) -> None:
        """Only the first result counts."""
        if self.has_ended:
            return
        self.end("failed" if is_error else "success", as_text(output))
        if self.on_result:
            self.on_result(output, is_error)

    def end(self, status: str, content: str) -> None:
        """Close the call, whether or not it ran. `content` is the result that the agent gets."""
        self.has_ended = True
        is_error = status == "failed"
        elapsed = self._began and round((time.monotonic() - self._began) * 1000)
        self.patch(without_none(status=status, duration_ms=elapsed, error=content if is_error else None))
        data = {"tool_use_id": self.call_id, "content": content, "is_error": is_error}
        Block(self._reporter, "tool_result", data, parent=self, block_id=f"{self.id}-result")

    def refuse(self, error: BaseException) -> None:
        is_denial = isinstance(error, Denied) and error.decision.outcome == "denied"
        self.end("denied" if is_denial else "skipped", str(error) or describe(error))

    def __enter__(self) -> Self:
        self._began = time.monotonic()
        return super().__enter__()

    def _close(self, error: BaseException | None) -> None:
        if error:
            self.result(describe(error), is_error=True)
        elif not self.has_ended:
            self.has_ended = True
            self.patch({"status": "success"})
