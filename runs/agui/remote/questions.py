"""What to ask people for an interrupt: only what the agent's dialect lets it honour."""

from dataclasses import dataclass, replace
from typing import Any

from django.utils import timezone

from runs.actions.requests import Question
from runs.agui.chat import arguments_of
from runs.agui.history import find_call, has_arguments, latest_call, open_calls, unanswered_calls
from runs.agui.remote.interrupts import Interrupt, first
from runs.agui.remote.resumes import Shape
from runs.models.remote import Dialect
from runs.protocol import schemas, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

LONGEST_WAIT = 10 * 365 * 86400.0
_ABOUT_CALLS = ("tool_call", "tool_approval")
_LANGCHAIN_DECISIONS = ["approve", "edit", "reject", "respond"]
# The Agent Inbox's switches, by the middleware's name for the same decision.
_INBOX_SWITCHES = {
    "approve": "allow_accept",
    "edit": "allow_edit",
    "reject": "allow_ignore",
    "respond": "allow_respond",
}
_ENVELOPE = (
    "message",
    "reason",
    "responseSchema",
    "response_schema",
    "expiresAt",
    "expires_at",
    "risk_level",
)
_TRUTHY = "This agent may take any reply as a yes, even the word “no”. To stop it, deny."


@dataclass(frozen=True)
class Shared:
    """What is known of an interrupt that stands for several calls. See `shared_interrupts`."""

    calls: tuple[tuple[str, Json | None], ...]  # Tools and arguments, for the rules.
    is_permission: bool  # It asks only whether a call may run.
    names_a_call: bool  # And that call is one of the turn's.
    wording: str


@dataclass(frozen=True)
class Ask:
    """A question, and how its answer is put to the agent. `allowed` are the middleware's decisions."""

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
    """`declared` says that an admin chose the dialect, and so vouches that the agent understands it."""
    if dialect == Dialect.BATCHED:
        asks = _batch(interrupt, messages)
    elif dialect == Dialect.AGENT_INBOX:
        asks = _agent_inbox(interrupt, messages)
    elif dialect == Dialect.PER_CALL:
        allowed, schema = _read_decision_schema(interrupt.schema)
        asks = [_decision(_about_action(interrupt, messages), allowed, schema)]
    else:
        asks = [_single(interrupt, dialect, messages, declared)]
    common: Json = {
        "metadata": {"interrupt_id": interrupt.id, "reason": interrupt.reason, "dialect": dialect.value}
    }
    if interrupt.expires_at:
        common["expires_in"] = min(
            max((interrupt.expires_at - timezone.now()).total_seconds(), 0), LONGEST_WAIT
        )
    return [replace(ask, question=replace(ask.question, **common)) for ask in asks]


def _single(interrupt: Interrupt, dialect: Dialect, messages: list[Json], declared: bool) -> Ask:
    schema, fields = interrupt.schema, _properties(interrupt.schema)
    action = _about_action(interrupt, messages)
    if schema and schema.get("type") == "boolean":
        return Ask(replace(action, decisions=["approve", "deny"], editable=False), "boolean")
    required = first(schema, list, "required") or []
    is_approval = "approved" in fields and all(name == "approved" for name in required)
    is_form = not is_approval and bool(schema) and (bool(fields) or first(schema, str, "type") != "object")
    if is_form or (interrupt.reason == "input_required" and not is_approval):
        approves = action if fields.keys() & {"approved", "accepted"} and action.tool_name else None
        return Ask(_form(interrupt, action), "value", approves=approves)
    if (
        is_approval
        or action.arguments is not None
        or interrupt.call_id
        or interrupt.reason in (*_ABOUT_CALLS, "confirmation")
    ):
        spec = dialect == Dialect.SPEC
        # A reply travels as the reason of a denial.
        replies = ["respond"] if spec and "reason" in fields and action.hitl_type == "permission" else []
        question = replace(
            action,
            decisions=["approve", "deny", *replies],
            editable=spec and ("editedArgs" in fields or (declared and not fields)),
            schema=_part(schema, fields.get("editedArgs")) if action.arguments is not None else None,
        )
        closed = schema is not None and schema.get("additionalProperties") is False and "reason" not in fields
        return Ask(question, "verdict" if closed else "approval")
    data = {"message": interrupt.message or "The agent waits for an answer."} | _details(
        interrupt.value, "context"
    )
    if dialect == Dialect.BARE:
        data["warning"] = _TRUTHY
    return Ask(Question(hitl_type="workflow_human", data=data), "open")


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
        arguments = arguments_of(call) if arguments is None or has_arguments(call, arguments) else arguments
    message = interrupt.message or first(value, str, "description") or ""
    risk = {"risk_level": level} if (level := first(value, str, "risk_level")) else {}
    if name and arguments is not None:
        return _permission(name, arguments, call["id"] if call else interrupt.call_id, message, risk)
    details = _details(value, "details", "args", "arguments")
    if call and arguments is None:
        details = {
            "details": f"{name} with arguments that are not a JSON object: {call['function']['arguments']}"
        }
    data = {"action": message or "Let the agent go on", **details, **risk}
    return Question(hitl_type="confirm", data=data, arguments=arguments, tool_call_id=interrupt.call_id)


def _permission(name: str, arguments: Json, call_id: str, message: str, data: Json) -> Question:
    # Both frameworks' stock messages only repeat the call, and would be out of date after an edit.
    if message and not message.startswith((f"Approve {name}(", "Tool execution requires approval\n")):
        data = {"message": message} | data
    return Question(
        hitl_type="permission", data=data, tool_name=name, arguments=arguments, tool_call_id=call_id
    )


def _form(interrupt: Interrupt, action: Question) -> Question:
    data = {"message": interrupt.message or "The agent needs your input."} | _details(
        interrupt.value, "context", "options"
    )
    if action.tool_name:
        data["context"] = f"About {action.tool_name}({strict_json.dumps(action.arguments)})"
    options = first(interrupt.schema, list, "enum") or first(interrupt.value, list, "options")
    if options and all(isinstance(option, str | int | float) for option in options):
        data["options"] = options
    return Question(
        hitl_type="ask_user", data=data, schema=_usable(interrupt.schema), tool_call_id=interrupt.call_id
    )


def _details(value: Any, key: str, *shown: str) -> Json:
    """What else the node said. It may be all that tells the reviewer what is at stake."""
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
        named = [
            each
            for each in configs[position : position + 1] + configs
            if first(each, str, "action_name", "actionName") == name
        ]
        config = named[0] if named else None
        allowed = first(config, list, "allowed_decisions", "allowedDecisions") or ["approve", "reject"]
        schema = _usable(first(config, dict, "args_schema", "argsSchema"))
        asks.append(_decision(_about_listed_action(action, calls, messages), allowed, schema))
    return asks


def _about_listed_action(action: Any, calls: list[Json], messages: list[Json]) -> Question:
    """A list names no call ids, so the action takes the first call like it out of `calls`."""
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
    # Saying no is always possible: at worst, by never resuming.
    decisions = (
        ["approve"] * ("approve" in allowed or "edit" in allowed)
        + ["deny"]
        + ["respond"] * ("respond" in allowed)
    )
    is_call = question.hitl_type == "permission"
    question = replace(
        question,
        decisions=decisions,
        editable=is_call and "edit" in allowed,
        schema=schema if is_call else None,
    )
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
    return _usable(
        part | ({"$defs": definitions} if definitions and '"$ref"' in strict_json.dumps(part) else {})
    )


def _usable(schema: Json | None) -> Json | None:
    try:
        schemas.check_schema(schema)
    except Invalid:
        return None
    return schema
