"""Tools that stop with saved state, and the callbacks that let them go on."""

from dataclasses import replace
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.db import transaction

from runs.actions.calls import move
from runs.actions.locks import lock_request
from runs.actions.requests import Question, expire, open_request, settle
from runs.models import Caller, Driver, HitlRequest, Status, Via
from runs.models.calls import Callback, Checkpoint, Stage, ToolCall
from runs.protocol import exact
from runs.protocol.answers import Answer
from runs.protocol.errors import Conflict, NotFound
from runs.protocol.exact import Json

EXTERNAL_AUTH = "external_auth"
# RFC 6749. Any other text that a service sends as its error might be a secret.
OAUTH_ERRORS = (
    "access_denied",
    "invalid_request",
    "invalid_scope",
    "server_error",
    "temporarily_unavailable",
    "unauthorized_client",
    "unsupported_response_type",
)


def suspend_call(call: ToolCall, question: Question, state: Any, callback_id: str) -> None:
    """Stop a call of a locked run at a checkpoint."""
    auth_url = question.data.get("auth_url", "") if question.hitl_type == EXTERNAL_AUTH else ""
    if question.hitl_type == EXTERNAL_AUTH:
        # The real address holds the callback's id, so the request only has a link that needs a sign-in.
        link = f"{settings.SAYSO_URL}/calls/{call.id}/authorize/"
        public = {"auth_url": link, "auth_host": urlsplit(auth_url).hostname} if auth_url else {}
        question = replace(question, data=question.data | public)
    request = open_request(call.invocation, question)
    Checkpoint.objects.create(call=call, request=request, state=state, status=_status_for(request))
    if question.hitl_type == EXTERNAL_AUTH:
        Callback.objects.create(request=request, callback_id=callback_id, auth_url=auth_url)
    call.waiting_on, call.failures = request, 0
    move(call, Stage.SUSPENDED, status="waiting")


def complete_callback(callback_id: str, payload: Json) -> HitlRequest:
    """Answer a request with what an outside service sent. The id is the credential, and works once."""
    callback = Callback.objects.select_related("request").filter(callback_id=callback_id).first()
    if callback is None:
        raise NotFound("There is no such callback.")
    exact.check_json(payload, "body")
    with transaction.atomic():
        request = lock_request(callback.request)
        expire(request)
        if request.is_pending:
            if error := payload.get("error"):
                cause = error if error in OAUTH_ERRORS else "an error"
                answer = Answer(decision="deny", reason=f"The service answered with {cause}.")
            else:
                answer = Answer(decision="respond", value="The callback arrived.")
                callback.payload = payload
                callback.save(update_fields=["payload"])
            settle(request, answer, by=Caller.system(request.project, "callback"), via=Via.CALLBACK)
            return request
    # Outside the transaction, so that an expiry found above is kept.
    if request.via == Via.CALLBACK:
        raise Conflict("This callback has already been used.", code="already_used")
    raise Conflict(f"It is too late: the request is {request.outcome}.", code=f"already_{request.status}")


def offer_callback(request: HitlRequest) -> None:
    """A hosted tool brings its own id, since it builds its address before it asks."""
    if request.hitl_type == EXTERNAL_AUTH and request.invocation.driver == Driver.EXTERNAL:
        Callback.objects.create(request=request)


def settle_checkpoint(request: HitlRequest) -> None:
    if request.wakes_alone:
        Checkpoint.objects.filter(request=request).update(status=_status_for(request))


def _status_for(request: HitlRequest) -> str:
    if request.status != Status.ANSWERED:
        return request.status
    if request.decision != "deny":
        return Checkpoint.Status.COMPLETED
    return Checkpoint.Status.FAILED if request.via == Via.CALLBACK else Checkpoint.Status.CANCELLED
