"""A read-only view of arguments: every value in full, with code and diffs highlighted."""

import re
from dataclasses import dataclass, field
from typing import Any

from django.template.loader import render_to_string
from django.utils.safestring import SafeString, mark_safe

from runs.protocol import strict_json
from runs.protocol.strict_json import Json
from runs.schema_forms.diffs import show_diff
from runs.schema_forms.shapes import ABSENT, Shape
from runs.schema_forms.summary import show_number
from runs.text import pretty

MAX_ROWS = 600  # Past this many, what is left of a value is shown as JSON.
MAX_DEPTH = 6

_BEFORE_AND_AFTER = [("old", "new"), ("before", "after"), ("search", "replace")] + [
    (f"old_{noun}", f"new_{noun}") for noun in ("string", "str", "text", "content")
]
_BEFORE_AND_AFTER += [("oldText", "newText"), ("oldString", "newString"), ("old_content", "content")]
_NEEDS_QUOTES = re.compile(r'|true|false|null|[-+.0-9e]*[0-9]|[\s"].*|.*\s', re.DOTALL)
_LANGUAGES = {"command": "bash", "cmd": "bash", "script": "bash", "sql": "sql", "code": "python"}
_LANGUAGES |= {"diff": "diff", "patch": "diff", "html": "html"}
_FILE_KEYS = ("language", "path", "file_path", "file", "filename")
_SQL = re.compile(r"\s*(select|insert into|update|delete from|drop|alter|create|truncate)\s", re.IGNORECASE)
_DIFF = re.compile(r"^@@ -[0-9]|^\*\*\* Begin Patch$", re.MULTILINE)  # The second is Codex's own format.


@dataclass
class ValueRow:
    label: str
    kind: str  # text, literal, code, diff, group or gone
    text: str = ""
    language: str = ""
    rows: list["ValueRow"] = field(default_factory=list)
    was: "ValueRow | None" = None
    is_new: bool = False
    is_secret: bool = False
    diff: SafeString | None = None

    @property
    def has_edit(self) -> bool:
        return any(row.was or row.is_new for row in self.rows)


def show_arguments(value: Any, schema: Json | None = None, original: Any = ABSENT) -> SafeString:
    """HTML for any JSON value. Given the `original` of an edit, it marks what changed."""
    before = value if original is ABSENT else original
    row = _row("", value, before, Shape.of(schema, value), {}, MAX_ROWS, MAX_DEPTH)
    return mark_safe(render_to_string("fields/arguments.html", {"row": row}))


def _row(
    label: str, value: Any, before: Any, shape: Shape, siblings: Json, rows_left: int, depth: int
) -> ValueRow:
    if value is ABSENT:
        row = ValueRow(label, "gone")
    elif not isinstance(value, dict | list) or not value:
        row = _scalar(label, value, siblings)
    elif len(value) > rows_left or not depth:
        row = ValueRow(label, "code", pretty(value), "json")
    else:
        row = ValueRow(label, "group", rows=_rows(value, before, shape, rows_left, depth))
    row.is_secret = shape.is_secret
    if before is ABSENT:
        row.is_new = True
    elif not (row.rows and type(before) is type(value)) and not strict_json.same(value, before):
        row.was = _row(label, before, before, shape, siblings, 0, 0)
        if row.kind == "code" and isinstance(value, str) and isinstance(before, str):
            row.diff = show_diff(before, value)
    return row


def _rows(value: Json | list[Any], before: Any, shape: Shape, rows_left: int, depth: int) -> list[ValueRow]:
    now = _by_step(value)
    old = _by_step(before) if type(before) is type(value) else now
    steps = list(now | old)
    rows = []
    for step in steps:
        item = now.get(step, ABSENT)
        label = step if isinstance(step, str) else str(step + 1)
        child = shape.child(step, item)
        rows.append(_row(label, item, old.get(step, ABSENT), child, now, rows_left // len(steps), depth - 1))
    _add_diff(rows, now)
    return rows


def _by_step(value: Any) -> dict[Any, Any]:
    return value if isinstance(value, dict) else dict(enumerate(value))


def _scalar(label: str, value: Any, siblings: Json) -> ValueRow:
    if not isinstance(value, str):
        text = show_number(value) if isinstance(value, float) else strict_json.dumps(value)
        return ValueRow(label, "literal", text)
    if value.strip() and (language := language_of(label, value, siblings)):
        return ValueRow(label, "code", value, language)
    if _NEEDS_QUOTES.fullmatch(value):  # Quotes tell "50" from 50, and show spaces at the ends.
        return ValueRow(label, "literal", f'"{value}"')
    return ValueRow(label, "text", value)


def language_of(label: str, text: str, siblings: Json) -> str:
    """An argument's language or file name if it is code, "text" if it has several lines, or else ""."""
    if _DIFF.search(text):
        return "diff"
    file = next((siblings[key] for key in _FILE_KEYS if isinstance(siblings.get(key), str)), "")
    if file and label not in _FILE_KEYS and ("\n" in text or label == "code"):
        return file
    if label in ("query", "statement") and _SQL.match(text):
        return "sql"
    is_a_word = label == "code" and not re.search(r"[\s(]", text)  # Such as a coupon's code.
    return "" if is_a_word else _LANGUAGES.get(label, "text" if "\n" in text else "")


def _add_diff(rows: list[ValueRow], arguments: Json) -> None:
    """For a tool that replaces one text by another: show the change, and fold both texts under it."""
    for old_key, new_key in _BEFORE_AND_AFTER:
        old, new = arguments.get(old_key), arguments.get(new_key)
        if not (isinstance(old, str) and isinstance(new, str)):
            continue
        if old_key == "before" and "\n" not in old + new:  # More likely the two ends of a period.
            continue
        pair = [row for row in rows if row.label in (old_key, new_key)]
        if not any(row.is_secret for row in pair) and (diff := show_diff(old, new)):
            change = ValueRow("the change", "diff", diff=diff, rows=pair)
            rows[rows.index(pair[0])] = change
            rows.remove(pair[1])
        return
