"""Turns a LangGraph interrupt into requests, and their decisions into the answer that it expects."""

from collections.abc import Callable, Collection
from typing import Any

from pydantic import TypeAdapter

from sayso_client.adapters.langchain.execution import Execution
from sayso_client.adapters.shared import ToolGate, text_for_model
from sayso_client.connection import Flow
from sayso_client.encoding import Json, as_text, plain, without_none
from sayso_client.errors import Corrected, SaysoError, denial
from sayso_client.permissions import Permission
from sayso_client.requests import Request, keyed_id

_DECISIONS = ("approve", "edit", "reject", "respond")
_INBOX_SWITCHES = dict(
    zip(_DECISIONS, ("allow_accept", "allow_edit", "allow_ignore", "allow_respond"), strict=True)
)
_STOCK_DESCRIPTION = "Tool execution requires approval\n"  # It repeats the call, and is wrong after an edit.
_TRUTHY_WARNING = "This agent may take any reply as a yes, even the word “no”. To stop it, deny."


class Interrupt:
    """`taken` holds the ids of the tool calls that other interrupts of this step are about."""

    def __init__(
        self, execution: Execution, gate: ToolGate, raised: Any, key: list[Any], taken: set[str]
    ) -> None:
        self.id: str = raised.id
        self.questions: list[_AboutCall | _Open] = []
        self._execution, self._gate, self._key, self._taken = execution, gate, key, taken
        self._shape = self._read(plain(raised.value), _json_schema(getattr(raised, "response_schema", None)))

    def answer(self) -> Flow[Any]:
        answers = []
        for question in self.questions:
            answers.append((yield from question.answer()))
        return self._shape(answers)

    def _read(self, value: Any, schema: Json | None) -> Callable[[list[Any]], Any]:
        """Add the questions, and return the function that gives their answers the expected shape."""
        fields = value if isinstance(value, dict) else {}
        items = value if isinstance(value, list) else [value]
        if actions := fields.get("action_requests"):
            for action, config in zip(actions, fields["review_configs"], strict=True):
                self._ask_about(action, config["allowed_decisions"], config.get("args_schema"))
            return lambda decisions: {"decisions": decisions}
        if fields.get("type") == "tool_approval" and "name" in fields:
            self._ask_about(fields, _decisions_in(schema) or _DECISIONS)
            return lambda decisions: decisions[0]
        if items and all(isinstance(each, dict) and "action_request" in each for each in items):
            for item in items:
                request, config = item["action_request"], item.get("config")
                allowed = [
                    name for name, switch in _INBOX_SWITCHES.items() if not config or config.get(switch)
                ]
                self._ask_about(
                    item | {"name": request["action"], "args": request.get("args") or {}}, allowed
                )
            return lambda decisions: [_inbox_response(each) for each in decisions]
        name = next((fields[key] for key in ("name", "tool", "tool_name") if key in fields), None)
        arguments = fields.get("args", fields.get("arguments"))
        is_boolean = schema is not None and schema.get("type") == "boolean"
        approval = True if is_boolean else {"approved": True}
        if isinstance(name, str) and isinstance(arguments, dict) and (is_boolean or not schema):
            action = {"name": name, "args": arguments, "description": fields.get("message")}
            self._ask_about(action, ["approve", "reject"])
            return lambda decisions: approval if decisions[0]["type"] == "approve" else False
        form, is_one_field = None if is_boolean else schema, False
        if form and form.get("type") != "object":
            form, is_one_field = _form_of_one_field(form), True
        self.questions.append(_Open(self._execution, self._gate, value, form, approval, self._key))
        return lambda answers: answers[0]["answer"] if is_one_field else answers[0]

    def _ask_about(self, action: Json, allowed: Collection[str], schema: Json | None = None) -> None:
        run, name = self._execution.run, action["name"]
        call_id = action.get("tool_call_id") or self._open_call(name, action["args"])
        description = action.get("description") or ""
        permission = self._gate.permission(
            run,
            name,
            action["args"],
            is_marked=True,
            call_id=call_id,
            message=None if description.startswith(_STOCK_DESCRIPTION) else description or None,
            schema=schema,
            editable="edit" in allowed,
            decisions=[
                *(["approve"] if "approve" in allowed or "edit" in allowed else []),
                "deny",
                *(["respond"] if "respond" in allowed else []),
            ],
            key=[*self._key, len(self.questions)],
        )
        self.questions.append(_AboutCall(self._execution, permission, allowed))

    def _open_call(self, name: str, arguments: Json) -> str | None:
        for call_id, call in self._execution.run.transcript.calls.items():
            is_free = not call.has_ended and call_id not in self._taken
            if is_free and (call.name, call.arguments) == (name, arguments):
                self._taken.add(call_id)
                return call_id
        return None


class _AboutCall:
    """Its answer is a decision of `HumanInTheLoopMiddleware`."""

    def __init__(self, execution: Execution, permission: Permission, allowed: Collection[str]) -> None:
        self.execution, self.permission, self.allowed = execution, permission, allowed
        self.refusal: Json | None = None

    def open(self) -> Flow[None]:
        yield from self._unless_refused(self.permission.opening())

    def wait(self) -> Flow[None]:
        yield from self._unless_refused(self.permission.deciding())

    def answer(self) -> Flow[Json]:
        yield from self._unless_refused(self.permission.starting())
        if self.refusal:
            yield from self.execution.run.check_not_aborted()
            return self.refusal
        self.execution.keep(self.permission)
        if "approve" in self.allowed and not self.permission.is_edited:
            return {"type": "approve"}
        action = {"name": self.permission.block.name, "args": self.permission.arguments}
        return {"type": "edit", "edited_action": action}

    def _unless_refused(self, step: Flow[None]) -> Flow[None]:
        try:
            if self.refusal is None:
                yield from step
        except SaysoError as error:
            text = text_for_model(error)
            kinds = ["respond"] if isinstance(error, Corrected) else ["reject", "respond"]
            kind = next((each for each in kinds if each in self.allowed), None)
            if kind is None:  # The graph accepts no refusal, so it stays interrupted.
                raise
            self.refusal = {"type": kind, "message": text}


class _Open:
    """An interrupt of no known shape."""

    def __init__(
        self, execution: Execution, gate: ToolGate, value: Any, form: Json | None, approval: Any, key: object
    ) -> None:
        fields = value if isinstance(value, dict) else {}
        text = value if isinstance(value, str) else fields.get("message") or fields.get("question")
        data = without_none(
            message=as_text(text or "The agent waits for an answer."),
            context=None if isinstance(value, str) else value,
            risk_level=gate.risk,
            warning=None if form or approval is True else _TRUTHY_WARNING,
        )
        body = without_none(
            hitl_type="ask_user" if form else "workflow_human",
            hitl_id=keyed_id("interrupt", key),
            data=data,
            schema=form,
            decisions=["approve", "deny"] if approval is True else None,
            expires_in=gate.expires_in,
        )
        self.run, self.approval, self.form = execution.run, approval, form
        self.request = Request(self.run.connection, self.run, body)

    def open(self) -> Flow[None]:
        yield from self.request.open()

    def wait(self) -> Flow[None]:
        yield from self.request.decide()

    def answer(self) -> Flow[Any]:
        decision = self.request.decision
        self.run.collectable[decision.hitl_id] = False
        if decision.outcome == "replied":
            return decision.value
        if decision.outcome == "approved":
            return self.approval
        yield from self.run.check_not_aborted()
        if self.form:  # No answer that fits the form says no, so the graph stays interrupted.
            raise denial(decision)
        return False  # A node written `if interrupt(...)` would act on anything else.


def _inbox_response(decision: Json) -> Json:
    if decision["type"] == "edit":
        action = decision["edited_action"]
        return {"type": "edit", "args": {"action": action["name"], "args": action["args"]}}
    if decision["type"] == "respond":
        return {"type": "response", "args": decision["message"]}
    return {"type": "accept" if decision["type"] == "approve" else "ignore", "args": None}


def _json_schema(schema: Any) -> Json | None:
    return schema if schema is None or isinstance(schema, dict) else TypeAdapter(schema).json_schema()


def _form_of_one_field(schema: Json) -> Json:
    field = {name: value for name, value in schema.items() if name != "$defs"}
    form = {"type": "object", "properties": {"answer": field}, "required": ["answer"]}
    return form | without_none(**{"$defs": schema.get("$defs")})


def _decisions_in(schema: Json | None) -> list[str]:
    """The decisions that a per-call interrupt's schema allows."""
    branches = [schema, *schema.get("$defs", {}).values(), *schema.get("oneOf", ())] if schema else []
    named = [branch.get("properties", {}).get("type", {}).get("const") for branch in branches]
    return [each for each in _DECISIONS if each in named]
