"""Requests as AG-UI interrupts, and resume entries as answers."""

from typing import Any

from runs.models import HitlRequest
from runs.protocol.answers import Answer
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

_REASONS = {"permission": "tool_call", "confirm": "confirmation", "ask_user": "input_required"}


def interrupt_id(hitl_request: HitlRequest) -> str:
    """It names the revision, so that a client approves only the arguments that it was shown."""
    return (
        f"{hitl_request.hitl_id}/{hitl_request.revision}" if hitl_request.revision else hitl_request.hitl_id
    )


def read_interrupt_id(text: str) -> tuple[str, int]:
    hitl_id, _, revision = text.rpartition("/")
    return (hitl_id, int(revision)) if hitl_id and revision.isdecimal() and len(revision) < 9 else (text, 0)


def as_interrupt(hitl_request: HitlRequest, shown: Json) -> Json:
    """`shown` is the request as the API would show it to this caller."""
    data = shown["data"]
    about = (
        f"Approve {hitl_request.tool_name}?"
        if hitl_request.hitl_type == "permission"
        else "The agent waits for a person."
    )
    interrupt = {
        "id": interrupt_id(hitl_request),
        "reason": _REASONS.get(hitl_request.hitl_type, f"sayso:{hitl_request.hitl_type}"),
        "message": str(data.get("message") or data.get("action") or about),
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
    return "approve" not in hitl_request.decisions and "respond" in hitl_request.decisions


def _response_schema(hitl_request: HitlRequest) -> Json:
    if _takes_a_value(hitl_request):
        options = hitl_request.data.get("options")
        return hitl_request.schema or {"type": "string"} | ({"examples": options} if options else {})
    approved = {"type": "boolean"} if "approve" in hitl_request.decisions else {"const": False}
    fields: Json = {"approved": approved, "reason": {"type": "string"}}
    schema = {"type": "object", "properties": fields, "required": ["approved"]}
    if "respond" in hitl_request.decisions:
        fields["response"] = {
            "description": "With `approved: false`: the agent reads it in place of a result."
        }
    if hitl_request.editable:
        fields["editedArgs"] = dict(hitl_request.schema or {"type": "object"})
        if "$defs" in fields["editedArgs"]:  # References start from the root.
            schema["$defs"] = fields["editedArgs"].pop("$defs")
    return schema


def as_answer(hitl_request: HitlRequest, payload: Any, revision: int) -> Answer:
    """Whatever is not plainly an approval is a denial or an error."""
    says_no = isinstance(payload, dict) and payload.get("approved") is False
    if _takes_a_value(hitl_request) and (hitl_request.schema or not says_no):
        return Answer(decision="respond", arguments=None, value=payload, revision=revision)
    if not isinstance(payload, dict):
        raise Invalid('must be an object, such as {"approved": true}', field="payload")
    # A misspelt `editedArgs` must not approve the arguments that it was meant to replace.
    for name in payload.keys() - {"approved", "editedArgs", "reason", "response"}:
        raise Invalid("is not one of approved, editedArgs, reason and response", field=f"payload.{name}")
    edit, reason, response = payload.get("editedArgs"), payload.get("reason"), payload.get("response")
    if not isinstance(reason, str | None):
        raise Invalid("must be a string", field="payload.reason")
    if says_no:
        decision = "deny" if response is None else "respond"
        return Answer.model_validate(
            {"decision": decision, "value": response, "reason": reason, "revision": revision}
        )
    if not isinstance(edit, dict | None):
        raise Invalid("must be an object", field="payload.editedArgs")
    if payload.get("approved", edit is not None or None) is not True:
        raise Invalid("must be true or false", field="payload.approved")
    if response is not None:
        raise Invalid("goes only with `approved: false`", field="payload.response")
    return Answer(decision="approve", arguments=edit, value=None, reason=reason, revision=revision)
