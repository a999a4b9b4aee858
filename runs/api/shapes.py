"""The API's response bodies for runs, blocks and requests."""

from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.conf import settings
from pydantic import BaseModel, ConfigDict, Field

from runs.models import Block, Caller, Driver, HitlRequest, Invocation, State, Status, Via
from runs.models.access import AGENT
from runs.models.requests import ModelVerdict
from runs.protocol.answers import RESTORE_WARNING, Decision, RequestType
from runs.protocol.strict_json import Json


class InvocationOut(BaseModel):
    id: UUID
    session_id: UUID
    parent_id: UUID | None
    agent: str
    token_name: str | None = Field(description="The agent token that started it, and so owns it.")
    driver: Driver
    state: State
    silent_since: datetime | None = Field(description="Set while an external run sends no heartbeat.")
    model: str | None
    input: Any
    output: Any
    error: Any
    usage: Json
    vars: Json
    metadata: Json
    seq: int = Field(description="The number of the last event.")
    created_at: datetime
    ended_at: datetime | None
    url: str


class BlockOut(BaseModel):
    block_id: str
    parent_id: str | None
    kind: str
    data: Json
    branch: str | None
    actor: Json | None
    first_seq: int
    last_seq: int


class AnswerOut(BaseModel):
    decision: str
    arguments: Json | None = Field(description="On approval, the ones to run.")
    value: Any
    reason: str | None
    by: str
    at: datetime
    edited: bool
    via: str = Field(description="`person`, `bulk`, `rule` or `callback`.")


class CallOut(BaseModel):
    outcome: Literal["unknown", "succeeded", "failed"] = Field(description="`unknown` until it is reported.")
    output: Any
    started_at: datetime
    finished_at: datetime | None


class VerdictOut(BaseModel):
    verdict: ModelVerdict
    reason: str
    model: str


class RequestOut(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)

    hitl_id: str
    invocation_id: UUID
    session_id: UUID | None = Field(description="Null once the run has been deleted.")
    agent: str
    token_name: str | None = Field(description="The agent token whose run asked.")
    hitl_type: str
    data: Json
    tool_name: str | None
    tool_call_id: str | None
    arguments: Json | None = Field(description="The current ones, with any edit.")
    original_arguments: Json | None
    json_schema: Json | None = Field(alias="schema")
    decisions: list[str]
    editable: bool
    block_id: str | None
    node_id: str | None
    metadata: Json
    status: Status
    answer: AnswerOut | None
    reason: str | None = Field(description="The reason given with the answer or the cancellation.")
    warning: str | None = Field(description="Set if it may have been acted on before a restore.")
    revision: int
    approvals_needed: int
    approvals_given: int
    approver_groups: list[str]
    rule_name: str | None = Field(description="The rule that decided, or that required a person.")
    screening: VerdictOut | None = Field(
        description="A model's opinion of `original_arguments`. Null for agents, and while an edit waits."
    )
    callback_id: str | None = Field(description="Of a pending `external_auth`, for those who may answer.")
    callback_url: str | None
    call: CallOut | None = Field(description="Set once the approval is spent.")
    created_at: datetime
    expires_at: datetime | None
    url: str


def _columns(row: object, shape: type[BaseModel], *, blank_is_null: tuple[str, ...]) -> Json:
    """The shape's fields, in order, each from the row's attribute of that name if it has one."""
    names = [field.alias or name for name, field in shape.model_fields.items()]
    found = {name: getattr(row, name, None) for name in names}
    return found | {name: found[name] or None for name in blank_is_null}


def show_invocation(run: Invocation) -> Json:
    shown = _columns(run, InvocationOut, blank_is_null=("model", "token_name"))
    objects = {name: shown[name] or {} for name in ("usage", "vars", "metadata")}
    shown["silent_since"] = run.silent_since if run.is_silent else None
    return shown | objects | {"url": settings.SAYSO_URL + run.get_absolute_url()}


def show_block(block: Block) -> Json:
    return _columns(block, BlockOut, blank_is_null=("parent_id", "branch"))


def show_request(hitl_request: HitlRequest, to: Caller) -> Json:
    optional = ("tool_name", "tool_call_id", "block_id", "node_id", "reason", "rule_name")
    answer = _show_answer(hitl_request) if hitl_request.status == Status.ANSWERED else {}
    shown = _columns(hitl_request, RequestOut, blank_is_null=optional) | {
        "session_id": hitl_request.invocation.session_id,
        "token_name": hitl_request.invocation.token_name or None,
        "warning": RESTORE_WARNING if hitl_request.type_as_asked else None,
        "answer": answer or None,
        "call": _show_call(hitl_request) if hitl_request.started_at else None,
        "url": settings.SAYSO_URL + hitl_request.get_absolute_url(),
    }
    # With the model's reasons, an agent could reword a call until it passes.
    if not to.may_answer or (hitl_request.is_pending and hitl_request.revision):
        shown["screening"] = None
    is_its_agent = to.role == AGENT and hitl_request.invocation.driver == Driver.EXTERNAL
    if callback := hitl_request.hitl_type == RequestType.EXTERNAL_AUTH and getattr(
        hitl_request, "callback", None
    ):
        if to.may_answer and hitl_request.is_pending:  # With the id, an agent could answer itself.
            shown |= {"callback_id": callback.callback_id, "callback_url": callback.url}
        if is_its_agent and hitl_request.via == Via.CALLBACK and hitl_request.decision == Decision.RESPOND:
            answer["value"] = callback.payload
    return shown


def _show_answer(hitl_request: HitlRequest) -> Json:
    return {
        "decision": hitl_request.decision,
        "arguments": hitl_request.arguments if hitl_request.is_approved else None,
        "value": hitl_request.value,
        "reason": hitl_request.reason or None,
        "by": hitl_request.resolved_by_name,
        "at": hitl_request.resolved_at,
        "edited": hitl_request.edited,
        "via": hitl_request.via,
    }


def _show_call(hitl_request: HitlRequest) -> Json:
    reported = "failed" if hitl_request.result_is_error else "succeeded"
    return {
        "outcome": reported if hitl_request.finished_at else "unknown",
        "output": hitl_request.result,
        "started_at": hitl_request.started_at,
        "finished_at": hitl_request.finished_at,
    }
