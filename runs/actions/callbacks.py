"""Callbacks, by which an outside service answers a request."""

from django.db import transaction

from runs.actions.locks import lock_request
from runs.actions.requests import expire, settle
from runs.models import Caller, Driver, HitlRequest, Via
from runs.models.calls import Callback
from runs.protocol import strict_json
from runs.protocol.answers import Answer, Decision, RequestType
from runs.protocol.errors import Conflict, NotFound
from runs.protocol.strict_json import Json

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


def complete_callback(callback_id: str, payload: Json) -> HitlRequest:
    """Answer a request with what an outside service sent. The id is the credential, and works once."""
    callback = Callback.objects.select_related("request").filter(callback_id=callback_id).first()
    if callback is None:
        raise NotFound("There is no such callback.")
    strict_json.check_json(payload, "body")
    with transaction.atomic():
        hitl_request = lock_request(callback.request)
        expire(hitl_request)
        if hitl_request.is_pending:
            if error := payload.get("error"):
                cause = error if error in OAUTH_ERRORS else "an error"
                answer = Answer(decision=Decision.DENY, reason=f"The service answered with {cause}.")
            else:
                answer = Answer(decision=Decision.RESPOND, value="The callback arrived.")
                callback.payload = payload
                callback.save(update_fields=["payload"])
            settle(hitl_request, answer, by=Caller.system(hitl_request.project, "callback"), via=Via.CALLBACK)
            return hitl_request
    # Outside the transaction, so that an expiry found above is kept.
    if hitl_request.via == Via.CALLBACK:
        raise Conflict("This callback has already been used.", code="already_used")
    raise Conflict(
        f"It is too late: the request is {hitl_request.outcome}.", code=f"already_{hitl_request.status}"
    )


def offer_callback(hitl_request: HitlRequest) -> None:
    """Create an external run's callback. A hosted tool makes its own, as it needs the id before asking."""
    if (
        hitl_request.hitl_type == RequestType.EXTERNAL_AUTH
        and hitl_request.invocation.driver == Driver.EXTERNAL
    ):
        Callback.objects.create(request=hitl_request)
