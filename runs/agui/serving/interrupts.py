"""Requests as AG-UI interrupts, and resume entries as answers."""

from typing import Any

from runs.models import HitlRequest
from runs.protocol.answers import Answer, Decision, RequestType
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

_REASONS: dict[str, str] = {
    RequestType.PERMISSION: "tool_call",
    RequestType.CONFIRM: "confirmation",
    RequestType.ASK_USER: "input_required",
}


def interrupt_id(hitl_request: HitlRequest) -> str:
    """The id includes the revision, so that a client approves only the arguments that it was shown."""
    revision = hitl_request.revision
    return f"{hitl_request.hitl_id}/{revision}" if revision else hitl_request.hitl_id


def read_interrupt_id(text: str) -> tuple[str, int]:
    hitl_id, _, revision = text.rpartition("/")
    return (hitl_id, int(revision)) if hitl_id and revision.isdecimal() and len(revision) < 9 else (text, 0)


def as_interrupt(hitl_request: HitlRequest, shown: Json) -> Json:
    """`shown` is the request as the API would show it to this caller."""
    data = shown["data"]
    is_permission = hitl_request.hitl_type == RequestType.PERMISSION
    default_message = (
        f"Approve {hitl_request.tool_name}?" if is_permission else "The agent waits for a person."
    )
    interrupt = {
        "id": interrupt_id(hitl_request),
        "reason": _REASONS.get(hitl_request.hitl_type, f"sayso:{hitl_request.hitl_type}"),
        "message": str(data.get("message") or data.get("action") or default_message),
        # A sub-agent's calls are not in the stream.
        "toolCallId": None if hitl_request.invocation.parent_id else hitl_request.tool_call_id or None,
        "responseSchema": _response_schema(hitl_request),
        "expiresAt": hitl_request.expires_at and hitl_request.expires_at.isoformat(),
        "metadata": {"sayso": _without_nulls(shown | {"data": _without_nulls(data)})},
    }
    return _without_nulls(interrupt)


def _without_nulls(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def _takes_a_value(hitl_request: HitlRequest) -> bool:
    return Decision.APPROVE not in hitl_request.decisions and Decision.RESPOND in hitl_request.decisions


def _response_schema(hitl_request: HitlRequest) -> Json:
    if _takes_a_value(hitl_request):
        options = hitl_request.data.get("options")
        return hitl_request.schema or {"type": "string"} | ({"examples": options} if options else {})
    approved = {"type": "boolean"} if Decision.APPROVE in hitl_request.decisions else {"const": False}
    fields: Json = {"approved": approved, "reason": {"type": "string"}}
    schema = {"type": "object", "properties": fields, "required": ["approved"]}
    if Decision.RESPOND in hitl_request.decisions:
        description = "With `approved: false`: the agent reads it in place of a result."
        fields["response"] = {"description": description}
    if hitl_request.editable:
        fields["editedArgs"] = dict(hitl_request.schema or {"type": "object"})
        if "$defs" in fields["editedArgs"]:  # References start from the root.
            schema["$defs"] = fields["editedArgs"].pop("$defs")
    return schema


def as_answer(hitl_request: HitlRequest, payload: Any, revision: int) -> Answer:
    """Parse a resume payload. Anything but a clear approval is a denial or an error."""
    is_denial = isinstance(payload, dict) and payload.get("approved") is False
    if _takes_a_value(hitl_request) and (hitl_request.schema or not is_denial):
        return Answer(decision=Decision.RESPOND, arguments=None, value=payload, revision=revision)
    if not isinstance(payload, dict):
        raise Invalid('must be an object, such as {"approved": true}', field="payload")
    # A misspelt `editedArgs` must not approve the arguments that it was meant to replace.
    for name in payload.keys() - {"approved", "editedArgs", "reason", "response"}:
        raise Invalid("is not one of approved, editedArgs, reason and response", field=f"payload.{name}")
    edit, reason, response = payload.get("editedArgs"), payload.get("reason"), payload.get("response")
    if not isinstance(reason, str | None):
        raise Invalid("must be a string", field="payload.reason")
    if is_denial:
        decision = Decision.DENY if response is None else Decision.RESPOND
        return Answer(decision=decision, arguments=None, value=response, reason=reason, revision=revision)
    if not isinstance(edit, dict | None):
        raise Invalid("must be an object", field="payload.editedArgs")
    if payload.get("approved", edit is not None or None) is not True:
        raise Invalid("must be true or false", field="payload.approved")
    if response is not None:
        raise Invalid("goes only with `approved: false`", field="payload.response")
    return Answer(decision=Decision.APPROVE, arguments=edit, value=None, reason=reason, revision=revision)
