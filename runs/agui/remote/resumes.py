"""Builds the resume for an agent from reviewers' answers. Only an approval may be sent as one."""

import json
from typing import Any, Literal, TypedDict

from runs.agui.remote.errors import NotAccepted
from runs.conversation.values import json_text
from runs.models import HitlRequest, Status
from runs.models.remote import Dialect
from runs.protocol.strict_json import Json

# approval: {approved, editedArgs?, reason?}   verdict: the same, with no room for a reason
# boolean: true or false                       value: what was typed into a form
# open: an approval or any value               decision: one of the LangChain middleware's
Shape = Literal["approval", "verdict", "boolean", "value", "open", "decision"]

_CANCELLED = object()


class AskedRequest(TypedDict):
    hitl_id: str
    shape: Shape
    allowed: list[str]


class OpenInterrupt(TypedDict):
    """An open interrupt, as stored in the run's state."""

    id: str | None
    dialect: str
    from_langgraph: bool
    older_form: bool
    asked: list[AskedRequest]


def resume_for(waiting: list[OpenInterrupt], requests: dict[str, HitlRequest]) -> Json:
    """The fields of the next run's input that answer every open interrupt."""
    payloads = {each["id"]: _payload(each, requests) for each in waiting}
    first = waiting[0]
    if not first["from_langgraph"]:
        return {"resume": [_entry(interrupt_id, payload) for interrupt_id, payload in payloads.items()]}
    # LangGraph rejects a list of several entries, and takes one that maps ids to payloads.
    payload = payloads if len(waiting) > 1 else payloads[first["id"]]
    fields: Json = {"resume": [_entry(first["id"], payload)]} if first["id"] else {}
    if first["older_form"]:
        # The only channel of adapters that predate `resume`. They read a string as JSON.
        command = {"resume": json.dumps(payload) if isinstance(payload, str) else payload}
        fields["forwardedProps"] = {"command": command}
    return fields


def _entry(interrupt_id: str | None, payload: Any) -> Json:
    if payload is _CANCELLED:
        return {"interruptId": interrupt_id, "status": "cancelled"}
    return {"interruptId": interrupt_id, "status": "resolved", "payload": payload}


def _payload(interrupt: OpenInterrupt, requests: dict[str, HitlRequest]) -> Any:
    if interrupt["dialect"] in (Dialect.BATCHED, Dialect.PER_CALL, Dialect.AGENT_INBOX):
        decisions = [_decision(requests[each["hitl_id"]], each["allowed"]) for each in interrupt["asked"]]
        if interrupt["dialect"] == Dialect.AGENT_INBOX:
            return [_inbox_response(each) for each in decisions]
        return {"decisions": decisions} if interrupt["dialect"] == Dialect.BATCHED else decisions[0]
    hitl_request, shape = requests[interrupt["asked"][0]["hitl_id"]], interrupt["asked"][0]["shape"]
    if hitl_request.is_approved:
        edit = {"editedArgs": hitl_request.arguments} if hitl_request.edited else {}
        return True if shape == "boolean" else {"approved": True, **edit}
    if hitl_request.outcome == "replied" and shape in ("value", "open"):
        return hitl_request.value
    if interrupt["dialect"] == Dialect.BARE:
        return False  # A node written `if interrupt(...)` acts on anything else, a cancel included.
    if not interrupt["from_langgraph"] and (hitl_request.status != Status.ANSWERED or shape == "value"):
        return _CANCELLED
    if shape == "boolean":
        return False
    reason = _reviewer_text(hitl_request) if shape != "verdict" else ""
    return {"approved": False} | ({"reason": reason} if reason else {})


def _decision(hitl_request: HitlRequest, allowed: list[str]) -> Json:
    """Use only decisions that the middleware allows: any other, or a cancel, breaks its thread."""
    if hitl_request.is_approved and (hitl_request.edited or "approve" not in allowed):
        action = {"name": hitl_request.tool_name, "args": hitl_request.arguments}
        return {"type": "edit", "edited_action": action}
    if hitl_request.is_approved:
        return {"type": "approve"}
    text = _reviewer_text(hitl_request)
    if hitl_request.outcome == "replied":
        return {"type": "respond", "message": text}
    if "reject" in allowed:
        return {"type": "reject"} | ({"message": text} if text else {})
    if "respond" in allowed:
        return {"type": "respond", "message": f"The call was refused and did not run. {text}".strip()}
    raise NotAccepted(
        f"The call to {hitl_request.tool_name or 'a tool'} was {hitl_request.outcome}, and the agent "
        "accepts no refusal of it. No answer was sent, so none of the calls that it asked about ran."
    )


def _inbox_response(decision: Json) -> Json:
    """The middleware's decision as the Agent Inbox's `HumanResponse`."""
    match decision:
        case {"type": "approve"}:
            return {"type": "accept"}
        case {"type": "edit", "edited_action": action}:
            return {"type": "edit", "args": {"action": action["name"], "args": action["args"]}}
        case {"type": "respond", "message": message}:
            return {"type": "response", "args": message}
    return {"type": "ignore"}


def _reviewer_text(hitl_request: HitlRequest) -> str:
    if hitl_request.status == Status.EXPIRED:
        return "Nobody answered in time."
    if hitl_request.status == Status.CANCELLED:
        return hitl_request.reason or "The request was cancelled."
    if hitl_request.outcome == "replied":
        return json_text(hitl_request.value)
    return hitl_request.reason
