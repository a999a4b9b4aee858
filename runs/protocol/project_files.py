"""Whether an argument names only a project's ordinary files: no secrets, and none of an agent's settings."""

import re
from collections.abc import Callable

from runs.protocol.shell import Word, paths
from runs.protocol.shell.access import is_editable

_PATCH_MARK = re.compile(r"\*\*\* (?:Begin Patch|End Patch|End of File)")
_PATCH_FILE = re.compile(r"\*\*\* (?:Add File|Update File|Delete File|Move to): (.+)")
# Tools split a pattern at spaces and commas, and expand braces and parentheses, so only these forms are safe.
_PLAIN_PATTERN = re.compile(r"[\w*?/.@+-]*(?:\{[\w,]+\}[\w*?/.+-]*)?")


def _may_read(text: str, cwd: str) -> bool:
    steps = paths.below(Word(text), [cwd])
    has_wildcard = bool(re.search(r"[*?]", text))
    return steps is not None and not paths.may_hold_secrets(steps, has_wildcard=has_wildcard)


def _may_edit(text: str, cwd: str) -> bool:
    steps = paths.below(Word(text), [cwd]) or []
    return _may_read(text, cwd) and is_editable(steps) and not paths.is_agent_setting(steps)


def _may_list(text: str, cwd: str) -> bool:
    return bool(_PLAIN_PATTERN.fullmatch(text)) and paths.below(paths.as_pattern(text), [cwd]) is not None


def _may_search(text: str, cwd: str) -> bool:
    if paths.as_pattern(text).has_wildcard:
        return _may_list(text, cwd) and _may_read(text, cwd) and paths.is_source(text.rpartition("/")[2])
    is_list = re.search(r"[\s,]", text.removeprefix(f"{cwd}/"))
    return _may_read(text, cwd) and paths.is_source_file(text) and not is_list


def _may_patch(text: str, cwd: str) -> bool:
    # Codex finds a header even if it is indented.
    lines = [line.strip() for line in text.strip().split("\n")]
    headers = [line for line in lines if line.startswith("***") and not _PATCH_MARK.fullmatch(line)]
    files = [_PATCH_FILE.fullmatch(line) for line in headers]
    is_patch = lines[0] == "*** Begin Patch" and lines[-1] == "*** End Patch" and bool(files)
    return is_patch and all(file and _may_edit(file[1], cwd) for file in files)


# What the argument is to its tool, and the test of its text. A `command` is judged by `shell.access`.
TESTS: dict[str, Callable[[str, str], bool]] = {
    "folder": lambda text, cwd: not text or _may_read(text, cwd),
    "list": _may_list,
    "read": _may_read,
    "search": _may_search,
    "edit": _may_edit,
    "patch": _may_patch,
}
USES = (*TESTS, "command")
