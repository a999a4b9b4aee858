"""What the model is told when a person, or nobody, answered in a tool's place."""

from typing import Any

from runs.hosted.tool_calls import Outcome
from runs.models import HitlRequest, Invocation, State, Status, Via
from runs.models.calls import ToolCall
from runs.protocol import strict_json

DENIED, DENIED_BY_RULE, CORRECTED = REFUSALS = (
    "The reviewer denied this",
    "A rule denied this",
    "The reviewer stopped this call and replied",
)


def not_permitted(hitl_request: HitlRequest) -> Outcome:
    if hitl_request.status != Status.ANSWERED:
        return Outcome(f"{_unanswered(hitl_request)} The tool did not run.", "skipped")
    if hitl_request.decision == "respond":
        return Outcome(
            f"{CORRECTED}: {_value(hitl_request)}\nThe tool did not run.{_reason(hitl_request)}", "skipped"
        )
    who = DENIED_BY_RULE if hitl_request.via == Via.RULE else DENIED
    return Outcome(f"{who} call, so the tool did not run.{_reason(hitl_request)}", "denied")


def answered(hitl_request: HitlRequest) -> Outcome:
    """For `ask_user` and `confirm`."""
    if hitl_request.status != Status.ANSWERED:
        return Outcome(f"{_unanswered(hitl_request)} Do not take that as approval.", "skipped")
    if hitl_request.decision == "deny":
        what = "action. Do not take it." if hitl_request.hitl_type == "confirm" else "request for an answer."
        return Outcome(f"{DENIED} {what}{_reason(hitl_request)}", "denied")
    if hitl_request.decision == "approve":
        return Outcome(f"The reviewer approved this action.{_reason(hitl_request)}")
    return Outcome(f"The reviewer answered: {_value(hitl_request)}{_reason(hitl_request)}")


def not_continued(hitl_request: HitlRequest) -> Outcome:
    stopped = "The tool stopped there, and did not finish."
    if hitl_request.status != Status.ANSWERED:
        return Outcome(f"The tool asked a person. {_unanswered(hitl_request)} {stopped}", "failed")
    if hitl_request.via == Via.CALLBACK:
        return Outcome(f"{hitl_request.reason} {stopped}", "failed")
    return Outcome(f"{DENIED} tool's request. {stopped}{_reason(hitl_request)}", "denied")


def not_run_again(call: ToolCall, hitl_request: HitlRequest) -> Outcome:
    text = "The call was interrupted, and was not run again."
    if hitl_request.status == Status.ANSWERED and hitl_request.decision == "respond":
        text += f" The reviewer says what happened: {_value(hitl_request)}"
    elif call.late_result is None:
        text += " It may or may not have taken effect."
    if call.late_result is not None:
        text += f"\nIts result came late: {call.late_result}"
    return Outcome(text + _reason(hitl_request), "unknown")


def from_child(child: Invocation) -> Outcome:
    if child.state == State.COMPLETED:
        return Outcome(_text(child.output or ""))
    return Outcome(f"The agent '{child.agent}' did not finish ({child.state}): {child.error}", "failed")


def _unanswered(hitl_request: HitlRequest) -> str:
    if hitl_request.status == Status.EXPIRED:
        return "The request expired before anyone answered."
    return f"The request was cancelled{f' ({hitl_request.reason})' if hitl_request.reason else ''}."


def _reason(hitl_request: HitlRequest) -> str:
    return f"\nReason: {hitl_request.reason}" if hitl_request.reason else ""


def _value(hitl_request: HitlRequest) -> str:
    return _text(hitl_request.value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else strict_json.dumps(value)
