"""What the routes for runs and requests accept."""

from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import BaseModel, Field, StrictBool, WithJsonSchema, model_validator

from runs.protocol import limits, strict_json
from runs.protocol.answers import Decision
from runs.protocol.strict_json import Json

Name = Annotated[str, Field(min_length=1, max_length=limits.NAME_LENGTH)]
Count = Annotated[int, Field(ge=0, le=2**53, strict=True)]

_SESSION = "A session's id, or a name of your own, such as `thread-42`, whose first use creates it."
_ID = {"type": "string", "minLength": 1, "maxLength": limits.NAME_LENGTH}
_OPTIONAL_ID = {"type": ["string", "null"], "maxLength": limits.NAME_LENGTH}
_EVENT = {
    "type": "object",
    "required": ["block_id"],
    "properties": {
        "block_id": _ID,
        "op": {"type": "string", "enum": ["apply", "delta", "patch"], "default": "apply"},
        "data": {"type": ["object", "null"]},
        "kind": _ID | {"default": "text"},
        "parent_id": _OPTIONAL_ID,
        "branch": _OPTIONAL_ID,
        "actor": {"type": ["object", "null"]},
        "persistence": {"type": "string", "enum": ["persistent", "transient"], "default": "persistent"},
    },
}
_MESSAGE = {
    "type": "object",
    "required": ["role"],
    "properties": {
        "role": {"type": "string", "enum": ["system", "developer", "user", "assistant", "tool"]},
        "content": {"type": ["string", "array", "null"]},
        "tool_calls": {"type": ["array", "null"], "items": {"type": "object"}},
        "tool_call_id": {"type": "string"},
    },
}
ChatMessage = Annotated[Any, WithJsonSchema(_MESSAGE)]


class Body(BaseModel):
    """Refuses JSON that Python parses but Sayso cannot store: NaN, and excessive nesting."""

    @model_validator(mode="after")
    def _holds_only_json(self) -> Self:
        for name, field in type(self).model_fields.items():
            value = getattr(self, name)
            if not isinstance(value, UUID | BaseModel):
                strict_json.check_json(value, field.alias or name)
        return self


class NewInvocation(Body):
    agent: Name
    input: str | None = Field(None, description="The user's text.")
    session_id: Name | None = Field(None, description=_SESSION)
    vars: Json | None = Field(None, description="Values for the placeholders in the agent's instructions.")
    metadata: Json | None = None
    external: StrictBool = Field(False, description="You run the agent, and report what it does.")
    take_over: StrictBool = Field(
        False, description="After a restart: return the session's unfinished external run, if it has one."
    )
    tools: list[Json] | None = Field(None, description="Tool definitions in OpenAI's form, for exports.")


class NewGuidance(Body):
    text: str
    agent: str | None = Field(None, description="A sub-agent's name, or `*` for all that are active.")


class NewEvents(BaseModel):
    # `parse_events` checks them, several times faster than a model would.
    events: list[Annotated[Any, WithJsonSchema(_EVENT)]]


class NewMessages(Body):
    messages: list[ChatMessage]
    block_ids: list[Name | None] | None = Field(
        None, description="For each message, the block that shows it."
    )
    context: StrictBool = Field(False, description="Earlier history, which this run's model did not write.")
    model: Name | None = None
    tools: list[Json] | None = Field(None, description="Replaces the run's tool definitions.")


class Usage(Body):
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cost: float | None = Field(None, ge=0, le=1e9, strict=True, description="In US dollars.")


class Ending(Body):
    state: Literal["completed", "failed", "aborted"]
    output: Any = None
    error: Any = None
    usage: Usage | None = None
    when_settled: StrictBool = Field(
        False, description="Keep open requests alive, and end the run once the last is finished."
    )


class NewRequest(Body):
    hitl_type: Name = Field(description="`permission`, `confirm`, `ask_user`, or any other string.")
    hitl_id: Name | None = Field(None, description="Unique in the project. It may not hold a slash.")
    invocation_id: UUID | None = Field(None, description="Without it, the request gets a run of its own.")
    agent: Name | None = Field(None, description="Names that run's agent. The default is the token's name.")
    session_id: Name | None = Field(None, description=_SESSION)
    gated: StrictBool = Field(
        True, description="False asks only if a rule says so. Otherwise the reply is 204."
    )
    data: Json | None = None
    tool_name: Name | None = None
    tool_call_id: Name | None = None
    arguments: Json | None = None
    json_schema: Json | None = Field(
        None, alias="schema", description="Describes `arguments` if there are any, and otherwise `value`."
    )
    editable: StrictBool = Field(True, description="False if the agent cannot run edited arguments.")
    decisions: list[Decision] | None = Field(None, description="The decisions that the agent can honour.")
    block_id: Name | None = None
    node_id: Name | None = None
    metadata: Json | None = None
    expires_in: float | None = Field(None, gt=0, le=10 * 365 * 86_400, strict=True, description="In seconds.")


class Cancellation(Body):
    reason: str = ""


class CallResult(Body):
    output: Any
    is_error: StrictBool = False
