"""An external agent's `hitl_id` can never be reused, even after its run is deleted."""

import json

from django.db.models import QuerySet
from django.utils import timezone
from django.utils.crypto import salted_hmac

from runs.actions.requests import Question
from runs.models import Driver, HitlRequest, Invocation, State, Status
from runs.models.keys import UsedKey
from runs.protocol import strict_json
from runs.protocol.answers import Decision
from runs.protocol.errors import Conflict
from runs.protocol.strict_json import Json

Outcome = UsedKey.Outcome
DELETED = "This key was used before, by a run that has since been deleted."


def keep_keys(runs: QuerySet[Invocation]) -> None:
    """Store a `UsedKey` for each external request of the runs. Call it in the deleting transaction."""
    requests = HitlRequest.objects.filter(invocation__in=runs, invocation__driver=Driver.EXTERNAL)
    owners = dict(runs.values_list("id", "token_name"))
    keys = [
        UsedKey(
            project_id=hitl_request.project_id,
            hitl_id=hitl_request.hitl_id,
            token_name=owners[hitl_request.invocation_id],
            invocation_id=hitl_request.invocation_id,
            fingerprint=_fingerprint(
                hitl_request.first_type, hitl_request.tool_name, hitl_request.original_arguments
            ),
            outcome=_outcome(hitl_request),
            decided_by=hitl_request.resolved_by_name,
            decided_at=hitl_request.resolved_at or timezone.now(),
        )
        for hitl_request in requests.defer("arguments", "result", "data", "schema").iterator(20)
    ]
    UsedKey.objects.bulk_create(keys, batch_size=100, ignore_conflicts=True)


def recall_request(key: UsedKey, question: Question) -> HitlRequest:
    """An unsaved request that shows how the deleted one ended. It holds no approval that can be spent."""
    if key.fingerprint not in ("", _fingerprint(question.hitl_type, question.tool_name, question.arguments)):
        cause = f"'{key.hitl_id}' already named another request, whose run has been deleted"
        raise Conflict(cause, field="hitl_id", code="hitl_id_taken")
    run = Invocation(
        id=key.invocation_id,
        project_id=key.project_id,
        driver=Driver.EXTERNAL,
        state=State.COMPLETED,
        token_name=key.token_name,
    )
    hitl_request = HitlRequest(
        project_id=key.project_id,
        invocation=run,
        hitl_id=key.hitl_id,
        hitl_type=question.hitl_type,
        tool_name=question.tool_name,
        original_arguments=question.arguments,
        status=Status.ANSWERED,
        reason=DELETED,
        resolved_by_name=key.decided_by,
        created_at=key.decided_at,
        resolved_at=key.decided_at,
    )
    if key.outcome == Outcome.DENIED:
        hitl_request.decision = Decision.DENY
    elif key.outcome in (Outcome.EXPIRED, Outcome.CLOSED):
        hitl_request.status = Status.EXPIRED if key.outcome == Outcome.EXPIRED else Status.CANCELLED
    else:
        hitl_request.decision, hitl_request.started_at = Decision.APPROVE, key.decided_at
        hitl_request.finished_at = None if key.outcome == Outcome.UNKNOWN else key.decided_at
        hitl_request.result_is_error = key.outcome == Outcome.FAILED
    return hitl_request


def _outcome(hitl_request: HitlRequest) -> str:
    if hitl_request.finished_at:
        return Outcome.FAILED if hitl_request.result_is_error else Outcome.SUCCEEDED
    if hitl_request.started_at:
        return Outcome.UNKNOWN
    return {"denied": Outcome.DENIED, "expired": Outcome.EXPIRED}.get(hitl_request.outcome, Outcome.CLOSED)


def _fingerprint(hitl_type: str, tool_name: str, arguments: Json | None) -> str:
    """Equal where `strict_json.same` is. It is keyed, so that deleted arguments cannot be guessed from it."""
    call = json.loads(strict_json.dumps([hitl_type, tool_name, arguments]), parse_float=_number)
    return salted_hmac("sayso.used_keys", json.dumps(call, sort_keys=True), algorithm="sha256").hexdigest()


def _number(text: str) -> int | float:
    number = float(text)
    return int(number) if number.is_integer() else number
