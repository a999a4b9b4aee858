"""The form that answers a request, and the parsing of its POST into an `Answer`."""

import json
from contextlib import suppress
from functools import cached_property
from typing import Any

from django import forms
from django.http import QueryDict

from reviews.inbox.changes import ProposedChanges
from reviews.inbox.plan_editor import read_plan
from reviews.inbox.request_status import describe_change
from reviews.inbox.request_text import RequestText
from runs.actions.requests import describe_resolution
from runs.hosted.teams.planning import is_team_plan
from runs.models import Driver, HitlRequest
from runs.protocol.answers import NOT_ALLOWED_HERE, Answer, Decision, RequestType
from runs.protocol.errors import Conflict, Invalid, Refused
from runs.protocol.strict_json import Json
from runs.schema_forms import TypedForm
from runs.views.form_base import Form, RawText, cleaned

QUICK_REASONS = ["wrong arguments", "wrong tool", "not needed", "ask the user first", NOT_ALLOWED_HERE]
_REPLY_REQUESTS = (RequestType.ASK_USER, RequestType.WORKFLOW_HUMAN)
REPLY_TYPES = {"text": "Text", "number": "A number", "json": "JSON"}

# The part of the form that each button belongs to, which is shown again after an error.
_MODES = {"edit": "edit", "deny": "deny", "reply": "reply", "session": "allow", "always": "allow"}


class FixedFields(Form):
    """The fields that every request has. A `TypedForm` reads those that come from its schema."""

    do = RawText()
    revision = RawText()
    note = RawText()
    denial = RawText()
    reply = RawText()
    reply_type = RawText()
    lists_files = forms.BooleanField(required=False)
    leave_out = forms.Field(required=False, widget=forms.MultipleHiddenInput)
    any_arguments = forms.BooleanField(required=False)


class AnswerForm:
    """Each button posts `do`: approve, edit, session, always, deny[:N], reply, form or option:N."""

    quick_reasons = QUICK_REASONS

    def __init__(self, hitl_request: HitlRequest, posted: QueryDict | None = None) -> None:
        self.request, self.posted = hitl_request, posted
        self.values = cleaned(FixedFields(posted or {}))
        self.action, _, self.pick = self.text("do").partition(":")
        self.is_plan = is_team_plan(hitl_request)
        self.error = ""

    def text(self, name: str) -> str:
        return str(self.values[name]).strip()

    @property
    def mode(self) -> str:
        is_reply_field_always_shown = self.action == "reply" and self.is_question
        return "read" if is_reply_field_always_shown else _MODES.get(self.action, "read")

    @property
    def posted_edit(self) -> QueryDict | None:
        return self.posted if self.action == "edit" else None

    @property
    def is_question(self) -> bool:
        return Decision.RESPOND in self.request.decisions and Decision.APPROVE not in self.request.decisions

    @property
    def awaits_text(self) -> bool:
        """Whether the reviewer's next step is to type, so that the first field should have the focus."""
        return self.is_question and not RequestText(self.request).options

    @property
    def reply_types(self) -> dict[str, str]:
        """The types to choose from when a remote agent's code reads the reply, and it gave no schema."""
        is_free_form = self.request.hitl_type in _REPLY_REQUESTS and not self.request.schema
        return REPLY_TYPES if is_free_form and self.request.invocation.driver == Driver.AGUI else {}

    @property
    def can_edit(self) -> bool:
        return self.request.editable and Decision.APPROVE in self.request.decisions

    @cached_property
    def changes(self) -> ProposedChanges:
        return ProposedChanges(self.request)

    @cached_property
    def left_out(self) -> set[int]:
        """The positions of the changed files whose boxes are ticked."""
        if self.values["lists_files"]:
            with suppress(Invalid):
                return self.changes.read_positions(self.values["leave_out"])
        return self.changes.left_out

    @cached_property
    def arguments(self) -> TypedForm:
        return self._typed_form("edit", self.request.arguments)

    @cached_property
    def fields(self) -> TypedForm | None:
        """The form that the agent asked to have filled in."""
        is_reply = self.request.arguments is None and Decision.RESPOND in self.request.decisions
        return self._typed_form("form") if is_reply and self.request.schema else None

    def _typed_form(self, action: str, *value: Any) -> TypedForm:
        data = self.posted if self.action == action else None
        prefix = f"{action}-{self.request.id.hex[:8]}"  # A run's page may show several requests.
        return TypedForm(self.request.schema, *value, prefix=prefix, data=data, label="answer")

    def read(self) -> Answer:
        revision = read_revision(self.text("revision"))
        if revision != self.request.revision:  # Its fields would be read against other arguments.
            changed = f"{describe_change(self.request)} Read the new version first."
            raise Conflict(changed if self.request.is_pending else describe_resolution(self.request))
        shared = {"reason": self.text("note") or None, "revision": revision}
        return Answer.model_validate(shared | self._decision())

    def _decision(self) -> Json:
        match self.action:
            case "approve" | "edit" if self.request.shows_changes:
                # Whichever button was pressed, what is written is what the boxes say.
                has_boxes = self.values["lists_files"] or self.values["leave_out"]
                ticked = self.changes.read_positions(self.values["leave_out"]) if has_boxes else self.left_out
                return {"decision": Decision.APPROVE, "arguments": self.changes.edit_for(ticked)}
            case "approve":
                return {"decision": Decision.APPROVE}
            case "session" | "always":
                return {"decision": Decision.APPROVE, "scope": self.action}
            case "edit" if self.can_edit:
                return {"decision": Decision.APPROVE, "arguments": self._edit()}
            case "deny":
                reasons = (read_denial(self.pick, self.text("denial")), self.text("note"))
                reason = "\n".join(dict.fromkeys(filter(None, reasons)))
                return {"decision": Decision.DENY, "reason": reason or None}
            case "reply":
                return {"decision": Decision.RESPOND, "value": self._reply()}
            case "form" if self.fields:
                return {"decision": Decision.RESPOND, "value": _valid(self.fields)}
            case "option" if option := _numbered(RequestText(self.request).options).get(self.pick):
                return {"decision": Decision.RESPOND, "value": option.value}
        raise Invalid("That is not one of the answers that this request takes.")

    def _reply(self) -> Any:
        typed, kind = self.text("reply"), self.text("reply_type")
        if not typed or kind == "text" or kind not in self.reply_types:
            return typed
        try:
            value = json.loads(typed)
        except (ValueError, RecursionError):
            value = None
        if kind == "number" and type(value) not in (int, float):
            raise Invalid("That is not a number. Write it like 12 or 0.5, or send it as text.")
        if value is None:
            raise Invalid(
                'That is not a JSON value. Write it like true, [1, 2] or {"id": 1}, or send it as text.'
            )
        return value

    def _edit(self) -> Json | None:
        if self.is_plan and self.posted:
            return read_plan(self.request, self.posted)
        form = self.arguments
        if not form.changed and not any(field.error for field in form.root.walk()):
            return None
        if not isinstance(_valid(form), dict):
            raise Invalid("The arguments must be a JSON object.")
        return form.value

    def show_error(self, error: Refused) -> None:
        """Show the cause in the action bar, and at its field too if it names one."""
        path = error.field.removeprefix("arguments.")
        if path != error.field and self.action == "edit" and not self.is_plan:
            self.arguments.add_error(path, error.cause)
        if error.field in ("value", "arguments", "scope"):
            self.error = f"{error.cause[:1].upper()}{error.cause[1:]}"
        else:
            self.error = str(error).removeprefix("arguments.")


def read_denial(pick: str, typed: str) -> str:
    """The reason for a denial. A quick reason is picked by its button, or by typing only its number."""
    reasons = _numbered(QUICK_REASONS)
    if pick not in reasons:
        return reasons.get(typed, typed)
    return reasons[pick] if not typed or typed in reasons else f"{reasons[pick]}: {typed}"


def read_revision(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 10):
        raise Invalid("must say which version of the request was read", field="revision")
    return int(text)


def _numbered(items: list[Any]) -> dict[str, Any]:
    return {str(number): item for number, item in enumerate(items, 1)}


def _valid(form: TypedForm) -> Any:
    if not form.is_valid():
        raise Invalid("Fix the marked field." if len(form.errors) == 1 else "Fix the marked fields.")
    return form.value
