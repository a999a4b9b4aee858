"""The rule editor's form, which converts between typed text and a `RuleDraft`."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import zip_longest
from typing import Any

from django import forms
from django.http import QueryDict

from reviews.actions.rules import FIELDS_BY_EFFECT, MAX_CONDITIONS, RuleDraft, build_rule
from reviews.forms.base import Duration, format_duration, suggesting
from reviews.reports.history import known_names
from runs.models import Caller, Rule
from runs.protocol import strict_json
from runs.protocol.conditions import (
    IN_QUOTES,
    LOWER_BOUNDS,
    ON_ACCESS,
    ON_TEXT,
    UPPER_BOUNDS,
    WORDS,
    values_of,
)
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.views.form_base import Form, as_sentence

EFFECTS = [("allow", "Allow"), ("ask", "Ask"), ("deny", "Deny")]
FIRST_FLOOR = "0"

_TEXT_LISTS = (*ON_TEXT, *ON_ACCESS, "only_keys")
_QUOTED = rf""""(?:\\.|[^"\\])*"|{IN_QUOTES.pattern}"""
_BRACKETED = r"\{[^{}]*\}|\[[^\[\]]*\]"
# A comma inside quotes or brackets separates nothing. In a command, any word can be in quotes.
_ITEM = re.compile(rf"\s*(?:{_QUOTED})\s*(?=,|$)|(?:{_BRACKETED}|[^,])+")
_COMMAND_ITEM = re.compile(rf"(?:{_QUOTED}|{_BRACKETED}|[^,])+")

_LISTS = ("in", *_TEXT_LISTS)
# Values that would be saved and then match nothing that was meant: the comparisons, the sign, and the fix.
_LIKELY_MISTAKES = (
    (_LISTS, r"^\[[^\[\]]*[,'][^\[\]]*\]$", "is in brackets; list the values without them"),
    (("in", "only_keys"), r"^\[.*\]$", "is in brackets; list the values without them"),
    (_LISTS, r"\s(?:or|and)\s|[\uff0c\u3001]", "looks like several values; put commas between them"),
    (("path_under", *ON_ACCESS), r"\s[/~]", "looks like several folders; put commas between them"),
    (("glob",), r"^\*\S+\s+\*\S|^/\S*\*\S*\s+/", "looks like several patterns; put commas between them"),
    (("glob",), r"^[%^]|\\\.|[%$]$", "looks like a regular expression or LIKE; use * for any text"),
    (("eq", "in"), r"\*", "has a *, which is no wildcard here; choose “matches”"),
    (
        ("glob", "command_prefix"),
        r"\s[\u2010-\u2015\u2212]\S",
        "has a long dash; type an option with - or --",
    ),
    (("command_prefix",), r"\s(?:\.\.\.|…)$", "ends in dots; leave them out, since any words may follow"),
)


@dataclass
class ConditionRow:
    """`floor` is a lower bound that an allow rule's "is under" or "is at most" brings along."""

    path: str = ""
    op: str = "eq"
    text: str = ""
    floor: str = ""
    offers_floor: bool = True
    error: str = ""
    wrong: str = ""

    @property
    def value(self) -> Any:
        if self.op in _TEXT_LISTS:
            items = _read_texts(self.text, self.op)
            is_one = self.op in ON_TEXT and len(items) == 1 and "," not in items[0]
            return items[0] if is_one else items
        value = _read(self.text)
        if self.op == "in" and not isinstance(value, list):
            return [_read_item(item, self.op) for item in _split(self.text, self.op)]
        if self.op == "eq" and value == self.text.strip() and "," in value:
            raise Invalid("has a comma; choose “is one of” for a list, or put one text in double quotes")
        return _read_item(self.text.strip(), self.op)

    def conditions(self, effect: str) -> list[Json]:
        own = {"path": self.path, "op": self.op, "value": self.value}
        if effect == "allow" and self.op in UPPER_BOUNDS and self.offers_floor and self.floor.strip():
            return [own, {"path": self.path, "op": "gte", "value": _read(self.floor)}]
        return [own]


class EditorButtons(forms.Form):
    """A button that was not pressed is None. The value of `remove` is the number of a condition's row."""

    save = forms.Field(required=False)
    add = forms.Field(required=False)
    remove = forms.Field(required=False)


class RuleForm(Form):
    effect = forms.ChoiceField(choices=EFFECTS)
    tool = forms.CharField(max_length=200, widget=suggesting("known-tools"))
    agent = forms.CharField(max_length=200, required=False, widget=suggesting("known-agents"))
    token = forms.CharField(
        label="Agent token (optional)", max_length=200, required=False, widget=suggesting("known-tokens")
    )
    name = forms.CharField(label="Name (optional)", max_length=200, required=False)
    approvals = forms.IntegerField(label="Approvals needed", min_value=1, max_value=20, required=False)
    approvers = forms.ChoiceField(label="Who may approve", required=False)
    bar_starter = forms.BooleanField(label="Not the person who started the run", required=False)
    expires_in = Duration("Expire after", "30 min")
    spot_check = forms.FloatField(label="Spot check, in percent", min_value=0, max_value=100, required=False)
    screened = forms.BooleanField(label="Only if the screening model calls the call safe", required=False)
    reason = forms.CharField(label="What the agent is told (optional)", max_length=2000, required=False)

    def __init__(self, typed: QueryDict, by: Caller, existing: Rule | None, *, is_sent: bool = True) -> None:
        super().__init__(typed if is_sent else None, initial=typed.dict(), use_required_attribute=False)
        self.by, self.session_id = by, existing and existing.session_id
        approvers = self.fields["approvers"]
        assert isinstance(approvers, forms.ChoiceField)
        names = by.project.groups.values_list("name", flat=True)
        approvers.choices = [("", "Any reviewer"), *((name, name) for name in names)]
        self.rows = _read_rows(typed)
        self.draft: RuleDraft | None = None
        self.rule: Rule | None = None

    def clean_tool(self) -> str:
        """Few tools have such a name, so it is taken only if the project has seen one."""
        tool: str = self.cleaned_data["tool"]
        if set(tool) & set(",|"):
            return tool  # Building the rule refuses a list.
        if re.search(r"[\s(;]", re.sub(r"\[[^\]]+\]", "", tool)) and not any(
            fnmatchcase(name, tool) for name in known_names(self.by.project)["known_tools"]
        ):
            raise forms.ValidationError(
                "No recent request has such a tool. Give one name alone, and put arguments in a condition. "
                "For a space that is part of the name, write [ ]."
            )
        return tool

    def clean(self) -> None:
        """Sets `draft` and `rule`, unless something is wrong."""
        effect = self.cleaned_data.get("effect", "")
        # The fields of the other effects are hidden and not saved, so what they hold does not matter.
        for name in (name for other, names in FIELDS_BY_EFFECT.items() if other != effect for name in names):
            self.errors.pop(name, None)
        if self.errors:
            return
        when = self._conditions(effect)
        names = ("effect", "tool", "agent", "token", "name", *FIELDS_BY_EFFECT[effect])
        fields = {name: self.cleaned_data[name] for name in names}
        fields |= {"session_id": self.session_id, "when": [condition for condition, _, _ in when]}
        given = {name: value for name, value in fields.items() if value}
        if fields.get("spot_check") is not None:  # For a screened rule, 0 is not the default.
            given["spot_check"] = fields["spot_check"] / 100
        draft = RuleDraft(**given)
        try:
            self.draft, self.rule = draft, build_rule(draft, self.by)
        except Invalid as error:
            if found := re.match(r"when\[(\d+)\]\.(path|value)", error.field):
                _, number, field = when[int(found[1])]
                raise self._mark(number, "path" if found[2] == "path" else field, error) from None
            self.refuse(error)

    def _conditions(self, effect: str) -> list[tuple[Json, int, str]]:
        """Each with the number of its row, and the field in which its value was typed."""
        when: list[tuple[Json, int, str]] = []
        for number, row in enumerate(self.rows):
            if not (row.path or row.text):
                continue
            if row.op not in WORDS:
                raise forms.ValidationError("A condition has an unknown comparison.")
            try:
                made = zip(row.conditions(effect), ("value", "floor"), strict=False)
            except Invalid as error:
                raise self._mark(number, "value", error) from None
            when += [(condition, number, field) for condition, field in made]
        if len(when) > MAX_CONDITIONS:
            raise forms.ValidationError(f"A rule takes at most {MAX_CONDITIONS} conditions.")
        return when

    def _mark(self, number: int, field: str, error: Invalid) -> forms.ValidationError:
        row, subject = self.rows[number], {"value": "the value ", "floor": "the lower bound "}.get(field, "")
        row.wrong, row.error = field, as_sentence(subject + error.cause)
        return forms.ValidationError(f"Condition {number + 1}: {row.error}")


def _read_rows(typed: QueryDict) -> list[ConditionRow]:
    columns = (typed.getlist(name) for name in ("path", "op", "value", "floor"))
    cells = zip_longest(*columns, fillvalue="")
    rows = [ConditionRow(path.strip(), op, text, floor) for path, op, text, floor in cells]
    bounded = {row.path for row in rows if row.op in LOWER_BOUNDS}
    for row in rows:
        row.offers_floor = not (row.op in UPPER_BOUNDS and row.path in bounded)
        if row.op not in UPPER_BOUNDS and not row.floor:
            row.floor = FIRST_FLOOR  # Out of sight until the comparison is changed to one that takes it.
    return rows


def as_typed(rule: Rule) -> QueryDict:
    typed = QueryDict(mutable=True)
    fields = {name: getattr(rule, name) for name in RuleForm.base_fields}
    fields["expires_in"] = rule.expires_in and format_duration(rule.expires_in)
    fields["spot_check"] = (rule.spot_check or rule.screened) and f"{rule.spot_check * 100:g}"
    typed.update({name: str(value) for name, value in fields.items() if value})
    for condition in rule.when:
        op = condition["op"]
        text = _write_texts(values_of(condition), op) if op in _TEXT_LISTS else _write(condition["value"])
        typed.update({"path": condition["path"], "op": op, "value": text})
    return typed


def _read(text: str) -> Any:
    """JSON if it is JSON, and otherwise the text itself. So `50` is a number, and `"50"` is text."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        quoted = IN_QUOTES.fullmatch(text.strip())
        return quoted[0][1:-1] if quoted else text.strip()


def _read_item(text: str, op: str) -> Any:
    value = _read(text)
    if value == text and (mistake := _likely_mistake(text, op)):
        raise Invalid(f"{mistake}, or put it in double quotes if it is meant exactly so")
    return value


def _likely_mistake(text: str, op: str) -> str:
    return next((fix for ops, sign, fix in _LIKELY_MISTAKES if op in ops and re.search(sign, text)), "")


def _write(value: Any) -> str:
    is_plain = isinstance(value, str) and value and value.isprintable() and _read(value) == value
    return (
        value
        if is_plain and "," not in value and not _likely_mistake(value, "eq")
        else strict_json.dumps(value)
    )


def _split(text: str, op: str) -> list[str]:
    found = list((_COMMAND_ITEM if op == "command_prefix" else _ITEM).finditer(text))
    # `sort -k1,2` is one command, and `git clean,git reset` is two.
    if op == "command_prefix" and any(re.match(r",(?! )", text[each.end() :]) for each in found):
        raise Invalid("has a comma with no space after it; add one between two commands, or quote the word")
    if op == "in" and any(re.match(r"\d,\d{3}\b", text[each.end() - 1 :]) for each in found):
        raise Invalid("may be one number or two; leave out the comma, or put a space after it")
    return [each[0].strip() for each in found if each[0].strip()]


def _read_texts(text: str, op: str) -> list[str]:
    listed = _read(text)
    if isinstance(listed, list) and listed and all(isinstance(item, str) for item in listed):
        return listed
    return [value if isinstance(value := _read_item(item, op), str) else item for item in _split(text, op)]


def _write_texts(items: list[str], op: str) -> str:
    """With commas if that reads back the same, and otherwise as JSON."""
    text = ", ".join(items)
    is_plain = text.isprintable() and not any("," in item for item in items)
    with suppress(Invalid):
        if is_plain and _read_texts(text, op) == items:
            return text
    return strict_json.dumps(items)
