"""Sentences that describe what an allow rule does not restrict."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from runs.models import Rule
from runs.protocol import conditions
from runs.protocol.conditions import LOWER_BOUNDS, UPPER_BOUNDS
from runs.protocol.paths import Step, format_path
from runs.protocol.rules import ALLOW
from runs.protocol.shell import prefixes
from runs.protocol.shell.programs import INTERPRETERS, WRAPPERS
from runs.protocol.strict_json import Json

SHOWN = 12

Steps = tuple[Step, ...]


def left_unbounded(rule: Rule, seen: list[Json]) -> list[str]:
    """`seen` holds the arguments of past calls. They and the rule's schema give the argument names."""
    if rule.effect != ALLOW:
        return []
    by_path: dict[Steps, list[Json]] = defaultdict(list)
    for condition in rule.masked_when:
        by_path[(*conditions.steps_of(condition["path"]),)].append(condition)
    declared = (rule.schema or {}).get("properties")
    examples = [*seen, dict.fromkeys(declared)] if isinstance(declared, dict) else seen
    notes = [*_about_names(rule), *_about_value((), dict(by_path), examples)]
    return notes if len(notes) <= SHOWN else [*notes[:SHOWN], f"And {len(notes) - SHOWN:,} more."]


def _about_names(rule: Rule) -> Iterator[str]:
    if rule.tool == "*":
        yield "It allows every tool."
    elif "*" in rule.tool.replace("[*]", ""):
        yield f"It allows every tool that matches {rule.tool}, also those added later."
    if rule.agent == "*" and rule.token in ("", "*") and not rule.session_id:
        yield "It holds for every agent and token."


def _about_value(steps: Steps, by_path: dict[Steps, list[Json]], examples: list[Any]) -> Iterator[str]:
    own, name = by_path.get(steps, []), format_path(steps)
    ops = {condition["op"] for condition in own}
    inner = [path[len(steps)] for path in by_path if len(path) > len(steps) and path[: len(steps)] == steps]
    if ops & {"eq", "in"}:
        return
    if not steps or inner or "only_keys" in ops:
        yield from _about_fields(steps, inner, by_path, examples)
    elif not own:
        yield f"{name} can be anything."
    elif "project_files" in ops:
        yield f"{name} can name any ordinary file of the folder that the agent says it works in."
    elif "only_reads" in ops or "only_edits" in ops:
        also = "" if "only_reads" in ops else ", and change or delete any that is not hidden"
        yield f"{name} can read any file in its folders, even .env{also}."
    elif ops & {*UPPER_BOUNDS, *LOWER_BOUNDS}:
        if ops.isdisjoint(LOWER_BOUNDS):
            yield f"{name} has no lower bound, so a negative number of any size is allowed."
        if ops.isdisjoint(UPPER_BOUNDS):
            yield f"{name} has no upper bound."
    else:
        narrowest = next((each for each in own if each["op"] == "glob"), own[0])
        for value in conditions.values_of(narrowest):
            yield from _about_text(name, narrowest["op"], str(value))


def _about_fields(
    steps: Steps, inner: list[Step], by_path: dict[Steps, list[Json]], examples: list[Any]
) -> Iterator[str]:
    objects = [each for each in examples if isinstance(each, dict)]
    only = [conditions.values_of(each) for each in by_path.get(steps, []) if each["op"] == "only_keys"]
    known = only[0] if only else [key for each in objects for key in each]
    for key in dict.fromkeys([*inner, *known]):
        yield from _about_value((*steps, key), by_path, [each[key] for each in objects if key in each])
    if not only and steps:
        yield f"{format_path(steps)} can hold anything else."
    elif not only:
        yield f"It admits any {'other ' * bool(inner or known)}argument, with any value."


def _about_text(name: str, op: str, value: str) -> Iterator[str]:
    if op == "path_under":
        yield f"{name} can be {value} itself, or anything below it."
    elif op == "glob" and "*" in value.replace("[*]", ""):
        yield f"{name} can have any text in place of * in {value}."
    elif op == "glob" and set(value) & set("?["):
        yield f"{name} can be anything of the form {value}."
    elif op == "command_prefix":
        prefix = prefixes.read_prefix(value)
        program = prefix.program if prefix and len(prefix.words) == 1 else ""
        if program in WRAPPERS:
            yield f"{value} runs other programs, and is allowed only with one that the rule names."
        elif program in INTERPRETERS:
            yield f"{name} can run any script with {value}."
        else:
            yield f"{name} can have any options and operands after {value}, but for those known to run code."
