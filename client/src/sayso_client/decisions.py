"""The outcome of a request, and its description for a model."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from sayso_client.encoding import Json, as_text

Outcome = Literal["pending", "approved", "edited", "denied", "replied", "expired", "cancelled"]


@dataclass(frozen=True)
class Decision:
    hitl_id: str
    url: str
    outcome: Outcome
    by: str | None
    reason: str | None
    value: Any
    arguments: Json | None = field(repr=False)
    original_arguments: Json | None = field(repr=False)
    schema: Json | None = field(repr=False)
    revision: int = field(default=0, repr=False)

    @classmethod
    def from_request(cls, request: Json) -> "Decision":
        answer = request["answer"] or {}
        approval = "edited" if answer.get("edited") else "approved"
        outcomes: Json = {"approve": approval, "deny": "denied", "respond": "replied"}
        return cls(
            hitl_id=request["hitl_id"],
            url=request["url"],
            outcome=outcomes[answer["decision"]] if answer else request["status"],
            by=answer.get("by"),
            reason=request["reason"],
            value=answer.get("value"),
            arguments=answer.get("arguments"),
            original_arguments=request["original_arguments"],
            schema=request["schema"],
            revision=request.get("revision", 0),
        )

    @property
    def changes(self) -> dict[str, tuple[Any, Any]]:
        """`(before, after)` for each argument that the reviewer changed. A missing one counts as None."""
        if self.outcome != "edited":
            return {}
        before, after = self.original_arguments or {}, self.arguments or {}
        pairs = {name: (before.get(name), after.get(name)) for name in before | after}
        return {name: pair for name, pair in pairs.items() if not json_equal(*pair)}

    @property
    def note(self) -> str:
        """What happened and why, as text for a model. Empty for a plain approval."""
        changed = "; ".join(self._describe(name, *pair) for name, pair in self.changes.items())
        editor = "a reviewer" if self.revision else self.by  # In a quorum, `by` only approved it last.
        summary = {
            "pending": f"The request is waiting for a decision at {self.url}",
            "approved": f"Approved by {self.by}." if self.reason else "",
            "edited": f"Before this ran, {editor} changed {changed}. The result is for the changed call.",
            "denied": f"Denied by {self.by}.",
            "replied": f"Not run. {self.by} replied instead: {as_text(self.value)}",
            "expired": "The request expired before anyone answered.",
            "cancelled": "The request was cancelled.",
        }[self.outcome]
        return f"{summary} Reason: {self.reason}" if self.reason else summary

    def explain(self, result: Any) -> str:
        """A tool's result followed by `note`, so that the model does not repeat what was overruled."""
        return f"{as_text(result)}\n\n{self.note}" if self.note else as_text(result)

    def _describe(self, name: str, before: Any, after: Any) -> str:
        is_nested = isinstance(before, dict | list) or isinstance(after, dict | list)
        # A nested value may be described anywhere in the schema, through a reference.
        if _marks_a_secret(self.schema if is_nested else (self.schema or {}).get("properties", {}).get(name)):
            return name
        return (
            f"{name} from {json.dumps(before, ensure_ascii=False)} to {json.dumps(after, ensure_ascii=False)}"
        )


def _marks_a_secret(schema: Any) -> bool:
    if isinstance(schema, dict):
        is_secret = schema.get("writeOnly") is True or schema.get("format") == "password"
        return is_secret or _marks_a_secret(list(schema.values()))
    return isinstance(schema, list) and any(map(_marks_a_secret, schema))


def json_equal(left: Any, right: Any) -> bool:
    """JSON equality: unlike `==`, it distinguishes `true` from `1`."""
    return bool(left == right) and _booleans(left) == _booleans(right)


def _booleans(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _booleans(item) for key, item in value.items()}
    return [_booleans(item) for item in value] if isinstance(value, list) else isinstance(value, bool)
