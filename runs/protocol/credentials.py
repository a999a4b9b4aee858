"""Finds credentials by their shape, in text that no schema describes.

Scanners such as gitleaks and detect-secrets report that a file holds a key. Masking needs more: all of the
key, also when it is cut short or follows an escaped newline, in time linear in the text. So the prefixes
that vendors publish are listed here. Every repeat is possessive or bounded.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import regex
from ahocorasick_rs import BytesAhoCorasick, Implementation

Span = tuple[int, int]

SHORTEST = 8
_UNFINISHED_CHARACTERS = 300
# "task-…" holds no key. `\n`, `\u0022` and `%3D` end in a letter or digit, and yet separate words.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrtbf]|\\u[0-9a-fA-F]{4}|%[0-9a-fA-F]{2}|\[[0-9;]{0,12}m))"
_TOKEN = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"
_ARMOUR = r"[A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?"


@dataclass(frozen=True)
class Shape:
    """A credential is `prefix` and then `rest`. If `rest` has a group, only that part is secret."""

    prefix: str
    rest: str
    starts_word: bool = True

    @cached_property
    def pattern(self) -> "regex.Pattern[str]":
        prefix = regex.escape(self.prefix)
        # The prefix comes first, so that the engine can search for it as plain text.
        before = f"(?<={_WORD_START}{prefix})" if self.starts_word else ""
        return regex.compile(prefix + before + self.rest)


SHAPES = (
    # PEM, OpenSSH and PGP private keys with any headers, up to their last line or the end of the text.
    Shape("-----BEGIN ", rf"{_ARMOUR}-----(?:[^-]++|-(?!----END ))*+(?:-----END {_ARMOUR}-----)?", False),
    Shape("PuTTY-User-Key-File-", r"\d: (?:[^P]++|P(?!rivate-MAC))*+(?:Private-MAC: \w++)?"),
    Shape("AGE-SECRET-KEY-1", "[A-Z0-9]{20,}+"),
    Shape("sayso_", f"{_TOKEN}{{32,}}+"),
    # OpenAI, Anthropic and the many that copy them. A name such as "sk-learn-is-a-library" is no key.
    Shape("sk-", f"(?:{_TOKEN}{{32,}}+|(?=[a-z_-]{{0,31}}+[A-Z0-9]){_TOKEN}{{16,}}+)"),
    Shape("xai-", f"{_ALNUM}{{40,}}+"),
    Shape("gsk_", f"{_ALNUM}{{40,}}+"),
    Shape("pplx-", f"{_ALNUM}{{40,}}+"),
    Shape("hf_", f"{_ALNUM}{{30,}}+"),
    Shape("r8_", f"{_ALNUM}{{30,}}+"),
    Shape("lsv2_", r"(?:pt|sk)_\w{32,}+"),
    *(Shape(f"gh{kind}_", r"\w{30,}+") for kind in "pousr"),
    Shape("github_pat_", r"\w{40,}+"),
    *(Shape(f"gl{kind}-", f"{_TOKEN}{{20,}}+") for kind in ("pat", "ptt", "rt", "dt")),
    *(Shape(prefix, f"[A-Z0-9]{{16}}(?!{_ALNUM})") for prefix in ("AKIA", "ASIA", "ABIA", "ACCA")),
    *(
        Shape(name, r"""[\\"' ]{0,4}[=:][\\"' ]{0,4}([A-Za-z0-9/+]{40,}+)""", False)
        for name in ("secret_access_key", "SECRET_ACCESS_KEY", "SecretAccessKey")
    ),
    Shape("AIza", f"{_TOKEN}{{35,}}+"),
    Shape("ya29.", f"{_TOKEN}{{30,}}+"),
    Shape("GOCSPX-", f"{_TOKEN}{{24,}}+"),
    Shape("AccountKey=", "([A-Za-z0-9/+]{40,}+={0,2})"),
    Shape("xox", rf"(?:e\.xox)?[abeoprs]-{_TOKEN}{{20,}}+"),
    Shape("xapp-", f"{_TOKEN}{{20,}}+"),
    Shape("hooks.slack.com/", "(?:services|workflows|triggers)/([A-Za-z0-9/]{20,}+)"),
    Shape("/api/webhooks/", rf"\d{{10,25}}/({_TOKEN}{{30,}}+)", False),
    *(Shape(prefix, f"(?:live|test)_{_ALNUM}{{16,}}+") for prefix in ("sk_", "rk_")),
    Shape("whsec_", "[A-Za-z0-9/+]{24,}+={0,2}"),
    Shape("shp", "(?:at|ca|pa|ss)_[a-fA-F0-9]{32,}+"),
    Shape("SG.", rf"{_TOKEN}{{22}}\.{_TOKEN}{{43,}}+"),
    Shape("npm_", f"{_ALNUM}{{36,}}+"),
    Shape("pypi-AgE", f"{_TOKEN}{{50,}}+"),
    Shape("dckr_pat_", f"{_TOKEN}{{24,}}+"),
    Shape("dop_v1_", "[a-f0-9]{64,}+"),
    Shape("hvs.", f"{_TOKEN}{{24,}}+"),
    # JSON Web Tokens. (*SKIP) keeps a failed match from being tried again further along the same word.
    Shape("eyJ", rf"{_TOKEN}{{10,}}+(*SKIP)\.eyJ{_TOKEN}{{10,}}+\.{_TOKEN}*+"),
    Shape("Bearer ", "((?=[A-Za-z_.-]{0,40}+[0-9])[A-Za-z0-9_.~+/-]{16,}+={0,2})"),
    Shape("Authorization: Basic ", "([A-Za-z0-9+/]{8,}+={0,2})"),
    Shape("://", r"""[^\s/@:"'\\]{0,100}+:([^\s/@"'\\]{1,200}+)@""", False),  # A URL's password.
)
# One pass finds every prefix, in an eighth of the time that a search for each takes.
_PREFIXES = BytesAhoCorasick([shape.prefix.encode() for shape in SHAPES], implementation=Implementation.DFA)


def credential_spans(text: str) -> Iterator[Span]:
    if len(text) < SHORTEST:
        return
    for shape in _shapes_begun_in(text):
        for found in shape.pattern.finditer(text):
            yield found.span(shape.pattern.groups)


def _shapes_begun_in(text: str) -> list[Shape]:
    prefixes = _PREFIXES.find_matches_as_indexes(text.encode(errors="replace"), overlapping=True)
    return [SHAPES[index] for index in sorted({index for index, _, _ in prefixes})]


def start_of_unfinished_credential(text: str) -> int:
    """Where the end of `text` could still grow into a credential, or else its length."""
    offset = max(0, len(text) - _UNFINISHED_CHARACTERS)
    starts = [len(text)]
    for shape in _shapes_begun_in(text[offset:]):
        at = text.find(shape.prefix, offset)
        while at >= 0:
            found = shape.pattern.match(text, at, partial=True)
            # Any address could grow a password, so one is held back only after its colon.
            if found and found.partial and (shape.prefix != "://" or ":" in found[0][1:]):
                starts.append(at + len(shape.prefix))
                break
            at = text.find(shape.prefix, at + 1)
    return min(starts)
