"""The interrupts that end an exchange, from the outcome or from LangGraph's older `on_interrupt` events."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from ag_ui import core as ag

from runs.agui.remote.errors import AgentError
from runs.protocol import strict_json
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json


@dataclass(frozen=True, kw_only=True)
class Interrupt:
    id: str | None  # The older form has one only if the server sends raw events.
    reason: str = ""
    message: str = ""
    call_id: str = ""
    schema: Json | None = None
    expires_at: datetime | None = None
    value: Any = None  # What a LangGraph node passed to `interrupt()`.
    from_langgraph: bool = False
    older_form: bool = False
    from_agent_framework: bool = False


def interrupts_of(finish: ag.RunFinishedEvent, older_events: list[ag.CustomEvent]) -> list[Interrupt]:
    """If a server sends both forms, the outcome's interrupts win."""
    older = [_from_event(event) for event in older_events]
    if isinstance(finish.outcome, ag.RunFinishedInterruptOutcome):
        by_id = {each.id: each for each in older}
        found = [_from_outcome(each, by_id.get(each.id), bool(older)) for each in finish.outcome.interrupts]
    else:
        found = list({each.id or position: each for position, each in enumerate(older)}.values())
    if len(found) > 1 and not all(each.id for each in found):
        raise AgentError(
            "The agent sent several interrupts without ids, so answers could not be matched to them. "
            "Give its LangGraphAgent emit_interrupt_outcome=True."
        )
    if len({each.id for each in found}) < len(found):
        raise AgentError(
            "The agent sent two interrupts with one id, so answers could not be matched to them."
        )
    return found


def _from_outcome(interrupt: ag.Interrupt, older: Interrupt | None, any_older: bool) -> Interrupt:
    langgraph = (interrupt.metadata or {}).get("langgraph")
    return Interrupt(
        id=interrupt.id,
        reason=interrupt.reason,
        message=interrupt.message or "",
        call_id=interrupt.tool_call_id or "",
        schema=interrupt.response_schema or (older.schema if older else None),
        expires_at=_deadline(interrupt.expires_at),
        value=langgraph.get("raw") if isinstance(langgraph, dict) else older and older.value,
        from_langgraph=langgraph is not None or any_older or interrupt.reason.startswith("langgraph:"),
        from_agent_framework="agent_framework" in (interrupt.metadata or {}),
    )


def _from_event(event: ag.CustomEvent) -> Interrupt:
    raw = event.raw_event if isinstance(event.raw_event, dict) else {}
    value = raw["value"] if "value" in raw else _decoded(event.value)
    return Interrupt(
        id=first(raw, str, "id"),
        reason=first(value, str, "reason") or "",
        message=value if isinstance(value, str) else first(value, str, "message") or "",
        call_id=first(value, str, "toolCallId", "tool_call_id") or "",
        schema=first(value, dict, "responseSchema", "response_schema") or first(raw, dict, "response_schema"),
        expires_at=_deadline(first(value, str, "expiresAt", "expires_at")),
        value=value,
        from_langgraph=True,
        older_form=True,
    )


def first(value: Any, kind: type, *keys: str) -> Any:
    """The first of these fields that holds a `kind`. An interrupt's value can be anything at all."""
    fields = value if isinstance(value, dict) else {}
    return next((fields[key] for key in keys if isinstance(fields.get(key), kind)), None)


def _decoded(value: Any) -> Any:
    """The event's value is JSON text, unless the node passed a string."""
    try:
        decoded = json.loads(value)
        strict_json.check_json(decoded, "value")
    except (TypeError, ValueError, RecursionError, Invalid):
        return value
    return decoded


def _deadline(text: str | None) -> datetime | None:
    """The protocol leaves the format open. What is not ISO 8601 sets no deadline."""
    try:
        moment = datetime.fromisoformat(text or "")
    except ValueError:
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
