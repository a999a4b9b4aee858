"""The parts of a compound command, as the texts that a rule's words are compared with."""

import shlex
from dataclasses import dataclass
from functools import lru_cache

from runs.protocol.shell.known import file_use, is_to_file
from runs.protocol.shell.parser import LONGEST_COMMAND, Part, is_compound, parse
from runs.protocol.shell.programs import changes_shell, is_interactive

MOST_PARTS = 24  # Each rule looks at each part while the run is locked.


@dataclass(frozen=True)
class Piece:
    """`text` is a part without its redirects.

    `is_plain` says that the text is all that the part does, so that an allow rule may go by it. `widest` adds
    the files that it may reach in other ways, for deny and ask rules. It is None if it may do anything.
    """

    index: int
    text: str
    is_plain: bool
    widest: str | None


def pieces_of(text: object) -> tuple[Piece, ...]:
    """Empty for anything but a compound command that can be judged."""
    return _pieces_of(text) if isinstance(text, str) and len(text) <= LONGEST_COMMAND else ()


@lru_cache(maxsize=64)
def _pieces_of(text: str) -> tuple[Piece, ...]:
    parts = parse(text).parts if is_compound(text) else ()
    if len(parts) > MOST_PARTS:
        return ()
    pieces, is_piped, has_moved = [], False, False
    for index, part in enumerate(parts):
        pieces.append(_piece(index, part, is_piped, has_moved))
        is_piped = part.separator in ("|", "|&")
        has_moved |= _is_cd(part)
    return tuple(pieces)


def _piece(index: int, part: Part, is_piped: bool, has_moved: bool) -> Piece:
    files = [each.target for each in part.redirects if is_to_file(each)]
    is_given_text = any(each.operator in ("<", "<<", "<<-", "<<<") for each in part.redirects)
    is_plain = bool(part.words) and not (files or is_given_text or (is_piped and is_interactive(part.words)))
    may_run_input = (is_piped or is_given_text) and file_use(part) is None
    is_unbounded = may_run_input or (changes_shell(part.words) and not _is_cd(part))
    if is_unbounded or not all(file.is_literal for file in files):
        return Piece(index, part.source, is_plain, None)
    words = [part.source, *(shlex.quote(file.text) for file in files)]
    if has_moved:  # After `cd /srv`, a `.` is /srv. A wildcard stands for any such path.
        words.append("./*")
    return Piece(index, part.source, is_plain, " ".join(words))


def _is_cd(part: Part) -> bool:
    return bool(part.words) and part.words[0].text == "cd"
