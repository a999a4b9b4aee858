"""What a person may say to each type of request."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from runs.protocol.strict_json import Json

Decision = Literal["approve", "deny", "respond"]

# A denial with this reason judges the setting, not the action, so it is no training signal.
NOT_ALLOWED_HERE = "not allowed here"

RESTORE_WARNING = (
    "Sayso was restored from a backup, and this may already have been done after the backup was made. "
    "Check what happened before you answer."
)

_DECISIONS: dict[str, list[str]] = {
    "confirm": ["approve", "deny"],
    "ask_user": ["respond", "deny"],
    "external_auth": ["deny"],
}


def decisions_for(hitl_type: str) -> list[str]:
    return list(_DECISIONS.get(hitl_type, ["approve", "deny", "respond"]))


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    decision: Decision
    arguments: Json | None = Field(
        default=None, description="With `approve`: an edit, which replaces them all."
    )
    value: Any = Field(default=None, description="With `respond`: what the agent reads.")
    reason: str | None = None
    scope: Literal["once", "session", "always"] = "once"
    revision: int = Field(default=0, ge=0, strict=True, description="The revision that the author saw.")
