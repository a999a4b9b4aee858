"""What an external agent reports about its run."""

from ninja import Router
from pydantic import BaseModel, Field

from runs.api.base import ApiRequest, find_invocation
from runs.api.bodies import Ending, NewEvents
from runs.api.idempotency import before_write, checks_first
from runs.api.shapes import InvocationOut, show_invocation
from runs.external import reports
from runs.models import Guidance, State
from runs.protocol.events import parse_events
from runs.protocol.strict_json import Json

router = Router(tags=["External runs"])


class EventsStored(BaseModel):
    seq: int = Field(description="The number of the run's last event.")


class GuidanceOut(BaseModel):
    text: str
    by: str
    is_from_token: bool = Field(description="If so, `by` names an agent token, and no person sent this.")
    message: str = Field(description="The text with a label that tells a model who sent it.")


class GuidanceTaken(BaseModel):
    state: State
    guidance: list[GuidanceOut]


@router.post("/invocations/{invocation_id}/events", response=EventsStored, summary="Report block events")
@checks_first
def post_events(request: ApiRequest, invocation_id: str, body: NewEvents) -> Json:
    """All are stored, or none. An empty batch is a heartbeat. 409 once the run has ended."""
    run = find_invocation(request.auth, invocation_id)
    events = parse_events(body.events)
    return {"seq": reports.report_events(run, events, by=request.auth, before_write=before_write(request))}


@router.post("/invocations/{invocation_id}/guidance", response=GuidanceTaken, summary="Collect guidance")
def take_guidance(request: ApiRequest, invocation_id: str) -> Json:
    """Each piece is handed out once. Send an `Idempotency-Key`, so that a lost reply can be fetched again."""
    run, taken = reports.take_guidance(find_invocation(request.auth, invocation_id), by=request.auth)
    return {"state": run.state, "guidance": [_show_guidance(each) for each in taken]}


def _show_guidance(guidance: Guidance) -> Json:
    return {
        "text": guidance.text,
        "by": guidance.author,
        "is_from_token": guidance.is_from_token,
        "message": guidance.as_message["content"],
    }


@router.post("/invocations/{invocation_id}/finish", response=InvocationOut, summary="End a run")
def finish(request: ApiRequest, invocation_id: str, body: Ending) -> Json:
    """Cancels its pending requests, unless `when_settled` is set."""
    run = reports.finish(
        find_invocation(request.auth, invocation_id),
        {"state": body.state, "output": body.output, "error": body.error},
        by=request.auth,
        usage=body.usage.model_dump(exclude_none=True) if body.usage else None,
        when_settled=body.when_settled,
    )
    return show_invocation(run)
