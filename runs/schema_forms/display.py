"""Arguments to read: every value in full, with code and diffs highlighted."""

import re
from dataclasses import dataclass, field
from typing import Any

from django.template.loader import render_to_string
from django.utils.safestring import SafeString, mark_safe

from runs.protocol import strict_json
from runs.protocol.strict_json import Json
from runs.schema_forms.diffs import show_diff
from runs.schema_forms.languages import language_of
from runs.schema_forms.shapes import ABSENT, Shape
from runs.schema_forms.summary import show_number
from runs.text import pretty

ROWS = 600  # Past this many, what is left of a value is shown as JSON.
DEPTH = 6

_BEFORE_AND_AFTER = [("old", "new"), ("before", "after"), ("search", "replace")] + [
    (f"old_{noun}", f"new_{noun}") for noun in ("string", "str", "text", "content")
]
_BEFORE_AND_AFTER += [("oldText", "newText"), ("oldString", "newString"), ("old_content", "content")]
_NEEDS_QUOTES = re.compile(r'|true|false|null|[-+.0-9e]*[0-9]|[\s"].*|.*\s', re.DOTALL)


@dataclass
class Row:
    label: str
    kind: str  # text, literal, code, diff, group or gone
    text: str = ""
    language: str = ""
    rows: list["Row"] = field(default_factory=list)
    was: "Row | None" = None
    is_new: bool = False
    is_secret: bool = False
    diff: SafeString | None = None

    @property
    def holds_an_edit(self) -> bool:
        return any(row.was or row.is_new for row in self.rows)


def show_arguments(value: Any, schema: Json | None = None, original: Any = ABSENT) -> SafeString:
    """HTML for any JSON value. Given the `original` of an edit, it marks what changed."""
    before = value if original is ABSENT else original
    row = _row("", value, before, Shape.of(schema, value), {}, ROWS, DEPTH)
    return mark_safe(render_to_string("fields/arguments.html", {"row": row}))


def _row(label: str, value: Any, before: Any, shape: Shape, siblings: Json, room: int, depth: int) -> Row:
    if value is ABSENT:
        row = Row(label, "gone")
    elif not isinstance(value, dict | list) or not value:
        row = _scalar(label, value, siblings)
    elif len(value) > room or not depth:
        row = Row(label, "code", pretty(value), "json")
    else:
        row = Row(label, "group", rows=_rows(value, before, shape, room, depth))
    row.is_secret = shape.is_secret
    if before is ABSENT:
        row.is_new = True
    elif not (row.rows and type(before) is type(value)) and not strict_json.same(value, before):
        row.was = _row(label, before, before, shape, siblings, 0, 0)
        if row.kind == "code" and isinstance(value, str) and isinstance(before, str):
            row.diff = show_diff(before, value)
    return row


def _rows(value: Json | list[Any], before: Any, shape: Shape, room: int, depth: int) -> list[Row]:
    now = _by_step(value)
    old = _by_step(before) if type(before) is type(value) else now
    steps = list(now | old)
    rows = []
    for step in steps:
        item = now.get(step, ABSENT)
        label = step if isinstance(step, str) else str(step + 1)
        child = shape.child(step, item)
        rows.append(_row(label, item, old.get(step, ABSENT), child, now, room // len(steps), depth - 1))
    _add_diff(rows, now)
    return rows


def _by_step(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else dict(enumerate(value))


def _scalar(label: str, value: Any, siblings: Json) -> Row:
    if not isinstance(value, str):
        return Row(
            label, "literal", show_number(value) if isinstance(value, float) else strict_json.dumps(value)
        )
    if value.strip() and (language := language_of(label, value, siblings)):
        return Row(label, "code", value, language)
    # Quotes tell "50" from 50, and show spaces at the ends.
    return (
        Row(label, "literal", f'"{value}"') if _NEEDS_QUOTES.fullmatch(value) else Row(label, "text", value)
    )


def _add_diff(rows: list[Row], arguments: Json) -> None:
    """For a tool that replaces one text by another: show the change, and fold both texts under it."""
    for old_key, new_key in _BEFORE_AND_AFTER:
        old, new = arguments.get(old_key), arguments.get(new_key)
        if not (isinstance(old, str) and isinstance(new, str)):
            continue
        if old_key == "before" and "\n" not in old + new:  # More likely the two ends of a period.
            continue
        pair = [row for row in rows if row.label in (old_key, new_key)]
        if not any(row.is_secret for row in pair) and (diff := show_diff(old, new)):
            change = Row("the change", "diff", diff=diff, rows=pair)
            rows[rows.index(pair[0])] = change
            rows.remove(pair[1])
        return
