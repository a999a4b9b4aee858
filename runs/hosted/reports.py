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


def not_permitted(request: HitlRequest) -> Outcome:
    if request.status != Status.ANSWERED:
        return Outcome(f"{_unanswered(request)} The tool did not run.", "skipped")
    if request.decision == "respond":
        return Outcome(f"{CORRECTED}: {_value(request)}\nThe tool did not run.{_reason(request)}", "skipped")
    who = DENIED_BY_RULE if request.via == Via.RULE else DENIED
    return Outcome(f"{who} call, so the tool did not run.{_reason(request)}", "denied")


def answered(request: HitlRequest) -> Outcome:
    """For `ask_user` and `confirm`."""
    if request.status != Status.ANSWERED:
        return Outcome(f"{_unanswered(request)} Do not take that as approval.", "skipped")
    if request.decision == "deny":
        what = "action. Do not take it." if request.hitl_type == "confirm" else "request for an answer."
        return Outcome(f"{DENIED} {what}{_reason(request)}", "denied")
    if request.decision == "approve":
        return Outcome(f"The reviewer approved this action.{_reason(request)}")
    return Outcome(f"The reviewer answered: {_value(request)}{_reason(request)}")


def not_continued(request: HitlRequest) -> Outcome:
    stopped = "The tool stopped there, and did not finish."
    if request.status != Status.ANSWERED:
        return Outcome(f"The tool asked a person. {_unanswered(request)} {stopped}", "failed")
    if request.via == Via.CALLBACK:
        return Outcome(f"{request.reason} {stopped}", "failed")
    return Outcome(f"{DENIED} tool's request. {stopped}{_reason(request)}", "denied")


def not_run_again(call: ToolCall, request: HitlRequest) -> Outcome:
    text = "The call was interrupted, and was not run again."
    if request.status == Status.ANSWERED and request.decision == "respond":
        text += f" The reviewer says what happened: {_value(request)}"
    elif call.late_result is None:
        text += " It may or may not have taken effect."
    if call.late_result is not None:
        text += f"\nIts result came late: {call.late_result}"
    return Outcome(text + _reason(request), "unknown")


def from_child(child: Invocation) -> Outcome:
    if child.state == State.COMPLETED:
        return Outcome(_text(child.output or ""))
    return Outcome(f"The agent '{child.agent}' did not finish ({child.state}): {child.error}", "failed")


def _unanswered(request: HitlRequest) -> str:
    if request.status == Status.EXPIRED:
        return "The request expired before anyone answered."
    return f"The request was cancelled{f' ({request.reason})' if request.reason else ''}."


def _reason(request: HitlRequest) -> str:
    return f"\nReason: {request.reason}" if request.reason else ""


def _value(request: HitlRequest) -> str:
    return _text(request.value)


def _text(value: Any) -> str:
    return value if isinstance(value, str) else strict_json.dumps(value)
