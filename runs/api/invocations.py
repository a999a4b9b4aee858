"""Starting, reading and controlling runs, whoever drives them."""

from typing import Any
from uuid import UUID

from django.db.models import BigIntegerField, Case, F, When
from ninja import Query, Router, Status
from pydantic import BaseModel, Field

from runs.actions import control
from runs.api.base import ApiRequest, Page, Paging, find_invocation, paginate
from runs.api.bodies import ChatMessage, NewGuidance, NewInvocation, NewMessages
from runs.api.shapes import BlockOut, InvocationOut, show_block, show_invocation
from runs.external.reports import report_messages, start_external, take_over_or_start
from runs.models import Block, Driver, Invocation, State
from runs.models.blocks import with_data
from runs.models.sizes import stored_bytes
from runs.protocol.chat import check_tools
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.starting import check_outside_name, start_agent

router = Router(tags=["Runs"])


class MessagePage(Page[ChatMessage]):
    pass


class MessagesStored(BaseModel):
    count: int = Field(description="How many messages the run now has.")


class InvocationFilter(Paging):
    state: State | None = None
    agent: str | None = None
    driver: Driver | None = None
    session_id: UUID | None = None
    parent_id: UUID | None = None


@router.post("/invocations", response={201: InvocationOut}, summary="Start a run")
def create_invocation(request: ApiRequest, body: NewInvocation) -> Status[Json]:
    """Without `external`, the agent must be hosted or registered. A busy session gives 409."""
    check_tools(body.tools or [])
    fields: dict[str, Any] = {
        "input": body.input,
        "session_id": body.session_id,
        "vars": body.vars or {},
        "metadata": body.metadata or {},
        "tools": body.tools,
    }
    if body.external:
        check_outside_name(body.agent, by=request.auth)
    if body.take_over and not (body.external and body.session_id):
        raise Invalid("needs `external` and a `session_id`", field="take_over")
    start = take_over_or_start if body.take_over else start_external if body.external else start_agent
    return Status(201, show_invocation(start(body.agent, by=request.auth, **fields)))


@router.get("/invocations", response=Page[InvocationOut], summary="List runs")
def list_invocations(request: ApiRequest, query: Query[InvocationFilter]) -> Json:
    """Newest first. An agent token gets only the runs that tokens of its name started."""
    runs = Invocation.objects.filter(**request.auth.reach(), **query.filters())
    return paginate(runs, query, ("-created_at", "-id"), lambda page: [show_invocation(run) for run in page])


@router.get("/invocations/{invocation_id}", response=InvocationOut, summary="Read a run")
def get_invocation(request: ApiRequest, invocation_id: str) -> Json:
    return show_invocation(find_invocation(request.auth, invocation_id))


@router.get("/invocations/{invocation_id}/blocks", response=Page[BlockOut], summary="List a run's blocks")
def list_blocks(request: ApiRequest, invocation_id: str, paging: Query[Paging]) -> Json:
    """In order of first appearance, each with all its events merged."""
    blocks = find_invocation(request.auth, invocation_id).blocks.all()
    in_message = Case(
        When(message_index=None, then=0), default=F("snapshot_size"), output_field=BigIntegerField()
    )
    size = stored_bytes(Block) + F("tail_size") + in_message
    return paginate(
        blocks, paging, ("first_seq",), lambda page: [show_block(b) for b in with_data(page)], size=size
    )


@router.get(
    "/invocations/{invocation_id}/messages",
    response=MessagePage,
    tags=["Messages"],
    summary="List a run's messages",
)
def list_messages(request: ApiRequest, invocation_id: str, paging: Query[Paging]) -> Json:
    """In OpenAI's chat form, in order. Secrets are masked as they are in a request."""
    run = find_invocation(request.auth, invocation_id)
    return paginate(run.messages.all(), paging, ("index",), lambda page: [message.body for message in page])


@router.post(
    "/invocations/{invocation_id}/messages",
    response=MessagesStored,
    tags=["Messages"],
    summary="Append messages",
)
def post_messages(request: ApiRequest, invocation_id: str, body: NewMessages) -> Json:
    """For external runs. A request is linked to the turn that has its `tool_call_id` or `block_id`."""
    count = report_messages(
        find_invocation(request.auth, invocation_id),
        body.messages,
        by=request.auth,
        block_ids=body.block_ids,
        is_context=body.context,
        model=body.model,
        tools=body.tools,
    )
    return {"count": count}


@router.post("/invocations/{invocation_id}/steer", response=InvocationOut, summary="Send guidance")
def steer(request: ApiRequest, invocation_id: str, body: NewGuidance) -> Json:
    """The agent reads it at its next step. 409 once the run has ended."""
    control.steer(find_invocation(request.auth, invocation_id), body.text, by=request.auth, agent=body.agent)
    return get_invocation(request, invocation_id)


@router.post("/invocations/{invocation_id}/pause", response=InvocationOut, summary="Pause a run")
def pause(request: ApiRequest, invocation_id: str) -> Json:
    """A hosted run stops after its current step. An external run can spend no approval while paused."""
    return show_invocation(control.pause(find_invocation(request.auth, invocation_id), by=request.auth))


@router.post("/invocations/{invocation_id}/resume", response=InvocationOut, summary="Resume a paused run")
def resume(request: ApiRequest, invocation_id: str) -> Json:
    """For admins and reviewers."""
    return show_invocation(control.resume(find_invocation(request.auth, invocation_id), by=request.auth))


@router.post("/invocations/{invocation_id}/abort", response=InvocationOut, summary="Abort a run")
def abort(request: ApiRequest, invocation_id: str) -> Json:
    """Cancels its open requests, and ends its sub-agents."""
    return show_invocation(control.abort(find_invocation(request.auth, invocation_id), by=request.auth))


@router.post("/invocations/{invocation_id}/retry", response=InvocationOut, summary="Retry a failed run")
def retry(request: ApiRequest, invocation_id: str) -> Json:
    """A hosted or AG-UI run continues from what is stored. For admins and reviewers."""
    return show_invocation(control.retry(find_invocation(request.auth, invocation_id), by=request.auth))
