"""Whether the parts of a command only read, or only edit, the files of some folders."""

from dataclasses import dataclass
from functools import lru_cache

from runs.protocol.shell import paths
from runs.protocol.shell.known import FileUse, file_use
from runs.protocol.shell.parser import LONGEST_COMMAND, Part, parse
from runs.protocol.shell.programs import changes_shell
from runs.protocol.shell.words import Word


@dataclass(frozen=True)
class Access:
    """`is_ordinary`: the part reads no file that may hold secrets, and changes no agent's settings."""

    only_reads: bool = False
    only_edits: bool = False
    is_ordinary: bool = False


def access_of(text: str, folders: tuple[str, ...], cwd: str) -> tuple[Access, ...]:
    """One for each part, and none if the command cannot be judged. `cwd` is empty if it is not known."""
    return _access_of(text, folders, cwd) if len(text) <= LONGEST_COMMAND else ()


@lru_cache(maxsize=64)
def _access_of(text: str, folders: tuple[str, ...], cwd: str) -> tuple[Access, ...]:
    # The steps of every `cd` so far, since any of them may have failed. None once it may be anywhere.
    entered: list[str] | None = [] if not cwd or paths.is_work_folder(cwd) else None
    found = []
    for part in parse(text).parts:
        use = file_use(part)
        found.append(_access(part, use, folders, entered) if use else Access())
        if use and part.words[0].text == "cd" and entered is not None:
            target = paths.below(use.lists[0], folders)
            entered = None if target is None else [*dict.fromkeys([*entered, *target])]
        elif changes_shell(part.words):
            entered = None
    return tuple(found)


def _access(part: Part, use: FileUse, folders: tuple[str, ...], entered: list[str] | None) -> Access:
    if entered is None:
        # A filter such as `head` is safe anywhere, but `ls` and `git` look at the folder without naming it.
        is_filter = not use.named and part.words[0].text in ("echo", "head", "sort", "tail", "uniq", "wc")
        return Access(is_filter, is_filter, is_filter)
    places = {path: paths.below(path, folders) for path in use.named}
    steps = {path: [*entered, *own] for path, own in places.items() if own is not None}
    # A folder may be another repository, whose settings can name a program for git to run.
    if len(steps) < len(places) or (entered and part.words[0].text == "git"):
        return Access()

    def may_hold_secrets(path: Word) -> bool:
        return paths.may_hold_secrets(steps[path], has_wildcard=path.has_wildcard)

    only_edits = all(path.is_literal and is_editable(steps[path]) for path in use.changes)
    # An agent's shell may stay in the folder for its later commands.
    opened = use.lists if part.words[0].text == "cd" else []
    is_ordinary = (
        not paths.may_hold_secrets([*entered, "_"])
        and not any(map(may_hold_secrets, [*opened, *use.reads, *use.searches, *use.changes]))
        and all(paths.is_source_file(path.text) for path in use.searches)
        and not any(paths.is_agent_setting(steps[path]) for path in use.changes)
    )
    return Access(not use.changes, only_edits, is_ordinary)


def is_editable(steps: list[str]) -> bool:
    """With a file named HEAD, git takes a folder for a repository, and obeys the settings in it."""
    return bool(steps) and not paths.is_hidden(steps) and "head" not in map(str.casefold, steps)
