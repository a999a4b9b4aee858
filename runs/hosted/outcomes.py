"""The text that people and the model get as a call's result: from the tool, a reviewer or a sub-agent."""

import json
import traceback
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from runs.agent.tools import ToolResult
from runs.conversation.values import json_text
from runs.hosted.tool_calls import Outcome
from runs.models import HitlRequest, Invocation, State, Status, Via
from runs.models.calls import ToolCall
from runs.protocol import limits
from runs.protocol.answers import Decision, RequestType
from runs.protocol.secrets import redact

DENIED, DENIED_BY_RULE, CORRECTED = REFUSALS = (
    "The reviewer denied this",
    "A rule denied this",
    "The reviewer stopped this call and replied",
)


def not_permitted(hitl_request: HitlRequest) -> Outcome:
    if hitl_request.status != Status.ANSWERED:
        return Outcome(f"{_unanswered(hitl_request)} The tool did not run.", "skipped")
    if hitl_request.decision == Decision.RESPOND:
        reply = json_text(hitl_request.value)
        return Outcome(f"{CORRECTED}: {reply}\nThe tool did not run.{_reason(hitl_request)}", "skipped")
    who = DENIED_BY_RULE if hitl_request.via == Via.RULE else DENIED
    return Outcome(f"{who} call, so the tool did not run.{_reason(hitl_request)}", "denied")


def answered(hitl_request: HitlRequest) -> Outcome:
    """The result of an `ask_user` or `confirm` call."""
    if hitl_request.status != Status.ANSWERED:
        return Outcome(f"{_unanswered(hitl_request)} Do not take that as approval.", "skipped")
    if hitl_request.decision == Decision.DENY:
        is_confirm = hitl_request.hitl_type == RequestType.CONFIRM
        what = "action. Do not take it." if is_confirm else "request for an answer."
        return Outcome(f"{DENIED} {what}{_reason(hitl_request)}", "denied")
    if hitl_request.decision == Decision.APPROVE:
        return Outcome(f"The reviewer approved this action.{_reason(hitl_request)}")
    return Outcome(f"The reviewer answered: {json_text(hitl_request.value)}{_reason(hitl_request)}")


def not_continued(hitl_request: HitlRequest) -> Outcome:
    stopped = "The tool stopped there, and did not finish."
    if hitl_request.status != Status.ANSWERED:
        return Outcome(f"The tool asked a person. {_unanswered(hitl_request)} {stopped}", "failed")
    if hitl_request.via == Via.CALLBACK:
        return Outcome(f"{hitl_request.reason} {stopped}", "failed")
    return Outcome(f"{DENIED} tool's request. {stopped}{_reason(hitl_request)}", "denied")


def not_run_again(call: ToolCall, hitl_request: HitlRequest) -> Outcome:
    text = "The call was interrupted, and was not run again."
    if hitl_request.status == Status.ANSWERED and hitl_request.decision == Decision.RESPOND:
        text += f" The reviewer says what happened: {json_text(hitl_request.value)}"
    elif call.late_result is None:
        text += " It may or may not have taken effect."
    if call.late_result is not None:
        text += f"\nIts result came late: {call.late_result}"
    return Outcome(text + _reason(hitl_request), "unknown")


def from_child(child: Invocation) -> Outcome:
    if child.state == State.COMPLETED:
        return Outcome(json_text(child.output or ""))
    return Outcome(f"The agent '{child.agent}' did not finish ({child.state}): {child.error}", "failed")


def _unanswered(hitl_request: HitlRequest) -> str:
    if hitl_request.status == Status.EXPIRED:
        return "The request expired before anyone answered."
    return f"The request was cancelled{f' ({hitl_request.reason})' if hitl_request.reason else ''}."


def _reason(hitl_request: HitlRequest) -> str:
    return f"\nReason: {hitl_request.reason}" if hitl_request.reason else ""


def from_return(value: Any, max_output: int, secrets: list[str]) -> Outcome:
    """Mask `secrets` in case the tool repeats one. Do it before truncating, which could split one."""
    result = value if isinstance(value, ToolResult) else ToolResult(value)
    output = _cut(_as_text(result.output, secrets), limits.TOOL_OUTPUT_CHARACTERS)
    status = "failed" if result.is_error else "success"
    if result.truncated_output is None:
        return shortened(Outcome(output, status), max_output)
    return Outcome(output, status, report=_cut(_as_text(result.truncated_output, secrets), max_output))


def from_error(error: BaseException, max_output: int, secrets: list[str]) -> Outcome:
    text = _cut(redact(f"{type(error).__name__}: {error}", secrets), max_output)
    return Outcome(text, "failed", traceback=redact("".join(traceback.format_exception(error)), secrets))


def shortened(outcome: Outcome, max_output: int) -> Outcome:
    is_long = len(outcome.output) > max_output
    return replace(outcome, report=_cut(outcome.output, max_output)) if is_long else outcome


def _as_text(value: Any, secrets: list[str]) -> str:
    if value is None:
        return "Done."
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    if not isinstance(value, str):
        value = json.loads(to_json(value, fallback=str, inf_nan_mode="strings", bytes_mode="base64"))
    return json_text(redact(value, secrets))


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: int(most)]}\n[Truncated: these are the first {int(most):,} of {len(text):,} characters.]"
