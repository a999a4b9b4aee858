"""Opening requests and acting on their answers. `reviews.api.answers` has the route that answers."""

from uuid import UUID

from ninja import Body, Query, Router, Schema, Status
from pydantic import Field

from runs import models
from runs.actions import requests
from runs.api.base import ApiRequest, Page, Paging, find_invocation, find_request, paginate
from runs.api.bodies import CallResult, Cancellation, NewRequest
from runs.api.idempotency import before_write, checks_first
from runs.api.shapes import RequestOut, show_request
from runs.external import requests as external_requests
from runs.models import Caller, HitlRequest
from runs.models.requests import UNRESOLVED
from runs.models.sizes import stored_bytes
from runs.protocol import limits
from runs.protocol.strict_json import Json
from runs.starting import check_outside_name

router = Router(tags=["Requests"], by_alias=True)

_NO_REASON = Body(Cancellation())


class RequestFilter(Paging):
    status: models.Status | None = None
    invocation_id: UUID | None = None
    hitl_type: str | None = None
    agent: str | None = None


class Waiting(Schema):
    wait: float = Field(
        0,
        ge=0,
        allow_inf_nan=False,
        description=f"Seconds to wait while it is pending. More than {limits.WAIT_SECONDS} counts as that.",
    )


@router.post("/requests", response={201: RequestOut, 200: RequestOut, 204: None}, summary="Ask a person")
@checks_first
def create_request(request: ApiRequest, body: NewRequest) -> Status[Json | None]:
    """It comes back answered if a rule decided.

    The same `hitl_id` again, with the same type, tool, arguments, data and schema, gives 200 with the
    existing request, whatever its run. Other content gives 409, and the id of another token's request 404.
    """
    given = body.model_dump(by_alias=True, exclude={"invocation_id", "agent", "session_id", "gated"})
    question = requests.Question(**{name: value for name, value in given.items() if value is not None})
    run = find_invocation(request.auth, body.invocation_id) if body.invocation_id else None
    hitl_request, is_new = external_requests.ask(
        question,
        run,
        by=request.auth,
        agent=body.agent,
        session_id=body.session_id,
        gated=body.gated,
        check_name=check_outside_name,
        before_write=before_write(request),
    )
    if hitl_request is None:
        return Status(204, None)
    return Status(201 if is_new else 200, show_request(hitl_request, request.auth))


@router.get("/requests", response=Page[RequestOut], summary="List requests")
def list_requests(request: ApiRequest, query: Query[RequestFilter]) -> Json:
    """Oldest first. An agent token gets only the requests of its own runs."""
    rows = HitlRequest.objects.filter(**request.auth.reach("invocation__"), **query.filters())
    if query.status == models.Status.PENDING:  # An index holds just those, in order.
        rows = rows.filter(UNRESOLVED)
    return paginate(
        # Prefetching a foreign key joins its values with OR, and SQLite refuses a thousand of those.
        rows.select_related("invocation").prefetch_related("callback"),
        query,
        ("created_at", "id"),
        lambda page: [show_request(row, request.auth) for row in page],
        size=stored_bytes(HitlRequest) + stored_bytes(models.Invocation, through="invocation__"),
    )


@router.get("/requests/{hitl_id}", response=RequestOut, summary="Read a request, or wait for its answer")
def get_request(request: ApiRequest, hitl_id: str, waiting: Query[Waiting]) -> Json:
    """With `wait`, the reply comes as soon as the request is no longer pending."""
    # A call that does wait never gets here: `runs.consumers.long_poll` takes it first.
    return read_request(request.auth, hitl_id)


def read_request(caller: Caller, hitl_id: str) -> Json:
    return show_request(external_requests.collect(find_request(caller, hitl_id), by=caller), caller)


@router.post("/requests/{hitl_id}/cancel", response=RequestOut, summary="Cancel a request")
def cancel_request(request: ApiRequest, hitl_id: str, body: Cancellation = _NO_REASON) -> Json:
    """Also withdraws an approval whose tool has not started."""
    cancelled = requests.cancel(find_request(request.auth, hitl_id), by=request.auth, reason=body.reason)
    return show_request(cancelled, request.auth)


@router.post("/requests/{hitl_id}/start", response=RequestOut, summary="Spend an approval")
def start_call(request: ApiRequest, hitl_id: str) -> Json:
    """Succeeds once: run the call only then, with `answer.arguments`.

    A 409 has the code `already_started`, `not_approved`, `paused` or `ended`.
    """
    spent = external_requests.start_call(find_request(request.auth, hitl_id), by=request.auth)
    return show_request(spent, request.auth)


@router.post("/requests/{hitl_id}/result", response=RequestOut, summary="Report what the approved call did")
def report_result(request: ApiRequest, hitl_id: str, body: CallResult) -> Json:
    """Until this is sent, the call's outcome is unknown. It is accepted even after the run has ended."""
    hitl_request = find_request(request.auth, hitl_id)
    reported = external_requests.report_result(
        hitl_request, body.output, is_error=body.is_error, by=request.auth
    )
    return show_request(reported, request.auth)
