"""One word of a command: its text without quotes, and what bash would still expand in it."""

import re
from dataclasses import dataclass

_VARIABLE = r"\$(?:[A-Za-z_][A-Za-z0-9_]*|\{[A-Za-z_][A-Za-z0-9_]*\}|[0-9?#@*!$-])"
_PIECE = re.compile(
    rf"""(?P<plain>[^ \t\n'"\\$`;&|<>()]+|\$\Z)
    | \\(?P<escaped>[^\n])
    | '(?P<single>[^']*)'
    | "(?P<double>(?:\\[^\n]|{_VARIABLE}|\$(?![({{\[])|[^"\\$`])*+)"
    | (?P<variable>{_VARIABLE})""",
    re.VERBOSE,
)
_ONLY_TEXT = re.compile(r"[\w./:=,+@%-]+")  # Most words, which need no closer reading.
_DOUBLE_QUOTED_ESCAPE = re.compile(r"""\\([$`"\\])""")
_BRACES = re.compile(r"\{[^{]*?(?:,|\.\.)|\{[^{]*\{")
_WILDCARD = re.compile(r"[*?\[]")
_HOME = re.compile(r"(?:^|[=:])~")
_QUOTING = re.compile(r"""['"\\]""")


@dataclass(frozen=True)
class Word:
    text: str
    expands: bool = False  # It holds a variable or braces, so it may become any words.
    has_wildcard: bool = False  # It may become the names of files.
    has_home: bool = False  # It holds a `~` that becomes a home folder.

    @property
    def is_literal(self) -> bool:
        """Whether the program receives exactly `text`."""
        return not (self.expands or self.has_wildcard or self.has_home)

    @property
    def may_become_option(self) -> bool:
        """A file can be named `--force`, so a word that starts with a wildcard may."""
        return self.expands or (self.has_wildcard and self.text[0] in "*?[-")


def read_word(source: str) -> Word | None:
    """None unless `source` is exactly one word that is made of text, quotes and plain variables."""
    if _ONLY_TEXT.fullmatch(source):
        return Word(source)
    text, unquoted, has_variable, position = [], [], False, 0
    while position < len(source):
        if not (piece := _PIECE.match(source, position)):
            return None
        kind, position = str(piece.lastgroup), piece.end()
        content = piece[kind]
        if kind == "double":
            has_variable |= bool(re.search(_VARIABLE, _DOUBLE_QUOTED_ESCAPE.sub("_", content)))
            content = _DOUBLE_QUOTED_ESCAPE.sub(r"\1", content)
        has_variable |= kind == "variable"
        text.append(content)
        unquoted.append(content if kind == "plain" else "_")
    active = "".join(unquoted)
    return Word(
        "".join(text),
        expands=has_variable or bool(_BRACES.search(active)),
        has_wildcard=bool(_WILDCARD.search(active)),
        has_home=bool(_HOME.search(active)),
    )


def rough_words(text: str) -> tuple[Word, ...]:
    """Split text that cannot be parsed as a command. Any word that might expand is assumed to."""
    return tuple(
        Word(_QUOTING.sub("", word), bool(set(word) & set("${`")), bool(_WILDCARD.search(word)), "~" in word)
        for word in text.split()
    )
