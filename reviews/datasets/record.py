"""The shape of one line of `trajectories`. A field is a column of the same name unless it says otherwise."""

from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import AfterValidator, AwareDatetime, BaseModel, Field

from runs.models import Driver, State, Status
from runs.protocol import limits

MARK = "sayso-trajectory"


def _is_storable(moment: Any) -> Any:
    if not 1 < moment.year < 9999:
        raise ValueError("is out of range")
    return moment


Name = Annotated[str, Field(max_length=limits.NAME_LENGTH)]
Small = Annotated[int, Field(ge=0, lt=2**15)]
Index = Annotated[int, Field(ge=0, lt=2**31)]
Tokens = Annotated[int, Field(ge=0, lt=2**63)]
Timestamp = Annotated[AwareDatetime, AfterValidator(_is_storable)]
Object = dict[Any, Any]


class RunRecord(BaseModel):
    session_id: UUID
    agent: Name
    driver: Driver
    state: State
    model: Name
    title: Name
    input: Any
    output: Any
    error: Any
    vars: Object
    metadata: Object
    tools: list[Object] | None
    usage: Object
    parent_id: UUID | None
    parent_block_id: Name
    forked_from_id: UUID | None
    task_key: Name
    source_digest: Name
    is_sample: bool
    started_by_name: Name
    created_at: Timestamp
    ended_at: Timestamp | None


class MessageRecord(BaseModel):
    body: Object
    block_id: Name
    is_context: bool
    created_at: Timestamp


class Span(BaseModel):
    start: Index
    stop: Index


class ModelCallRecord(BaseModel):
    step: Index
    model: Name
    finish_reason: Name
    error: str
    input_tokens: Tokens | None
    output_tokens: Tokens | None
    cost: float | None
    started_at: Timestamp
    ended_at: Timestamp | None
    prompt: Index = Field(description="A position in `prompts`.")
    given: list[Span | Index] = Field(description="Spans of `messages`, and positions in `history`.")
    reply_index: Index | None


class PromptRecord(BaseModel):
    system: str
    tools: list[Object]


class BlockRecord(BaseModel):
    block_id: Name
    parent_id: Name
    kind: Name
    branch: Name
    actor: Object | None
    data: Object


class GuidanceRecord(BaseModel):
    text: str
    author: Name
    is_from_token: bool = Field(default=False, description="If so, `author` names an agent token.")
    created_at: Timestamp
    delivered_at: Timestamp | None


class VoteRecord(BaseModel):
    name: Name
    revision: Index
    decision: Name
    edit: Object | None
    value: Any
    reason: str
    scope: Name
    via: Literal["person", "bulk", "rule", "callback"]
    counts: bool
    created_at: Timestamp


class ScreeningRecord(BaseModel):
    """Model-labelled."""

    verdict: Literal["safe", "unsafe", "unsure"]
    reason: str
    model: Name


class RequestRecord(BaseModel):
    hitl_id: Name
    hitl_type: Name
    risk: Annotated[int, Field(ge=0, le=4)]
    data: Object
    tool_name: Name
    tool_call_id: Name
    original_arguments: Object | None
    arguments: Object | None
    json_schema: Object | None = Field(alias="schema")
    decisions: list[Name]
    editable: bool
    metadata: Object
    block_id: Name
    node_id: Name
    rule_name: Name
    is_spot_check: bool
    approvals_needed: Small
    approvals_given: Small
    status: Status
    revision: Index
    decision: Name
    edited: bool
    value: Any
    reason: str
    via: Literal["", "person", "bulk", "rule", "callback"]
    resolved_by_name: Name
    result: Any
    result_is_error: bool
    created_at: Timestamp
    expires_at: Timestamp | None
    resolved_at: Timestamp | None
    delivered_at: Timestamp | None
    started_at: Timestamp | None
    finished_at: Timestamp | None
    message_index: Index | None
    blocks_before: Index
    votes: list[VoteRecord]
    screening: ScreeningRecord | None = None  # Written only where it is set.


class ChangeRecord(BaseModel):
    author: Name
    changed: Object
    at: Timestamp


class AnnotationRecord(BaseModel):
    message_index: Index | None
    rater: Name = Field(description="Blank for a settled label.")
    author: Name
    label: Literal["", "good", "neutral", "bad"]
    first_mistake: bool
    rating: Annotated[float, Field(ge=0, le=1)] | None
    scores: dict[str, bool | int | float | str]
    note: str
    correction: Object | None
    created_at: Timestamp
    updated_at: Timestamp
    history: list[ChangeRecord]
    # Written only where they are set. Files of the first release have none.
    rated_messages: Index | None = None
    batch_scores: dict[Name, dict[str, bool | int | float | str]] = {}
    label_before_correction: Literal["", "good", "neutral"] | None = None


class ComparisonRecord(BaseModel):
    a_id: UUID = Field(description="The older run. This record's is `b`.")
    unit: Literal["run", "turn"]
    rater: Name
    author: Name
    choice: Literal["a", "b", "tie", "both_bad"]
    history: list[Object]


class Record(BaseModel):
    format: Literal["sayso-trajectory"]
    id: UUID
    run: RunRecord
    messages: list[MessageRecord]
    history: list[Object] = Field(description="Messages from outside the run that its model was given.")
    prompts: list[PromptRecord]
    model_calls: list[ModelCallRecord]
    blocks: list[BlockRecord]
    guidance: list[GuidanceRecord]
    requests: list[RequestRecord]
    annotations: list[AnnotationRecord]
    comparisons: list[ComparisonRecord]
