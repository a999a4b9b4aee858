"""A command's parts as bash would run them, or the reason why they cannot be known.

tree-sitter-bash is made for editors, and parses some text differently from bash without reporting an
error. So its tree is trusted only for node kinds that are listed here. The tree is flattened to tokens,
each word is read again by `read_word`, and nothing but blanks may lie between two tokens.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import tree_sitter
import tree_sitter_bash

from runs.protocol.shell.words import Word, read_word

LONGEST_COMMAND = 20_000
MOST_PIPES = 1_000  # tree-sitter takes time quadratic in a pipeline's length: 2 s for 10,000 commands.
_HEREDOC_STATE = 800  # Its scanner keeps the delimiters of here-documents in a buffer of 1 KB.

_BASH = tree_sitter.Language(tree_sitter_bash.language())
_CONTAINERS = {"program", "list", "pipeline", "redirected_statement", "command", "command_name"}
_CONTAINERS |= {"file_redirect", "heredoc_redirect", "herestring_redirect", "variable_assignments"}
_WORDS = {"word", "number", "string", "raw_string", "concatenation", "variable_assignment"}
_WORDS |= {"simple_expansion", "expansion", "brace_expression", "==", "=~", "$"}
_SEPARATORS = {"&&", "||", "|", "|&", ";", "&"}
_REDIRECTS = {"<", ">", ">>", ">|", "&>", "&>>", "<&", ">&", "<<<", "<<", "<<-"}
_OTHER_TOKENS = {"file_descriptor", "heredoc_start", "heredoc_body", "heredoc_end", "comment"}
_KEYWORDS = {"!", "[[", "]]", "{", "}", "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for"}
_KEYWORDS |= {"function", "if", "in", "select", "then", "until", "while"}

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")
_OPERATOR = re.compile(r"[;&|<>`]|\$[({\[]|^\s*\(")
_ASSIGNMENT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\+?=")
_SUBSCRIPT = re.compile(r"[A-Za-z_][A-Za-z0-9_]*\[")
_DELIMITER = re.compile(r"""<<-?\s*('[^']*|"(?:\\.|[^"])*|(?:\\.|\S)*)""", re.DOTALL)
_QUOTED_DELIMITER = re.compile(r"""(['"])([A-Za-z0-9_.-]+)\1""")


@dataclass(frozen=True)
class Redirect:
    """For `<<` and `<<-`, `target` is the here-document's delimiter. Its body is only text."""

    operator: str
    target: Word
    descriptor: int | None = None


@dataclass(frozen=True)
class Part:
    """One program's run. `separator` follows it: `&&`, `||`, `|`, `|&`, `;`, `&`, a line break or nothing.

    `source` is its assignments and words as they were written, without the redirects.
    """

    words: tuple[Word, ...]
    assignments: tuple[Word, ...] = ()
    redirects: tuple[Redirect, ...] = ()
    separator: str = ""
    source: str = ""


@dataclass(frozen=True)
class Command:
    """With a `problem`, such as "it has a subshell", nothing is known about what would run."""

    parts: tuple[Part, ...] = ()
    problem: str = ""

    @property
    def only_part(self) -> Part | None:
        """The part, if the command is one program in the foreground without redirects."""
        if self.problem or len(self.parts) > 1:
            return None
        part = self.parts[0] if self.parts else Part(())
        return None if part.redirects or part.separator else part


class _UnjudgeableError(Exception):
    pass


@lru_cache(maxsize=64)
def _parse_cached(text: str) -> Command:
    try:
        _check_size_and_characters(text)
        return Command(_assemble(text, _tokens(text)))
    except _UnjudgeableError as error:
        return Command(problem=str(error))


def parse(text: str) -> Command:
    """Cached, so that a command is parsed once however many rules look at it."""
    if len(text) > LONGEST_COMMAND:
        return Command(problem=f"it is longer than {LONGEST_COMMAND:,} characters")
    return _parse_cached(text)


def is_compound(text: str) -> bool:
    """Whether a shell could take any text for more than one command, or redirect it. True if unsure."""
    if "\n" in text or _CONTROL.search(text):
        return True
    return bool(_OPERATOR.search(text)) and parse(text).only_part is None


def _check_size_and_characters(text: str) -> None:
    if _CONTROL.search(text):
        raise _UnjudgeableError("it has a control character")
    if text.count("|") > MOST_PIPES:
        raise _UnjudgeableError(f"it has more than {MOST_PIPES:,} pipe signs")
    if sum(len(delimiter.encode()) + 8 for delimiter in _DELIMITER.findall(text)) > _HEREDOC_STATE:
        raise _UnjudgeableError("it has too many here-documents")


def _tokens(text: str) -> Iterator[tree_sitter.Node]:
    """The tree's words and operators, in the order of the text."""
    # To bash, anything but ASCII is part of a word. The stand-in makes byte offsets count characters.
    root = tree_sitter.Parser(_BASH).parse(_NOT_ASCII.sub("_", text).encode()).root_node
    if root.has_error:
        raise _UnjudgeableError("it has a syntax error")
    waiting = [root]
    while waiting:
        node = waiting.pop()
        kind = node.type
        if kind in _CONTAINERS:
            waiting += reversed(node.children)
        elif kind in _WORDS or kind in _SEPARATORS or kind in _REDIRECTS or kind in _OTHER_TOKENS:
            yield node
        else:
            raise _UnjudgeableError(f"it has shell syntax that is not judged ({kind.replace('_', ' ')})")


def _assemble(text: str, tokens: Iterator[tree_sitter.Node]) -> tuple[Part, ...]:
    builder, position, previous = _Builder(), 0, ""
    for token in tokens:
        kind, start, end = token.type, token.start_byte, token.end_byte
        if kind == "heredoc_body":
            continue
        if kind == "heredoc_end":
            _check_heredoc(text[position:end], text[end : end + 1], builder.take_heredoc())
        else:
            gap = text[position:start]
            builder.add_gap(gap)
            if not gap and (previous in _WORDS or previous == "heredoc_start"):
                _check_adjacent(text[max(start - 2, 0) : start], kind, builder)
            builder.add(kind, text[start:end], text[end : end + 1])
        position, previous = end, kind
    builder.add_gap(text[position:])
    return builder.finish()


def _check_adjacent(before: str, kind: str, builder: "_Builder") -> None:
    """A token touches the word before it. Only an operator may, and digits before `>` are a descriptor."""
    if kind in _SEPARATORS:
        return
    last = builder.words[-1].text if builder.words else ""
    names_descriptor = (last.isdigit() and before[-1].isdigit()) or before.endswith("}")
    if kind not in _REDIRECTS or names_descriptor:
        raise _UnjudgeableError("it is not clear where one of its words ends")


def _check_heredoc(rest: str, following: str, heredoc: Redirect) -> None:
    """bash ends the body at the first line that is the delimiter. tree-sitter may end it elsewhere."""
    first, *lines = rest.split("\n")
    if heredoc.operator == "<<-":
        lines = [line.lstrip("\t") for line in lines]
    ends_here = lines[-1:] == [heredoc.target.text] and heredoc.target.text not in lines[:-1]
    if first.strip(" \t") or following not in ("", "\n") or not ends_here:
        raise _UnjudgeableError("it is not clear where its here-document ends")


@dataclass
class _Builder:
    """Collects tokens into parts."""

    parts: list[Part] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    assignments: list[Word] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)
    sources: list[str] = field(default_factory=list)
    operator: str = ""  # A redirect that waits for its target.
    descriptor: int | None = None
    heredoc: Redirect | None = None  # One whose body is still to come.

    def add_gap(self, gap: str) -> None:
        if gap.strip(" \t\n"):
            raise _UnjudgeableError("it has a backslash next to a line break or a space")
        if "\n" in gap:
            if self.heredoc or self.operator:
                raise _UnjudgeableError("a redirect is cut off by a line break")
            self._end_part("\n")

    def add(self, kind: str, source: str, following: str) -> None:
        if kind == "comment":
            if "\n" in source or following not in ("", "\n"):
                raise _UnjudgeableError("it is not clear where its comment ends")
        elif kind == "heredoc_start":
            if self.heredoc or not (quoted := _QUOTED_DELIMITER.fullmatch(source)):
                raise _UnjudgeableError("it has a here-document that bash would expand, or two on one line")
            self.heredoc = self._end_redirect(Word(quoted[2]))
        elif kind in _WORDS:
            self._add_word(source)
        elif self.operator or (kind in _SEPARATORS and self._is_empty()):
            raise _UnjudgeableError("it has a syntax error")
        elif kind in _SEPARATORS:
            self._end_part(kind)
        elif kind in _REDIRECTS:
            self.operator = kind
        elif re.fullmatch("[0-9]", source) and following in ("<", ">"):
            self.descriptor = int(source)
        else:
            raise _UnjudgeableError("it redirects an unusual file descriptor")

    def take_heredoc(self) -> Redirect:
        heredoc, self.heredoc = self.heredoc, None
        if heredoc is None or self.operator:
            raise _UnjudgeableError("it has a syntax error")
        self._end_part("\n")
        return heredoc

    def finish(self) -> tuple[Part, ...]:
        if self.heredoc or self.operator:
            raise _UnjudgeableError("a redirect is unfinished")
        self._end_part("")
        return tuple(self.parts)

    def _add_word(self, source: str) -> None:
        word = read_word(source)
        if word is None or not source or source.startswith("#") or self.operator in ("<<", "<<-"):
            raise _UnjudgeableError("a word has a substitution, a line break or an unusual expansion")
        if self.operator:
            self._end_redirect(word)
            return
        self.sources.append(source)
        if not self.words and _ASSIGNMENT.match(source):
            self.assignments.append(word)
        elif not self.words and (source in _KEYWORDS or _SUBSCRIPT.match(source)):
            raise _UnjudgeableError("it has shell syntax that is not judged (a keyword or an array)")
        else:
            self.words.append(word)

    def _end_redirect(self, target: Word) -> Redirect:
        # bash expands the target of `>&` twice, and takes what follows a `-` for the next word.
        if self.operator in (">&", "<&") and not re.fullmatch("[0-9]", target.text):
            raise _UnjudgeableError("it redirects an unusual file descriptor")
        self.redirects.append(Redirect(self.operator, target, self.descriptor))
        self.operator, self.descriptor = "", None
        return self.redirects[-1]

    def _is_empty(self) -> bool:
        return not (self.words or self.assignments or self.redirects)

    def _end_part(self, separator: str) -> None:
        if not self._is_empty():
            content = (*self.words,), (*self.assignments,), (*self.redirects,)
            self.parts.append(Part(*content, separator, " ".join(self.sources)))
            self.words, self.assignments, self.redirects, self.sources = [], [], [], []
