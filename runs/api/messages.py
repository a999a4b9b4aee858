"""What a run's model saw and said."""

from ninja import Query, Router
from pydantic import BaseModel, Field

from runs.api.base import ApiRequest, Page, Paging, find_invocation, paginate
from runs.api.bodies import ChatMessage, NewMessages
from runs.external import reports
from runs.protocol.strict_json import Json

router = Router(tags=["Messages"])


class MessagePage(Page[ChatMessage]):
    pass


class MessagesStored(BaseModel):
    count: int = Field(description="How many messages the run now has.")


@router.get("/invocations/{invocation_id}/messages", response=MessagePage, summary="List a run's messages")
def list_messages(request: ApiRequest, invocation_id: str, paging: Query[Paging]) -> Json:
    """In OpenAI's chat form, in order. Secrets are masked as they are in a request."""
    run = find_invocation(request.auth, invocation_id)
    return paginate(run.messages.all(), paging, ("index",), lambda page: [message.body for message in page])


@router.post("/invocations/{invocation_id}/messages", response=MessagesStored, summary="Append messages")
def post_messages(request: ApiRequest, invocation_id: str, body: NewMessages) -> Json:
    """For external runs. A request is linked to the turn that has its `tool_call_id` or `block_id`."""
    count = reports.report_messages(
        find_invocation(request.auth, invocation_id),
        body.messages,
        by=request.auth,
        block_ids=body.block_ids,
        is_context=body.context,
        model=body.model,
        tools=body.tools,
    )
    return {"count": count}
