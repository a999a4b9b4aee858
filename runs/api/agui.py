"""The AG-UI endpoint of hosted agents."""

from collections.abc import AsyncIterator
from typing import Any

from django.http import StreamingHttpResponse
from ninja import Router
from pydantic import Field

from runs.api.base import ApiRequest
from runs.api.bodies import Body, Name
from runs.api.idempotency import checks_first
from runs.api.shapes import show_request
from runs.masking.readers import api_reader
from runs.protocol.strict_json import Json

router = Router(tags=["AG-UI"])

HAND_OVER = "sayso.hand_over"  # In the ASGI scope: takes a body that is to be streamed outside Django.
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


@router.post(
    "/agui/{agent}", summary="Run a hosted agent over AG-UI", openapi_extra={"responses": {200: _EVENTS}}
)
@checks_first
def run_agent(request: ApiRequest, agent: str, body: RunAgentInput) -> StreamingHttpResponse:
    """Starts, resumes or follows the thread's run. Open requests end the stream as its interrupts.

    Deciding one takes an admin's or a reviewer's token. Hanging up does not stop the run.
    """
    # Here, to keep the protocol's SDK off the start-up path.
    from runs.agui.serving.admission import admit
    from runs.agui.serving.follower import Follower
    from runs.agui.serving.stream import stream

    caller = request.auth
    admission = admit(agent, body.model_dump(by_alias=True), by=caller)
    events: AsyncIterator[bytes] = stream(
        Follower(admission, lambda each: show_request(each, caller), api_reader(caller)), caller
    )
    if hand_over := getattr(request, "scope", {}).get(HAND_OVER):
        events = hand_over(events)
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingHttpResponse(events, content_type="text/event-stream", headers=headers)
