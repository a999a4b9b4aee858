"""The form in which a rater rewrites a turn: its text, and typed fields for each call."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.http import QueryDict

from reviews.labelling import chat
from reviews.labelling.corrections import usable_schema
from reviews.labelling.transcripts import Step, Transcript
from runs.protocol import strict_json
from runs.protocol.conditions import is_number
from runs.protocol.secrets import MASK
from runs.protocol.strict_json import Json
from runs.schema_forms import TypedForm

MAX_CALLS = 100
LONGEST_QUOTE = 100


@dataclass
class CallFields:
    number: int
    tool: str  # Blank for no call.
    fields: TypedForm | None = None
    error: str = ""


def first_draft(step: Step) -> Json:
    """The turn to start from. After a reviewer's edit it has no text, which would speak of the old call."""
    is_edited = any(request.edited for request in step.decisions.values())
    return step.as_edited() | {"content": ""} if is_edited and step.calls else step.as_edited()


class CorrectionForm:
    """The form includes the message that it started from, so a retried save is parsed the same way."""

    def __init__(self, transcript: Transcript, step: Step, start: Json, data: QueryDict | None) -> None:
        self.transcript, self.schemas, self.data = transcript, transcript.schemas(step), data
        self.step, self.names = step, list(self.schemas)
        start = (data and chat.parse_object(data.get("start"))) or start
        self.start, self.calls = strict_json.dumps(start), chat.calls_in(start)
        self.first_text = chat.message_text(start)
        self.text = data.get("content", "").replace("\r\n", "\n") if data else self.first_text
        tools = data.getlist("tool")[:MAX_CALLS] if data else [call.name for call in self.calls]
        if self.schemas and (not tools or tools[-1]):
            tools.append("")
        self.slots = [self._call_fields(number, tool) for number, tool in enumerate(tools)]

    def _call_fields(self, number: int, tool: str) -> CallFields:
        if not tool:
            return CallFields(number, tool)
        if tool not in self.schemas:
            return CallFields(number, tool, error="This run has no such tool. Choose another, or no call.")
        schema = usable_schema(self.schemas[tool])
        # Without a schema, another call to the tool shows which fields it has.
        examples = self.calls[number : number + 1]
        examples += [] if schema else [call for body in self.transcript.own for call in chat.calls_in(body)]
        value = next((call.arguments for call in examples if call.name == tool and call.arguments), {})
        data = self.data if self.data and self.data.get(f"shown{number}") == tool else None
        fields = TypedForm(schema or None, value, prefix=f"step{self.step.index}-call{number}", data=data)
        # A masked value would fail the schema. The real value is checked on saving.
        if MASK in strict_json.dumps(value):
            fields.schema = None
        return CallFields(number, tool, fields)

    def is_valid(self) -> bool:
        return all(slot.fields and slot.fields.is_valid() for slot in self.slots if slot.tool)

    def outdated_value(self) -> str:
        """An argument that the rater replaced, if they left text that quotes it as it was."""
        calls = chat.calls_in(self.message)
        if self.text.split() != self.first_text.split():
            return ""
        kept = set(_values_in([call.arguments for call in calls]))
        tools = {call.name for call in calls}
        for value in _values_in([call.arguments for call in self.calls if call.name in tools]):
            if value not in kept and re.search(rf"(?<!\w){re.escape(value)}(?!\w)", self.text):
                return value
        return ""

    @property
    def message(self) -> Json:
        calls = [chat.Call("", slot.tool, slot.fields.value) for slot in self.slots if slot.fields]
        return chat.assistant_message(self.text, calls)


def _values_in(value: Any) -> Iterator[str]:
    """Numbers and short texts, as a sentence would quote them. One character is too likely by chance."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _values_in(item)
    elif is_number(value) or isinstance(value, str):
        text = str(value).removesuffix(".0")
        if 1 < len(text) <= LONGEST_QUOTE:
            yield text
