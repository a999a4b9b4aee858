"""The types of request, and the answers that each type accepts."""

from enum import StrEnum
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from runs.protocol.strict_json import Json


class Decision(StrEnum):
    APPROVE = "approve"
    DENY = "deny"
    RESPOND = "respond"


class RequestType(StrEnum):
    """The values of `hitl_type` that Sayso treats specially. An agent may send any other string."""

    PERMISSION = "permission"
    CONFIRM = "confirm"
    ASK_USER = "ask_user"
    EXTERNAL_AUTH = "external_auth"
    TOOL_OUTCOME = "tool_outcome"  # A call started, and nobody knows whether it took effect.
    PLAN = "plan"
    WORKFLOW_HUMAN = "workflow_human"  # A task in a team's plan that a person does.


# A denial with this reason is about the environment and not the action, so it is not a training label.
NOT_ALLOWED_HERE = "not allowed here"

RESTORE_WARNING = (
    "Sayso was restored from a backup, and this may already have been done after the backup was made. "
    "Check what happened before you answer."
)

_DECISIONS: dict[str, list[str]] = {
    RequestType.CONFIRM: [Decision.APPROVE, Decision.DENY],
    RequestType.ASK_USER: [Decision.RESPOND, Decision.DENY],
    RequestType.EXTERNAL_AUTH: [Decision.DENY],
}


def decisions_for(hitl_type: str) -> list[str]:
    return list(_DECISIONS.get(hitl_type, Decision))


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    decision: Decision
    arguments: Json | None = Field(
        default=None, description="With `approve`: an edit, which replaces them all."
    )
    value: Any = Field(default=None, description="With `respond`: what the agent reads.")
    reason: str | None = None
    scope: Literal["once", "session", "always"] = "once"
    revision: int = Field(default=0, ge=0, strict=True, description="The revision that the reviewer saw.")
