"""Turns an interrupt into questions, offering only the decisions that the agent's dialect supports."""

from dataclasses import dataclass, replace
from typing import Any

from django.utils import timezone

from runs.actions.requests import Question
from runs.agent.context import LONGEST_WAIT_SECONDS
from runs.agui.chat import parsed_arguments
from runs.agui.history import find_call, has_arguments, latest_call, open_calls, unanswered_calls
from runs.agui.remote.interrupts import Interrupt, first
from runs.agui.remote.resumes import Shape
from runs.models.remote import Dialect
from runs.protocol import schemas, strict_json
from runs.protocol.answers import Decision, RequestType
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

_ABOUT_CALLS = ("tool_call", "tool_approval")
_LANGCHAIN_DECISIONS = ["approve", "edit", "reject", "respond"]
# The Agent Inbox's switches, by the middleware's name for the same decision.
_INBOX_SWITCHES = {
    "approve": "allow_accept",
    "edit": "allow_edit",
    "reject": "allow_ignore",
    "respond": "allow_respond",
}
# Fields of an interrupt's value that are read on their own, and so are left out of its details.
_ENVELOPE = {
    "message",
    "reason",
    "responseSchema",
    "response_schema",
    "expiresAt",
    "expires_at",
    "risk_level",
}
_TRUTHY_WARNING = "This agent may take any reply as a yes, even the word “no”. To stop it, deny."


@dataclass(frozen=True)
class Shared:
    """An interrupt that stands for several calls. See `shared_interrupts`."""

    calls: tuple[tuple[str, Json | None], ...]  # Tools and arguments, for the rules.
    is_permission: bool  # It asks only whether a call may run.
    names_a_call: bool  # And that call is one of the turn's.
    wording: str


@dataclass(frozen=True)
class Ask:
    """A question, and the shape of its answer for the agent. `allowed` lists the middleware's decisions."""

    question: Question
    shape: Shape
    allowed: tuple[str, ...] = ()
    approves: Question | None = None  # The call that filling in this form would let run.
    shared: Shared | None = None


Plan = list[tuple[Interrupt, Dialect, list[Ask]]]


def detect(interrupt: Interrupt) -> Dialect:
    if first(interrupt.value, list, "action_requests", "actionRequests"):
        return Dialect.BATCHED
    if first(interrupt.value, str, "type") == "tool_approval" and first(interrupt.value, str, "name"):
        return Dialect.PER_CALL
    if _inbox_items(interrupt.value):
        return Dialect.AGENT_INBOX
    if interrupt.from_langgraph and "approved" not in _properties(interrupt.schema):
        return Dialect.BARE
    return Dialect.SPEC


def asks_for(interrupt: Interrupt, dialect: Dialect, messages: list[Json], *, declared: bool) -> list[Ask]:
    """`declared` means that an admin chose the dialect, so the agent is trusted to support all of it."""
    if dialect == Dialect.BATCHED:
        asks = _batch(interrupt, messages)
    elif dialect == Dialect.AGENT_INBOX:
        asks = _agent_inbox(interrupt, messages)
    elif dialect == Dialect.PER_CALL:
        allowed, schema = _read_decision_schema(interrupt.schema)
        asks = [_decision(_about_action(interrupt, messages), allowed, schema)]
    else:
        asks = [_single(interrupt, dialect, messages, declared)]
    metadata = {"interrupt_id": interrupt.id, "reason": interrupt.reason, "dialect": dialect.value}
    common: Json = {"metadata": metadata}
    if interrupt.expires_at:
        seconds = (interrupt.expires_at - timezone.now()).total_seconds()
        common["expires_in"] = min(max(seconds, 0), LONGEST_WAIT_SECONDS)
    return [replace(ask, question=replace(ask.question, **common)) for ask in asks]


def _single(interrupt: Interrupt, dialect: Dialect, messages: list[Json], declared: bool) -> Ask:
    schema, fields = interrupt.schema, _properties(interrupt.schema)
    action = _about_action(interrupt, messages)
    if schema and schema.get("type") == "boolean":
        return Ask(replace(action, decisions=[Decision.APPROVE, Decision.DENY], editable=False), "boolean")
    required = first(schema, list, "required") or []
    is_approval = "approved" in fields and all(name == "approved" for name in required)
    is_form = not is_approval and bool(schema) and (bool(fields) or first(schema, str, "type") != "object")
    if is_form or (interrupt.reason == "input_required" and not is_approval):
        approves = action if fields.keys() & {"approved", "accepted"} and action.tool_name else None
        return Ask(_form(interrupt, action), "value", approves=approves)
    is_about_call = action.arguments is not None or interrupt.call_id or interrupt.reason in _ABOUT_CALLS
    if is_approval or is_about_call or interrupt.reason == "confirmation":
        spec = dialect == Dialect.SPEC
        # A reply travels as the reason of a denial.
        can_reply = spec and "reason" in fields and action.hitl_type == RequestType.PERMISSION
        replies = [Decision.RESPOND] if can_reply else []
        question = replace(
            action,
            decisions=[Decision.APPROVE, Decision.DENY, *replies],
            editable=spec and ("editedArgs" in fields or (declared and not fields)),
            schema=_part(schema, fields.get("editedArgs")) if action.arguments is not None else None,
        )
        closed = schema is not None and schema.get("additionalProperties") is False and "reason" not in fields
        return Ask(question, "verdict" if closed else "approval")
    data = {"message": interrupt.message or "The agent waits for an answer."}
    data |= _details(interrupt.value, "context")
    if dialect == Dialect.BARE:
        data["warning"] = _TRUTHY_WARNING
    return Ask(Question(hitl_type=RequestType.WORKFLOW_HUMAN, data=data), "open")


def _about_action(interrupt: Interrupt, messages: list[Json]) -> Question:
    """A permission if the tool and its arguments are known, and otherwise a confirmation."""
    value = interrupt.value
    name = first(value, str, "name", "tool", "tool_name", "toolName")
    arguments = first(value, dict, "args", "arguments")
    call = latest_call(messages, interrupt.call_id)[0]
    if not interrupt.call_id:
        call = find_call(open_calls(messages), name, arguments)
    if call:
        name = name or call["function"]["name"]
        if arguments is None or has_arguments(call, arguments):
            arguments = parsed_arguments(call)
    message = interrupt.message or first(value, str, "description") or ""
    risk = {"risk_level": level} if (level := first(value, str, "risk_level")) else {}
    if name and arguments is not None:
        return _permission(name, arguments, call["id"] if call else interrupt.call_id, message, risk)
    details = _details(value, "details", "args", "arguments")
    if call and arguments is None:
        written = call["function"]["arguments"]
        details = {"details": f"{name} with arguments that are not a JSON object: {written}"}
    data = {"action": message or "Let the agent go on", **details, **risk}
    return Question(
        hitl_type=RequestType.CONFIRM, data=data, arguments=arguments, tool_call_id=interrupt.call_id
    )


def _permission(name: str, arguments: Json, call_id: str, message: str, data: Json) -> Question:
    # Both frameworks' stock messages only repeat the call, and would be out of date after an edit.
    if message and not message.startswith((f"Approve {name}(", "Tool execution requires approval\n")):
        data = {"message": message} | data
    return Question(
        hitl_type=RequestType.PERMISSION, data=data, tool_name=name, arguments=arguments, tool_call_id=call_id
    )


def _form(interrupt: Interrupt, action: Question) -> Question:
    data: Json = {"message": interrupt.message or "The agent needs your input."}
    data |= _details(interrupt.value, "context", "options")
    if action.tool_name:
        data["context"] = f"About {action.tool_name}({strict_json.dumps(action.arguments)})"
    options = first(interrupt.schema, list, "enum") or first(interrupt.value, list, "options")
    if options and all(isinstance(option, str | int | float) for option in options):
        data["options"] = options
    return Question(
        hitl_type=RequestType.ASK_USER,
        data=data,
        schema=_usable(interrupt.schema),
        tool_call_id=interrupt.call_id,
    )


def _details(value: Any, key: str, *shown: str) -> Json:
    """The rest of the interrupt's value, which may be the reviewer's only information about the action."""
    if isinstance(value, dict):
        rest = {
            name: item
            for name, item in value.items()
            if name not in _ENVELOPE and not (name in shown and isinstance(item, dict | list))
        }
        return {key: rest} if rest else {}
    return {} if value is None or isinstance(value, str) else {key: value}


def _batch(interrupt: Interrupt, messages: list[Json]) -> list[Ask]:
    actions = first(interrupt.value, list, "action_requests", "actionRequests")
    if not actions:
        return [_decision(_about_action(interrupt, messages), _LANGCHAIN_DECISIONS, None)]
    configs = first(interrupt.value, list, "review_configs", "reviewConfigs") or []
    calls, asks = unanswered_calls(messages), []
    for position, action in enumerate(actions):
        name = first(action, str, "name")
        candidates = configs[position : position + 1] + configs
        named = (each for each in candidates if first(each, str, "action_name", "actionName") == name)
        config = next(named, None)
        allowed = first(config, list, "allowed_decisions", "allowedDecisions") or ["approve", "reject"]
        schema = _usable(first(config, dict, "args_schema", "argsSchema"))
        asks.append(_decision(_about_listed_action(action, calls, messages), allowed, schema))
    return asks


def _about_listed_action(action: Any, calls: list[Json], messages: list[Json]) -> Question:
    """A listed action has no call id, so it takes the first matching call and removes it from `calls`."""
    if call := find_call(calls, first(action, str, "name"), first(action, dict, "args", "arguments")):
        calls.remove(call)
    return _about_action(Interrupt(id=None, value=action, call_id=call["id"] if call else ""), messages)


def _inbox_items(value: Any) -> list[Json]:
    """LangChain's `HumanInterrupt`s. Nodes pass a list of them or a bare one, and read a list either way."""
    items = value if isinstance(value, list) else [value]
    return items if all(first(first(each, dict, "action_request"), str, "action") for each in items) else []


def _agent_inbox(interrupt: Interrupt, messages: list[Json]) -> list[Ask]:
    calls, asks = unanswered_calls(messages), []
    for item in _inbox_items(interrupt.value):
        # LangGraph's adapter drops `config`, so its switches are also read beside it.
        request, config = item["action_request"], first(item, dict, "config") or item
        action = {"name": request["action"], "args": request.get("args") or {}}
        if description := first(item, str, "description"):
            action["description"] = description
        allowed = [name for name, switch in _INBOX_SWITCHES.items() if first(config, bool, switch)]
        if not any(switch in config for switch in _INBOX_SWITCHES.values()):
            allowed = _LANGCHAIN_DECISIONS
        question = _about_listed_action(action, calls, messages)
        asks.append(_decision(question, allowed, None))
    return asks or [_decision(_about_action(interrupt, messages), ["approve", "reject"], None)]


def _decision(question: Question, allowed: list[Any], schema: Json | None) -> Ask:
    decisions: list[str] = [Decision.DENY]  # Always possible: at worst, the agent is never resumed.
    if "approve" in allowed or "edit" in allowed:
        decisions.insert(0, Decision.APPROVE)
    if "respond" in allowed:
        decisions.append(Decision.RESPOND)
    is_call = question.hitl_type == RequestType.PERMISSION
    editable = is_call and "edit" in allowed
    question = replace(question, decisions=decisions, editable=editable, schema=schema if is_call else None)
    return Ask(question, "decision", tuple(each for each in _LANGCHAIN_DECISIONS if each in allowed))


def _read_decision_schema(schema: Json | None) -> tuple[list[Any], Json | None]:
    """The decisions that a per-call interrupt allows, and the schema of the tool's arguments."""
    allowed, arguments = [], None
    for branch in first(schema, list, "oneOf", "anyOf") or [schema]:
        fields = _properties(_resolve(schema, branch))
        allowed.append(first(fields.get("type"), str, "const"))
        if "edited_action" in fields:
            arguments = _part(schema, _properties(_resolve(schema, fields["edited_action"])).get("args"))
    return (allowed if any(allowed) else _LANGCHAIN_DECISIONS), arguments


def _properties(schema: Any) -> Json:
    return first(schema, dict, "properties") or {}


def _resolve(root: Json | None, part: Any) -> Any:
    name = (first(part, str, "$ref") or "").removeprefix("#/$defs/")
    return (first(root, dict, "$defs") or {}).get(name, part)


def _part(root: Json | None, part: Any) -> Json | None:
    """A part of a schema that can stand alone, if it describes any fields."""
    part, definitions = _resolve(root, part), first(root, dict, "$defs")
    if not _properties(part):
        return None
    needs_definitions = definitions and '"$ref"' in strict_json.dumps(part)
    return _usable(part | {"$defs": definitions} if needs_definitions else part)


def _usable(schema: Json | None) -> Json | None:
    try:
        schemas.check_schema(schema)
    except Invalid:
        return None
    return schema
