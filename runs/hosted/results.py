"""What a tool returned or raised, as text for people and for the model."""

import json
import traceback
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from runs.agent.tools import ToolResult
from runs.hosted.tool_calls import Outcome
from runs.protocol import limits, strict_json
from runs.protocol.secrets import redact


def of_return(value: Any, max_output: int, secrets: list[str]) -> Outcome:
    """`secrets` are masked in case the tool repeats one, and before any cut, which could leave half."""
    result = value if isinstance(value, ToolResult) else ToolResult(value)
    output = _cut(_as_text(result.output, secrets), limits.TOOL_OUTPUT_CHARACTERS)
    status = "failed" if result.is_error else "success"
    if result.truncated_output is None:
        return shortened(Outcome(output, status), max_output)
    return Outcome(output, status, report=_cut(_as_text(result.truncated_output, secrets), max_output))


def of_error(error: BaseException, max_output: int, secrets: list[str]) -> Outcome:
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
    value = redact(value, secrets)
    return value if isinstance(value, str) else strict_json.dumps(value)


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    return f"{text[: int(most)]}\n[Truncated: these are the first {int(most):,} of {len(text):,} characters.]"
