"""What a running tool can see and do."""

import base64
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from runs.protocol import schemas, strict_json
from runs.protocol.answers import RequestType
from runs.protocol.events import BlockEvent
from runs.protocol.merge import merge
from runs.protocol.paths import parse_path
from runs.protocol.strict_json import Json

CHECKPOINT_SECONDS = 600
LONGEST_WAIT_SECONDS = 10 * 365 * 86400
# Reviewers rely on these fields of a call's block, so a tool may not change them.
_RESERVED = {"name", "display_name", "call_id", "arguments", "original_arguments", "purpose", "status"}


@dataclass(frozen=True)
class Checkpoint:
    """The state that a tool saved, with the answer: a person's value or a callback's payload."""

    state: Any
    answer: Any
    decision: str
    by: str


@dataclass
class Suspend(BaseException):
    """Suspends the tool. As a `BaseException`, it passes the tool's `except Exception`."""

    hitl_type: str
    data: Json
    schema: Json | None
    state: Any
    expires_in: float | None


class BlockHandle:
    """A block that a tool may change. A change that cannot be merged raises here, in the tool."""

    def __init__(self, block_id: str, add: Callable[[BlockEvent], None], data: Json) -> None:
        self.block_id, self._add, self._data = block_id, add, data

    def patch(self, paths: Json | None = None, /, **fields: Any) -> None:
        """Set fields, or values at paths such as `{"table.rows[0]": [...]}`."""
        change = _json((paths or {}) | fields)
        merge(self._data, "patch", change)
        self._add(BlockEvent(self.block_id, "patch", change))

    def append(self, **fields: Any) -> None:
        """Add to strings and lists."""
        self._add(BlockEvent(self.block_id, "delta", _json(fields)))


@dataclass(kw_only=True, repr=False)
class ToolContext:
    """A parameter with this annotation is hidden from the model. `ToolContext()` serves in a unit test."""

    run_id: str = ""
    session_id: str = ""
    project: str = ""
    agent: str = ""
    vars: Json = field(default_factory=dict)
    idempotency_key: str = field(default_factory=lambda: str(uuid.uuid4()))
    checkpoint: Checkpoint | None = None
    callback_id: str = ""
    callback_url: str = ""
    redirect_uri: str = ""

    _block_id: str = "call"
    _add: Callable[[BlockEvent], None] = lambda event: None
    _is_aborted: Callable[[], bool] = bool

    def __post_init__(self) -> None:
        self._block = BlockHandle(self._block_id, self._add, {})

    @property
    def aborted(self) -> bool:
        """Whether the result is no longer needed: the run was aborted, or the call timed out."""
        return self._is_aborted()

    def patch(self, paths: Json | None = None, /, **fields: Any) -> None:
        """Change the call's own block."""
        for path in (paths or {}) | fields:
            if parse_path(path)[0] in _RESERVED:
                raise ValueError(f"A tool cannot change '{path}' on its block. Use another name.")
        self._block.patch(paths, **fields)

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        self.patch(progress={"done": done, "total": total, "message": message})

    def table(self, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        self.patch(table={"columns": columns, "rows": rows})

    def image(self, content: bytes, media_type: str = "image/png") -> None:
        self.patch(image=f"data:{media_type};base64,{base64.b64encode(content).decode()}")

    def emit(self, kind: str = "text", /, **data: Any) -> BlockHandle:
        """Show a new block below the call's."""
        kind, data = strict_json.check_name(kind, "kind"), _json(data)
        event = BlockEvent(f"{kind[:20]}-{uuid.uuid4().hex[:16]}", "apply", data, kind, self._block_id)
        self._add(event)
        return BlockHandle(event.block_id, self._add, strict_json.clone(data))

    def artifact(self, title: str, content: str, *, summary: str = "") -> BlockHandle:
        """Show a document that the tool made."""
        return self.emit("artifact", title=title, summary=summary, content=content)

    def ask(
        self,
        message: str,
        *,
        options: Sequence[str] | None = None,
        form: type[BaseModel] | Json | None = None,
        context: str | None = None,
        state: Any = None,
        expires_in: float | None = CHECKPOINT_SECONDS,
    ) -> NoReturn:
        """Stop for a person's answer. The tool is then called again from the start, with `checkpoint` set."""
        data = {"message": message, "options": options, "context": context}
        self.request(RequestType.ASK_USER, data, form=form, state=state, expires_in=expires_in)

    def authorize(
        self,
        auth_url: str,
        message: str | None = None,
        *,
        state: Any = None,
        expires_in: float | None = CHECKPOINT_SECONDS,
    ) -> NoReturn:
        """Send a person to `auth_url`, and stop until the service there calls back."""
        if not auth_url.startswith(("https://", "http://")):
            raise ValueError("auth_url must start with https:// or http://.")
        data = {"message": message, "auth_url": auth_url}
        self.request(RequestType.EXTERNAL_AUTH, data, state=state, expires_in=expires_in)

    def request(
        self,
        hitl_type: str,
        data: Json,
        *,
        template: str | None = None,
        form: type[BaseModel] | Json | None = None,
        state: Any = None,
        expires_in: float | None = CHECKPOINT_SECONDS,
    ) -> NoReturn:
        """Stop with a request of any type. `template` names the Django template that displays `data`."""
        if strict_json.check_name(hitl_type, "hitl_type") == RequestType.PERMISSION:
            raise ValueError("Use @tool(requires_permission=True) for a permission, or the type 'confirm'.")
        if expires_in is not None and not 0 < expires_in <= LONGEST_WAIT_SECONDS:
            raise ValueError(f"expires_in must be None, or seconds up to ten years, not {expires_in!r}.")
        schema = form.model_json_schema() if isinstance(form, type) else form
        if schema is not None:
            schemas.check_schema(schema, "form")
        data = _json(data | ({"template": template} if template else {}))
        raise Suspend(hitl_type, data, schema, _json(state, "state"), expires_in)


def _json(value: Any, field: str = "data") -> Any:
    converted = to_jsonable_python(value)
    strict_json.check_json(converted, field)
    return converted
