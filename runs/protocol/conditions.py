"""A rule's conditions on arguments. Each holds, fails, or cannot be judged, which is `None`."""

import operator
import re
from collections.abc import Callable
from itertools import product
from typing import Any, Literal

from runs.protocol import project_files, shell, strict_json, texts
from runs.protocol.errors import Invalid
from runs.protocol.paths import Step, parse_path
from runs.protocol.shell import paths, prefixes
from runs.protocol.shell.access import access_of
from runs.protocol.shell.compound import Piece
from runs.protocol.strict_json import Json

Op = Literal[
    "eq",
    "in",
    "lt",
    "lte",
    "gt",
    "gte",
    "glob",
    "command_prefix",
    "path_under",
    "only_keys",
    "only_reads",
    "only_edits",
    "project_files",
]

ALL_ARGUMENTS = "$"
WORKING_FOLDER = "$CWD"  # In a list of folders, the one that the request gives as `data.cwd`.
MOST_ITEMS, LONGEST_ITEM = 200, 2_000
WORDS = {
    "eq": "is",
    "in": "is one of",
    "lt": "is under",
    "lte": "is at most",
    "gt": "is over",
    "gte": "is at least",
    "glob": "matches",
    "command_prefix": "starts with the words",
    "path_under": "is in the folder",
    "only_keys": "has only the fields",
    "only_reads": "only reads in",
    "only_edits": "only reads or edits in",
    "project_files": "has only project files",
}
ON_ACCESS = ("only_reads", "only_edits")
COMPARISONS = {"lt": operator.lt, "lte": operator.le, "gt": operator.gt, "gte": operator.ge}
UPPER_BOUNDS, LOWER_BOUNDS = ("lt", "lte"), ("gt", "gte")
MISSING = object()

TextTest = Callable[[str, str], bool | None]
# How each operator on text is judged: for an allow rule, and for a deny or ask rule.
ON_TEXT: dict[str, tuple[TextTest, TextTest]] = {
    "glob": (texts.glob_allows, texts.glob_restricts),
    "command_prefix": (prefixes.is_allowed_by, prefixes.is_restricted_by),
    "path_under": (texts.folder_allows, texts.folder_restricts),
}

IN_QUOTES = re.compile(r""""([^"]*)"|'([^']*)'|`([^`]*)`|[“”]([^“”]*)[“”]|[‘’]([^‘’]*)[‘’]""")
_BRACE_LIST = re.compile(r"\{[^{}]*,[^{}]*\}")


def holds(
    condition: Json, arguments: Json, *, restricts: bool = False, cwd: str = "", piece: Piece | None = None
) -> bool | None:
    """`restricts` is for deny and ask rules, which also catch other spellings of what they name.

    With a `piece` of the argument, which is then a compound command, only that piece is judged.
    """
    found = value_at(arguments, condition["path"])
    op, value = condition["op"], condition["value"]
    if op in ON_ACCESS or op == "project_files":
        return _keeps_to_files(condition, found, cwd, None if restricts else piece)
    if piece:
        found = piece.text if restricts or piece.is_plain else MISSING
    if found is MISSING:
        return None
    if op in ("eq", "in"):
        is_among = _is_among(found, values_of(condition))
        return None if restricts and not is_among and _is_respelt(found, values_of(condition)) else is_among
    if op in COMPARISONS:
        return COMPARISONS[op](found, value) if is_number(found) else None
    if op == "only_keys":
        return found.keys() <= set(value) if isinstance(found, dict) else None
    if not isinstance(found, str):
        return None
    results = [ON_TEXT[op][restricts](found, item) for item in values_of(condition)]
    return True if True in results else None if None in results else False


def _keeps_to_files(condition: Json, found: Any, cwd: str, piece: Piece | None) -> bool | None:
    op, value = condition["op"], condition["value"]
    if op == "project_files":
        if not paths.is_work_folder(cwd):
            return None
        if value == "folder" and found is MISSING:  # The tool then uses the working folder.
            return True
        if value != "command":
            return project_files.TESTS[value](found, cwd) if isinstance(found, str) else None
    listed = values_of(condition) if op in ON_ACCESS else [WORKING_FOLDER]
    folders = tuple(filter(None, (cwd if each == WORKING_FOLDER else each for each in listed)))
    parts = access_of(found, folders, cwd) if isinstance(found, str) else ()
    judged = [parts[piece.index]] if piece else parts
    return all(getattr(part, op if op in ON_ACCESS else "is_ordinary") for part in judged) if parts else None


def values_of(condition: Json) -> list[Any]:
    """The items of a list, or else the one value."""
    value = condition["value"]
    return value if isinstance(value, list) and condition["op"] != "eq" else [value]


def steps_of(path: str) -> list[Step]:
    return [] if path == ALL_ARGUMENTS else parse_path(path)


def value_at(arguments: Json, path: str) -> Any:
    node: Any = arguments
    for step in steps_of(path):
        if isinstance(step, int):
            is_there = isinstance(node, list) and step < len(node)
        else:
            is_there = isinstance(node, dict) and step in node
        if not is_there:
            return MISSING
        node = node[step]
    return node


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def check_condition(condition: Json, field: str) -> None:
    path, op, value = condition["path"], condition["op"], condition["value"]
    try:
        parse_path(strict_json.check_name(path, ""))
    except Invalid as error:
        raise Invalid(error.cause, field=f"{field}.path") from None
    strict_json.check_json(value, f"{field}.value")
    if problem := _problem_with(op, value):
        raise Invalid(problem, field=f"{field}.value")


def check_together(when: list[Json]) -> None:
    """Refuse conditions on one argument that exclude each other, as if "or" had been meant."""
    for position, later in enumerate(when):
        for earlier in when[:position]:
            if earlier["path"] == later["path"] and _exclude_each_other(earlier, later):
                cause = "cannot hold together with an earlier condition on the same argument, and all must"
                raise Invalid(
                    f"{cause}; list the values in one, or write two rules", field=f"when[{position}].value"
                )


def _exclude_each_other(first: Json, second: Json) -> bool:
    def fails(condition: Json, value: Any) -> bool:
        return holds(condition | {"path": "x"}, {"x": value}, restricts=True) is False

    for one, other in ((first, second), (second, first)):
        if one["op"] in ("eq", "in"):
            return all(fails(other, value) for value in values_of(one))
        if one["op"] in LOWER_BOUNDS and other["op"] in UPPER_BOUNDS:
            return fails(other, one["value"]) or fails(one, other["value"])
    pairs = list(product(values_of(first), values_of(second)))
    if first["op"] == second["op"] == "path_under":
        return all(fails(first, other) and fails(second, one) for one, other in pairs)
    if first["op"] == second["op"] == "command_prefix":
        return all(prefixes.exclude_each_other(one, other) for one, other in pairs)
    return False


def describe(condition: Json) -> str:
    path, op = condition["path"], condition["op"]
    value = strict_json.dumps(condition["value"])
    if op in ON_TEXT:
        value = " or ".join(map(strict_json.dumps, values_of(condition)))
    elif op == "only_keys":
        value = ", ".join(values_of(condition))
    if op in ON_ACCESS:
        folders = [each for each in values_of(condition) if each != WORKING_FOLDER]
        places = " or ".join(["its working folder", *map(strict_json.dumps, folders)])
        return f"{path} {WORDS[op]} {places}"
    if op == "project_files":
        return f"{path} names only ordinary project files ({condition['value']})"
    if path == ALL_ARGUMENTS and op == "eq":
        return f"the arguments are exactly {value}"
    if path == ALL_ARGUMENTS and op == "only_keys":
        return f"there is no argument but {value}"
    return f"{path} {WORDS[op]} {value}"


def _problem_with(op: str, value: Any) -> str:
    if op in ("in", "only_keys") and not (isinstance(value, list) and value):
        return "must be a list with at least one value"
    if op == "only_keys" and not all(isinstance(name, str) for name in value):
        return "must be a list of names"
    if op in COMPARISONS and not is_number(value):
        return "must be a number"
    if op == "project_files" and value not in project_files.USES:
        return f"must be one of {', '.join(project_files.USES)}"
    if op in ON_ACCESS:
        return _problem_with_folders(value)
    if op not in ON_TEXT:
        return ""
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, str) and item for item in items):
        return "must be text that is not empty, or a list of such texts"
    if len(items) > MOST_ITEMS or max(map(len, items)) > LONGEST_ITEM:
        return f"may list at most {MOST_ITEMS} texts of at most {LONGEST_ITEM:,} characters"
    if isinstance(value, str) and "," in (IN_QUOTES.sub("", value) if op == "command_prefix" else value):
        return "has a comma, but is one text; send several values as a list, or this one as a list of one"
    return next(filter(None, (_problem_with_text(op, item) for item in items)), "")


def _problem_with_folders(value: Any) -> str:
    items = value if isinstance(value, list) else [value]
    folders = [item for item in items if item != WORKING_FOLDER]
    if not all(isinstance(folder, str) and folder.startswith("/") for folder in folders):
        return f"must list absolute folders, such as /srv/app, or {WORKING_FOLDER}; the list may be empty"
    if any(".." in paths.steps(folder) for folder in folders):
        return "has a folder with .. in it; name the folder itself"
    return _problem_with("path_under", folders if isinstance(value, list) else value) if folders else ""


def _problem_with_text(op: str, text: str) -> str:
    shown = strict_json.dumps(text[:80])
    if text != text.strip() or not text.isprintable():
        return f"{shown} starts or ends with a space or has an invisible character, so it would not match"
    if IN_QUOTES.fullmatch(text):
        return f"{shown} is in quotes, which would have to be in the argument too; leave them out"
    if _BRACE_LIST.search(text):
        return f"{shown} has braces, which list nothing here; give each value in full"
    if op == "glob" and shell.is_compound(text):
        return "could never match, since a glob does not judge compound commands; use `eq`"
    if op == "path_under" and texts.path_steps(text) is None:
        return "must be a plain POSIX path, such as /data or src/app"
    if op == "path_under" and "*" in text:
        return f"{shown} has a wildcard, which only a glob takes; name the folder itself"
    if op == "command_prefix":
        prefix = prefixes.read_prefix(text)
        if prefix is None or not prefix.words or prefix.words[0].text.startswith("-"):
            return "must be the start of one simple command, such as `git status`"
        if any(word.has_wildcard and "*" in word.text for word in prefix.words):
            return (
                f"{shown} has a wildcard, which only a glob takes; leave it out, or quote it to mean a star"
            )
    return ""


def _is_among(found: Any, values: list[Any]) -> bool | None:
    if any(strict_json.same(found, value) for value in values):
        return True
    # "50" is not 50, but a tool may well read it so.
    comparable = any(value is None or _type_of(value) is _type_of(found) for value in values)
    return False if comparable else None


def _is_respelt(found: Any, values: list[Any]) -> bool:
    """Whether it is one of the texts but for case and blanks, which a tool may ignore."""
    texts = [value.casefold().split() for value in values if isinstance(value, str)]
    return isinstance(found, str) and found.casefold().split() in texts


def _type_of(value: Any) -> type:
    return float if is_number(value) else type(value)
