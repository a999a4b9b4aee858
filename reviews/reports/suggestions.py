"""Allow rules that history supports: people approved enough such calls unchanged, and refused none.

Calls are grouped by their shape: the same arguments with the same values, but for the few kinds of value
that can vary within bounds. A rule is made from one group, so it is never wider than that shape.
"""

import json
import posixpath
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from os.path import commonprefix
from typing import Any

from reviews.actions.rules import MAX_CONDITIONS
from reviews.reports.history import PastCall, past_calls, project_rule_terms
from reviews.reports.unbounded import left_unbounded
from runs.models import Project, Rule, Via
from runs.models.requests import ABOUT_CHANGES, Risk
from runs.protocol import conditions, secrets, strict_json
from runs.protocol.conditions import ALL_ARGUMENTS
from runs.protocol.errors import Invalid
from runs.protocol.rules import ALLOW, Terms, decide, literal_glob, matches
from runs.protocol.shell import prefixes
from runs.protocol.strict_json import Json

MIN_APPROVALS = 10
SHOWN = 5
SPOT_CHECK = 0.1
OUTLIER = 10  # A quantity this many times the usual one was an exception, and does not set the bound.
MAX_ARGUMENTS_LENGTH = 2_000  # Characters. The rule travels to the editor in a link.

# Commands that only show a repository, whatever follows them. Any other must repeat exactly.
_HARMLESS_COMMANDS = ("git log", "git show", "git status")
_QUANTITY = re.compile(
    r"(?:^|_)(?:amount|cents|price|cost|total|quantity|qty|count|limit|size|percent|timeout|seconds|ms|days)$"
)
_CASE_NUMBER = re.compile(r"(?:order|invoice|ticket|case)(?:_id|_number|_no)?")
_EXPLANATION = re.compile(r"reason|justification|explanation")
_COMMAND = re.compile(r"(?:^|_)(?:command|cmd)$")
_PATH = re.compile(r"(?:^|_)(?:path|file|filename|source|src|target|destination|dest|dst)$")
_PLAIN_PATH = re.compile(r"((?:/[\w-][\w.-]*){2,}|\w[\w.-]*(?:/[\w-][\w.-]*)*)/\w[\w.-]*(\.[A-Za-z]\w*)")


class Kind(Enum):
    EXACT = auto()
    FIELDS = auto()
    QUANTITY = auto()
    CASE_NUMBER = auto()
    EXPLANATION = auto()
    COMMAND = auto()
    FILE = auto()


@dataclass(frozen=True)
class Slot:
    """One argument of a shape. `shared` is what all the group's values have in common."""

    path: str
    kind: Kind
    shared: str = ""


@dataclass(frozen=True)
class Suggestion:
    rule: Rule
    support: int
    is_high_risk: bool

    @property
    def unbounded(self) -> list[str]:
        return left_unbounded(self.rule, [])


def suggest(project: Project) -> list[Suggestion]:
    """The best suggestion for each agent and tool, ordered by how many approvals it would save."""
    rules = project_rule_terms(project)
    by_tool: dict[tuple[str, str], list[PastCall]] = defaultdict(list)
    answered = project.requests.filter(via__in=(Via.PERSON, Via.BULK))
    for past in past_calls(answered.exclude(tool_name="").exclude(ABOUT_CHANGES)):
        by_tool[past.call.agent, past.call.tool].append(past)
    found = filter(None, (suggest_for_tool(project, calls, rules) for calls in by_tool.values()))
    return sorted(found, key=lambda each: -each.support)[:SHOWN]


def is_quantity(key: str, value: Any) -> bool:
    """Whether numbers between two approved ones are as safe, which is not so for an account or a port."""
    return conditions.is_number(value) and bool(_QUANTITY.search(_snake_case(key)))


def suggest_for_tool(project: Project, calls: list[PastCall], rules: list[Terms]) -> Suggestion | None:
    groups: dict[tuple[str, frozenset[Slot]], list[PastCall]] = defaultdict(list)
    # Leave out bulk approvals, which judge no single call, and calls that a rule already covers.
    for past in calls:
        is_judged = past.was_approved and past.request.via == Via.PERSON
        is_short = is_judged and len(strict_json.dumps(past.call.arguments)) <= MAX_ARGUMENTS_LENGTH
        if is_short and not decide(rules, past.call).effect:
            groups[past.call.token, frozenset(_slots(past.call.arguments))].append(past)
    refused = [past for past in calls if past.was_refused]
    found = [_from_group(project, group, refused) for group in groups.values() if len(group) >= MIN_APPROVALS]
    return max(filter(None, found), key=lambda each: each.support, default=None)


def _from_group(project: Project, group: list[PastCall], refused: list[PastCall]) -> Suggestion | None:
    call, schema = group[0].call, group[0].request.schema
    if not strict_json.same(secrets.mask(call.arguments, schema), call.arguments):
        return None  # A secret can be neither shown in a rule nor left unbounded.
    slots = list(_slots(call.arguments))
    for path in (slot.path for slot in slots if slot.kind == Kind.QUANTITY):
        terms = Terms(ALLOW, when=_bounds(slots, group))
        group = _without_outliers(path, group, [past for past in refused if matches(terms, past.call)])
        if len(group) < MIN_APPROVALS:
            return None
    when = _bounds(slots, group)
    terms = Terms(ALLOW, when=when)
    if not _is_valid(when) or any(matches(terms, past.call) for past in refused):
        return None
    if not all(matches(terms, past.call) for past in group):
        return None
    names = {name: literal_glob(getattr(call, name)) for name in ("tool", "agent", "token")}
    rule = Rule(project=project, effect=ALLOW, when=when, spot_check=SPOT_CHECK, **names)
    return Suggestion(rule, len(group), any(past.request.risk >= Risk.HIGH for past in group))


def _without_outliers(path: str, group: list[PastCall], refused: list[PastCall]) -> list[PastCall]:
    """The calls whose quantity is near the median, with no refused quantity between."""
    middle, refused_values = statistics.median_low(_values(path, group)), _values(path, refused)
    return [
        past
        for past, value in zip(group, _values(path, group), strict=True)
        if abs(value) <= OUTLIER * max(abs(middle), 1)
        and (
            value == middle
            or not any(min(value, middle) <= each <= max(value, middle) for each in refused_values)
        )
    ]


def _slots(fields: Json, path: str = ALL_ARGUMENTS) -> Iterator[Slot]:
    if not fields or not all(key.isidentifier() for key in fields):
        yield _exactly(path, fields)
        return
    for key, value in fields.items():
        inner = key if path == ALL_ARGUMENTS else f"{path}.{key}"
        if isinstance(value, dict):
            yield from _slots(value, inner)
        else:
            yield _slot(inner, key, value, fields)
    yield Slot(path, Kind.FIELDS)


def _slot(path: str, key: str, value: Any, fields: Json) -> Slot:
    name = _snake_case(key)
    if is_quantity(key, value):
        return Slot(path, Kind.QUANTITY)
    if not isinstance(value, str):
        return _exactly(path, value)
    # A case number or an explanation may vary only if other arguments decide what the call does.
    if _CASE_NUMBER.fullmatch(name) and "amount" in fields and is_quantity("amount", fields["amount"]):
        return Slot(path, Kind.CASE_NUMBER, re.sub("[0-9]", "[0-9]", literal_glob(value)))
    if _EXPLANATION.fullmatch(name) and len(fields) > 1:
        return Slot(path, Kind.EXPLANATION)
    if _COMMAND.search(name):
        prefix = next((each for each in _HARMLESS_COMMANDS if prefixes.is_allowed_by(value, each)), None)
        return Slot(path, Kind.COMMAND, prefix) if prefix else _exactly(path, value)
    if _PATH.search(name) and (file := _PLAIN_PATH.fullmatch(value)):
        return Slot(path, Kind.FILE, f"{file[1]}/*{file[2]}")
    return _exactly(path, value)


def _exactly(path: str, value: Any) -> Slot:
    return Slot(path, Kind.EXACT, json.dumps(value, sort_keys=True))


def _bounds(slots: list[Slot], group: list[PastCall]) -> list[Json]:
    return [
        {"path": slot.path, "op": op, "value": value}
        for slot in slots
        for op, value in _bounds_of(slot, _values(slot.path, group)).items()
    ]


def _bounds_of(slot: Slot, values: list[Any]) -> Json:
    if slot.kind == Kind.FIELDS:
        return {"only_keys": [*values[0]]}
    if all(strict_json.same(value, values[0]) for value in values):
        return {"eq": values[0]}
    if slot.kind == Kind.QUANTITY:
        return {"gte": min(values), "lte": max(values)}
    if slot.kind == Kind.CASE_NUMBER:
        return {"glob": slot.shared}
    if slot.kind == Kind.COMMAND:
        return {"command_prefix": slot.shared}
    if slot.kind == Kind.FILE:
        folder, extension = posixpath.dirname(slot.shared), posixpath.splitext(slot.shared)[1]
        names = [posixpath.basename(value).removesuffix(extension) for value in values]
        start = commonprefix(names)  # noqa: RUF071 (characters are meant)
        return {"path_under": folder, "glob": f"{folder}/{start.rstrip('0123456789') or '[!.]'}*{extension}"}
    return {}


def _is_valid(when: list[Json]) -> bool:
    try:
        for condition in when:
            conditions.check_condition(condition, "when")
    except Invalid:
        return False
    return len(when) <= MAX_CONDITIONS


def _values(path: str, calls: list[PastCall]) -> list[Any]:
    return [conditions.value_at(past.call.arguments, path) for past in calls]


def _snake_case(key: str) -> str:
    return re.sub("(?<=[a-z])(?=[A-Z])", "_", key).lower()
