"""Matching a command against a rule's prefix.

An allow rule matches only when it is certain. A deny or ask rule also matches other spellings. Each result is
True, False, or None if the command cannot be judged.
"""

import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import takewhile

from runs.protocol.shell.options import Arguments, is_option
from runs.protocol.shell.parser import LONGEST_COMMAND, is_compound, parse
from runs.protocol.shell.programs import WITH_SUBCOMMANDS, program_name, runs_other_code, wrapper_of
from runs.protocol.shell.words import Word, rough_words

_INNER_SEPARATOR = re.compile(r"[;&|()<>=!]")


class SimpleCommand:
    """One program's words, with cached results of the checks that rules make."""

    def __init__(self, words: Sequence[Word], assignments: Sequence[Word] = ()) -> None:
        self.words, self.assignments = words, assignments
        self.texts = [word.text for word in (*assignments, *words)]
        self.program = program_name(words[0]) if words else ""
        self._runs_code: dict[int, bool] = {}

    @cached_property
    def arguments(self) -> Arguments:
        return Arguments(self.words[1:])

    @cached_property
    def subcommand(self) -> str:
        first = self.words[1].text if self.program in WITH_SUBCOMMANDS and len(self.words) > 1 else ""
        return first if re.fullmatch("[a-z][a-z0-9-]*", first) else ""

    def runs_other_code(self, named: int) -> bool:
        """Whether the words after the first `named`, assignments included, may choose code to run."""
        named -= len(self.assignments)
        if named not in self._runs_code:
            self._runs_code[named] = bool(self.words) and (named < 1 or runs_other_code(self.words, named))
        return self._runs_code[named]

    @cached_property
    def inner(self) -> Arguments | None:
        """The words of whatever else it runs, as in `sudo …`, `sh -c '…'` or `find -exec …`."""
        if not (self.assignments or wrapper_of(self.words) or self.runs_other_code(1)):
            return None
        given = [*self.assignments, *self.words[1:]]
        words = [*rough_words(_INNER_SEPARATOR.sub(" ", " ".join(word.text for word in given)))]
        if self.program in ("xargs", "parallel"):  # They add words from their input.
            words.append(Word("", expands=True))
        return Arguments(words)

    @cached_property
    def inner_programs(self) -> set[str] | None:
        """The programs that `inner` may name. None if it may name any."""
        words = [word for word in self.inner.words if word.text] if self.inner else []
        if wrapper_of(self.words) and any(word.expands or word.has_wildcard for word in words):
            return None
        attached = [Word(word.text[2:]) for word in words if is_option(word.text)]  # As in `env -Srm`.
        return {program_name(word) for word in {*words, *attached}}


def _read(text: str) -> SimpleCommand | None:
    part = None if is_compound(text) else parse(text).only_part
    return SimpleCommand(part.words, part.assignments) if part else None


_read_command = lru_cache(maxsize=64)(_read)
# A cache of its own, so that a project's many prefixes and its long commands do not evict each other.
read_prefix = lru_cache(maxsize=4096)(_read)


def read_command(text: str) -> SimpleCommand | None:
    """None for anything but a single command without redirects."""
    return _read_command(text) if len(text) <= LONGEST_COMMAND else None


def is_allowed_by(text: str, prefix: str) -> bool | None:
    """Whether it starts with exactly those words, and adds none that run other code."""
    command, wanted = read_command(text), read_prefix(prefix)
    if command is None or wanted is None or not wanted.words:
        return None
    count = len(wanted.texts)
    if command.assignments == wanted.assignments and command.words[: len(wanted.words)] == wanted.words:
        return None if command.runs_other_code(count) else True
    return None if may_be(command, wanted) else False


def is_restricted_by(text: str, prefix: str) -> bool | None:
    """Whether it is that command, with its options in any order or spelling."""
    command, wanted = read_command(text), read_prefix(prefix)
    if command is None or wanted is None or not wanted.words:
        return None
    if command.texts[: len(wanted.texts)] == wanted.texts or _is_reordered(command, wanted):
        return True
    return None if may_be(command, wanted) else False


def exclude_each_other(first: str, second: str) -> bool:
    """One command can have the options of two prefixes, but not two programs or two subcommands."""
    one, other = read_prefix(first), read_prefix(second)
    if one is None or other is None:
        return False
    return one.program != other.program or len({one.subcommand, other.subcommand} - {""}) > 1


def _is_reordered(command: SimpleCommand, wanted: SimpleCommand) -> bool:
    leading = [*takewhile(lambda text: not is_option(text), wanted.texts)]
    if wanted.assignments or command.texts[: len(leading)] != leading:
        return False
    given, sought, program = command.arguments, wanted.arguments, _with_subcommand(wanted)
    return given.operands[: len(sought.operands)] == sought.operands and all(
        given.has_option(name, program) for name in sought.options
    )


def may_be(command: SimpleCommand, wanted: SimpleCommand) -> bool:
    """Whether the command could be the wanted one in another form. A wildcard in `wanted` is a glob."""
    if not command.words:
        return False
    if command.words[0].expands or command.words[0].has_wildcard:
        return True
    if command.program == wanted.program:
        leading = command.arguments.leading_operands if wanted.subcommand else []
        may_lead = any(word.text == wanted.subcommand or not word.is_literal for word in leading)
        if (may_lead or not wanted.subcommand) and _may_have_all(command.arguments, wanted):
            return True
    if command.inner is None:
        return False
    if command.inner_programs is None:
        return True
    is_named = wanted.program in command.inner_programs or wanted.program == command.program
    return is_named and _may_have_all(command.inner, wanted)


def _may_have_all(given: Arguments, wanted: SimpleCommand) -> bool:
    program = _with_subcommand(wanted)
    for word in wanted.words[1:]:
        text = word.text
        if is_option(text):
            name = re.split(r"[*?\[]", text)[0] if word.has_wildcard else text
            found = not is_option(name) or given.may_have_option(name, program)
        elif word.has_wildcard:
            found = text == "*" or given.may_match(text)
        else:
            found = text == "--" or word.expands or given.may_have_operand(text)
        if not found:
            return False
    return True


def _with_subcommand(command: SimpleCommand) -> str:
    return f"{command.program} {command.subcommand}".strip()
