"""Matching a tool call against the stored rules."""

from copy import copy
from fnmatch import fnmatchcase

from runs.models import Invocation, Rule
from runs.models.rule_cache import rules_in_force
from runs.protocol.conditions import ON_ACCESS, value_at
from runs.protocol.rules import Call, Verdict, decide, working_folder
from runs.protocol.shell.compound import pieces_of
from runs.protocol.shell.effects import effects_of_call
from runs.protocol.shell.prefixes import read_command
from runs.protocol.strict_json import Json

_LONG_TEXT = 500  # A shorter command is parsed faster than the rules are loaded.


def lineage(run: Invocation) -> list[Invocation]:
    """The run, then each run above it. The last is the one that somebody started."""
    runs = [run]
    while parent := runs[-1].parent:
        runs.append(parent)
    return runs


def parse_ahead(project_id: int, tool: str, arguments: Json | None) -> None:
    """Parse a call's long commands into the cache that `judge` reads. Call it before locking the run.

    Parsing is most of the work on a long command, and unlike the rules its result cannot change.
    """
    if not any(isinstance(value, str) and len(value) > _LONG_TEXT for value in (arguments or {}).values()):
        return
    effects_of_call(tool, arguments, "")
    rules = rules_in_force(project_id, sessions=())
    applying = (each for rule in rules if fnmatchcase(tool, rule.tool) for each in rule.when)
    for path in {each["path"] for each in applying if each["op"] in ("command_prefix", "glob", *ON_ACCESS)}:
        if isinstance(text := value_at(arguments or {}, path), str):
            for command in (text, *(piece.text for piece in pieces_of(text))):
                read_command(command)


def judge(
    run: Invocation, tool: str, arguments: Json | None, data: Json | None = None, *, is_safe: bool = False
) -> tuple[Verdict, Rule | None]:
    """What the rules say about a call, and the rule to name for it. `data` is its request's.

    Screened rules count only with `is_safe`, which is the screening model's verdict.

    Callers hold the run's lock, so that the rules which decide are those in force when the call is stored.
    """
    runs = lineage(run)
    rules = rules_in_force(run.project_id, {each.session_id for each in runs})
    delegators = tuple(each.agent for each in runs[1:])
    call = Call(tool, arguments or {}, run.agent, delegators, run.token_name, working_folder(data), is_safe)
    verdict = decide((rule.terms for rule in rules), call)
    return verdict, next((copy(rule) for rule in rules if verdict.rule and rule.pk == verdict.rule.id), None)
