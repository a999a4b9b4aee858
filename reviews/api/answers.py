"""The two routes that answer requests: the plain one, and the AG-UI endpoint of hosted agents."""

from collections.abc import AsyncIterator
from typing import Any

from django.http import StreamingHttpResponse
from ninja import Router
from pydantic import Field

from reviews.actions.answers import answer
from runs.api.base import ApiRequest, find_request
from runs.api.bodies import Body, Name
from runs.api.idempotency import checks_first
from runs.api.shapes import RequestOut, show_request
from runs.consumers.agui import HAND_OVER
from runs.masking.readers import api_reader
from runs.protocol.answers import Answer
from runs.protocol.strict_json import Json

router = Router(tags=["Requests"], by_alias=True)

_EVENTS = {
    "description": "AG-UI 1.0 events",
    "content": {"text/event-stream": {"schema": {"type": "string"}}},
}


class RunAgentInput(Body):
    """As AG-UI 1.0 defines it."""

    thread_id: Name = Field(alias="threadId", description="Any name for the conversation, or a session's id.")
    run_id: str = Field(alias="runId")
    messages: list[Json] = Field([], description="Those that Sayso has not seen start a run.")
    tools: list[Json] | None = Field(None, description="Tools that the client runs itself.")
    context: list[Json] | None = Field(None, description="Added to the agent's instructions.")
    state: Any = None
    resume: list[Json] | None = Field(
        None, description="`{interruptId, status, payload?}` for every open interrupt."
    )


@router.post("/requests/{hitl_id}/answer", response=RequestOut, summary="Answer a request")
@checks_first
def answer_request(request: ApiRequest, hitl_id: str, body: Answer) -> Json:
    """For admins and reviewers. It stays `pending` if more approvals are due.

    The same person's same answer again gives 200, and any other late answer 409.
    """
    answer(find_request(request.auth, hitl_id), body, by=request.auth)
    return show_request(find_request(request.auth, hitl_id), request.auth)


@router.post(
    "/agui/{agent}",
    tags=["AG-UI"],
    summary="Run a hosted agent over AG-UI",
    openapi_extra={"responses": {200: _EVENTS}},
)
@checks_first
def run_agent(request: ApiRequest, agent: str, body: RunAgentInput) -> StreamingHttpResponse:
    """Starts, resumes or follows the thread's run. Open requests end the stream as its interrupts.

    Deciding one takes an admin's or a reviewer's token. Disconnecting does not stop the run.
    """
    # Imported here, to keep the protocol's SDK off the start-up path.
    from runs.agui.serving.admission import admit
    from runs.agui.serving.follower import Follower
    from runs.agui.serving.stream import stream

    caller = request.auth
    admission = admit(agent, body.model_dump(by_alias=True), by=caller, answer=answer)
    events: AsyncIterator[bytes] = stream(
        Follower(admission, lambda each: show_request(each, caller), api_reader(caller)), caller
    )
    if hand_over := getattr(request, "scope", {}).get(HAND_OVER):
        events = hand_over(events)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(events, content_type="text/event-stream", headers=headers)
