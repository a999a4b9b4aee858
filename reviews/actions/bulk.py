"""One decision for several requests. Each is answered by itself, so one refusal does not stop the rest."""

from reviews.actions.answers import answer
from runs.models import Caller, HitlRequest, Via
from runs.protocol.answers import Answer, Decision
from runs.protocol.errors import Refused


def why_alone(hitl_request: HitlRequest) -> str:
    """Why this type of request cannot be approved among others, if it cannot."""
    if hitl_request.hitl_type == "tool_outcome":
        return "Running a tool a second time is decided for each call by itself."
    return "" if "approve" in hitl_request.decisions else "It needs an answer, not an approval."


def answer_all(
    seen: dict[HitlRequest, int], decision: Decision, reason: str, *, by: Caller
) -> dict[HitlRequest, str]:
    """`seen` has the revision of each that was shown. Returns those that were refused, with the cause."""
    refused = {}
    for hitl_request, revision in seen.items():
        if decision == "approve" and (cause := why_alone(hitl_request)):
            refused[hitl_request] = cause
            continue
        try:
            given = Answer(
                decision=decision, arguments=None, value=None, reason=reason or None, revision=revision
            )
            answer(hitl_request, given, by=by, via=Via.BULK)
        except Refused as error:
            refused[hitl_request] = error.cause
    return refused
