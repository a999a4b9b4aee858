"""Fields for single values. An untouched field returns exactly its initial value."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

from django.http import QueryDict

from runs.protocol import strict_json
from runs.protocol.errors import Invalid
from runs.protocol.paths import Step
from runs.protocol.strict_json import Json
from runs.schema_forms.display import language_of
from runs.schema_forms.shapes import ABSENT, Shape
from runs.schema_forms.summary import show_number
from runs.text import has_crlf_endings, pretty, visible

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_PROSE = re.compile("body|content|text|message|description|details|note|comment", re.IGNORECASE)
_FORMATS = {"date": "YYYY-MM-DD", "date-time": "YYYY-MM-DDThh:mm:ssZ", "email": "name@example.com"}
_STATES = {"value": "value", "null": "null", "absent": "leave out"}


@dataclass
class Field:
    """`name` is built from positions, not keys, since a key may hold anything."""

    shape: Shape
    initial: Any
    name: str
    label: str
    optional: bool
    data: QueryDict | None
    error: str = ""
    path: list[Step] = field(default_factory=list)
    siblings: Json = field(default_factory=dict)  # The object that it is a member of.

    widget = "input"
    is_group = False

    @property
    def has_value(self) -> bool:
        return self.initial is not ABSENT and self.initial is not None

    @property
    def caption(self) -> str:
        """The schema's title, or the key if the title only repeats it."""
        title = self.shape.text("title") if not self.is_group and not self.shape.choices else ""
        return self.label if title.lower() in ("", self.label.replace("_", " ").lower()) else title

    @property
    def format_hint(self) -> str:
        return _FORMATS.get(self.shape.text("format"), "")

    @property
    def states(self) -> dict[str, str]:
        """The options of the field's menu. An empty field needs none: left blank, it is unchanged."""
        allowed = {"value": True, "null": self.shape.nullable, "absent": self.optional}
        states = {state: label for state, label in _STATES.items() if allowed[state]}
        is_needed = self.has_value or self.is_group or (self.initial is ABSENT and not self.optional)
        return states if len(states) > 1 and is_needed else {}

    @property
    def state(self) -> str:
        if not self.states:
            return "value"
        was = "null" if self.initial is None else "absent" if self.initial is ABSENT else "value"
        posted = self.data.get(f"{self.name}-state") if self.data else None
        return next(state for state in (posted, was, "value") if state in self.states)

    @property
    def shown(self) -> str:
        return self.show(self.initial) if self.has_value else ""

    @property
    def text(self) -> str:
        posted = self.data.get(self.name) if self.data else None
        return self.shown if posted is None else str(posted).replace("\r\n", "\n")

    @property
    def placeholder(self) -> str:
        if self.initial is None:
            return "null"
        if self.has_value or not self.optional:
            return ""
        default = self.shape.schema.get("default")
        return "optional" if default is None else f"default: {strict_json.dumps(default)[:60]}"

    def read(self, path: list[Step]) -> Any:
        self.path = path
        if self.state != "value":
            return None if self.state == "null" else ABSENT
        try:
            return self.read_value()
        except Invalid as error:
            self.error = error.cause
            return self.initial

    def read_value(self) -> Any:
        return self.initial if self.text == self.shown else self.parse(self.text)

    def walk(self) -> list["Field"]:
        return [self]

    def show(self, value: Any) -> str:
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        raise NotImplementedError


class Text(Field):
    @staticmethod
    def can_hold(value: str) -> bool:
        """A browser changes NUL, lone surrogates and mixed line endings in a text box."""
        uniform = "\r" not in value or has_crlf_endings(value)
        return uniform and strict_json.storable(value) == value

    @property
    def widget(self) -> str:  # type: ignore[override]
        if "\n" in self.shown + self.text:
            return "textarea"
        if self.shape.is_secret:
            return "password"
        return "textarea" if len(self.shown) > 60 or _PROSE.search(self.label) else "input"

    @property
    def is_code(self) -> bool:
        # With a line break, so that even one line of a file counts.
        text = self.shown if self.label == "code" else f"{self.shown}\n"
        return language_of(self.label, text, self.siblings) not in ("", "text")

    @property
    def hides_characters(self) -> bool:
        return not self.shape.is_secret and "<mark" in visible(self.shown)

    def show(self, value: str) -> str:
        return value.replace("\r\n", "\n")

    def parse(self, text: str) -> str:
        return text.replace("\n", "\r\n") if self.has_value and "\r\n" in self.initial else text


class Number(Field):
    widget = "number"

    def show(self, value: float) -> str:
        return show_number(value)

    def parse(self, text: str) -> float:
        text = text.strip()
        if not _NUMBER.fullmatch(text) or len(text) > 4000:
            raise Invalid("must be a number, such as 12 or 12.5, with no separators")
        if text.lstrip("+-").isdigit():
            whole = int(text)
            return float(whole) if isinstance(self.initial, float) and abs(whole) < 2**53 else whole
        number = float(text)
        if not math.isfinite(number):
            raise Invalid("is too large")
        if self.shape.type != "integer":
            return number
        if not number.is_integer() or abs(number) >= 2**53:
            raise Invalid("must be a whole number")
        return int(number)


class Choice(Field):
    widget = "select"

    @property
    def choices(self) -> list[Any]:
        choices = self.shape.choices or [True, False]
        is_listed = not self.has_value or any(strict_json.same(each, self.initial) for each in choices)
        return choices if is_listed else [*choices, self.initial]

    def show(self, value: Any) -> str:
        return next(str(index) for index, each in enumerate(self.choices) if strict_json.same(each, value))

    def parse(self, text: str) -> Any:
        choices = {str(index): choice for index, choice in enumerate(self.choices)}
        if text not in choices:
            raise Invalid("choose one of the options")
        return choices[text]


class Raw(Field):
    """JSON as text, for what no other field can hold."""

    widget = "json"

    def show(self, value: Any) -> str:
        text = pretty(value)
        return json.dumps(value, indent=2) if "\ufffd" in text or "<mark" in visible(text) else text

    def parse(self, text: str) -> Any:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise Invalid(f'must be JSON, with text in "quotes" ({error})') from None
        strict_json.check_json(value, "")
        return value
