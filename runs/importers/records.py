"""Finds the records in a file, one at a time: JSON Lines, an array, or pretty-printed objects."""

import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

from runs.protocol.errors import Invalid
from runs.protocol.limits import JSON_DEPTH
from runs.protocol.parts import ARGUMENT_KEYS, is_response_item
from runs.protocol.strict_json import Json, check_json
from runs.protocol.values import wrong

CHUNK = 256 * 1024  # Most records fit, and so are parsed once.
RECORD_CHARACTERS = 128 * 2**20
LFS_POINTER = "version https://git-lfs"
CUT_SHORT = "not valid JSON: the file ends in the middle of this record"

_CUT_TOKEN = re.compile(r"[\w.+\\-]{0,11}\s{0,4}")  # The start of a word, a number or an escape.
_SPACE = re.compile(r"\s*")
_GAP = re.compile(r"[\s,\ufeff]*")  # Files that were joined end to end keep their byte-order marks.
_UNDECODED = re.compile("[\udc80-\udcff]")
_CONVERSATION_KEYS = ("messages", "conversations", "conversation", "traj", "history", "steps")
_decoder = json.JSONDecoder()


@dataclass(frozen=True)
class Record:
    """A parsed value, or the reason that it could not be read."""

    line: int
    value: Any = None
    problem: str = ""


class Unreadable(Exception):
    pass


def read_records(raw: IO[bytes]) -> Iterator[Record]:
    """Yield the file's records. A broken one has a `problem`, and reading continues at the next."""
    scanner = None
    try:
        scanner = Scanner(_as_text(raw))
        yield from _records(scanner)
    except (OSError, EOFError, zlib.error, UnicodeError) as error:
        yield Record(scanner.line if scanner else 1, problem=f"cannot be read from here on: {error}")


def _as_text(raw: Any) -> IO[str]:
    stream: Any = io.BufferedReader(raw)
    if stream.peek(2)[:2] == b"\x1f\x8b":
        stream = io.BufferedReader(gzip.GzipFile(fileobj=stream))  # type: ignore[type-var]
    return io.TextIOWrapper(stream, json.detect_encoding(stream.peek(4)[:4]), "surrogateescape")


class Scanner:
    """A sliding window over the text. It holds little more than one record, however long the file is."""

    def __init__(self, stream: IO[str]) -> None:
        self.stream, self.text, self.at = stream, "", 0
        self.line, self.column = 1, 0
        self._last_peek: tuple[int, tuple[Any, int]] | None = None  # The first record is read twice.

    def fill(self) -> bool:
        # Doubling keeps the repeated attempts on a long record linear in its length.
        more = self.stream.read(max(CHUNK, len(self.text) - self.at))
        self.text, self.at = self.text[self.at :] + more, 0
        self._last_peek = None
        return bool(more)

    def move_to(self, position: int) -> None:
        breaks = self.text.count("\n", self.at, position)
        line_start = self.text.rfind("\n", self.at, position) + 1 if breaks else self.at - self.column
        self.line, self.column, self.at = self.line + breaks, position - line_start, position

    def skip(self, pattern: re.Pattern[str] = _GAP) -> str:
        """Move past `pattern`, and return the next character, or nothing at the end."""
        while True:
            self.move_to(pattern.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self.fill():
                return self.text[self.at : self.at + 1]

    def peek(self, offset: int = 0) -> tuple[Any, int]:
        """The value that starts `offset` characters on, and where it ends."""
        while True:
            try:
                start = _SPACE.match(self.text, self.at + offset).end()  # type: ignore[union-attr]
                if self._last_peek is None or self._last_peek[0] != start:
                    self._last_peek = start, _decoder.raw_decode(self.text, start)
                return self._last_peek[1]
            except json.JSONDecodeError as error:
                # The window may end inside a string, a number, an escape or a word such as `false`.
                may_continue = error.msg.startswith("Unterminated") or error.pos > len(self.text) - 16
                cause = self._describe(error)
                if may_continue and len(self.text) - self.at > RECORD_CHARACTERS:
                    raise Unreadable(f"the record passes {RECORD_CHARACTERS // 2**20} MiB") from None
                if not (may_continue and self.fill()):
                    raise Unreadable(cause) from None
            except RecursionError:
                raise Unreadable("the record nests too deeply") from None
            except ValueError:
                raise Unreadable("a number has thousands of digits") from None

    def _describe(self, error: json.JSONDecodeError) -> str:
        is_cut = error.pos > self.at and _CUT_TOKEN.fullmatch(self.text, error.pos)
        if is_cut or error.pos == len(self.text) or error.msg.startswith("Unterminated"):
            return CUT_SHORT
        breaks = self.text.count("\n", self.at, error.pos)
        column = error.colno if breaks else self.column + error.pos - self.at + 1
        cause = error.msg.removesuffix(" at")
        return f"not valid JSON: {cause} at line {self.line + breaks}, column {column}"

    def skip_line(self) -> None:
        while (end := self.text.find("\n", self.at)) < 0:
            self.move_to(len(self.text))
            if not self.fill():
                return
        self.move_to(end + 1)

    def take(self) -> Record:
        line, column = self.line, self.column
        try:
            value, end = self.peek()
        except Unreadable as error:
            self._skip_broken(column)
            return Record(line, problem=str(error))
        undecoded = not self.text.isascii() and _UNDECODED.search(self.text, self.at, end)
        self.move_to(end)
        if undecoded:
            byte = ord(undecoded[0]) - 0xDC00
            return Record(line, problem=f"the byte 0x{byte:02X} is not UTF-8; save the file as UTF-8")
        if not isinstance(value, dict | list) and column == 0:
            self.skip_line()  # Prose may start with a number, and is still one bad line.
        return Record(line, value)

    def _skip_broken(self, column: int) -> None:
        """Go to the next line or, in pretty-printed text, to the next record at the same indentation."""
        is_pretty = re.compile(r"[\[{ \t]*\n\s*[\"{]").match(self.text, self.at)
        self.skip_line()
        while (first := self.skip()) and is_pretty and not (self.column <= column and first in "{["):
            self.skip_line()


def is_message(value: Any) -> bool:
    keys = {key.lower() for key in value} if isinstance(value, dict) else set()
    return (bool(keys & {"role", "from"}) or is_response_item(value)) and keys.isdisjoint(_CONVERSATION_KEYS)


def _records(scanner: Scanner) -> Iterator[Record]:
    first = scanner.skip()
    if not first:
        yield Record(1, problem="the file is empty")
    elif scanner.text.startswith(LFS_POINTER, scanner.at):
        yield Record(1, problem="this is a Git LFS pointer, not the data. Fetch that with `git lfs pull`")
    elif "\x00" in scanner.text[:200]:
        yield Record(1, problem="this is a binary file. Give JSON or JSON Lines, plain or gzipped")
    elif _starts_with_message(scanner, 0):
        yield _message_per_line(scanner)
    else:
        while first := scanner.skip():
            if first == "[" and not _starts_with_message(scanner, 1):
                yield from _array(scanner)
            else:
                yield scanner.take()


def _starts_with_message(scanner: Scanner, offset: int) -> bool:
    if offset == 0 and scanner.text[scanner.at] != "{":
        return False
    try:
        return is_message(scanner.peek(offset)[0])
    except Unreadable:
        return False


def _message_per_line(scanner: Scanner) -> Record:
    """Read the whole file as one conversation. One broken line fails all of it."""
    messages = []
    while scanner.skip():
        record = scanner.take()
        if record.problem or not is_message(record.value):
            cause = record.problem or "this is not a message"
            return Record(
                record.line, problem=f"{cause}. The file has one message a line, so none was imported"
            )
        messages.append(record.value)
    return Record(1, messages)


def _array(scanner: Scanner) -> Iterator[Record]:
    opened, is_empty = scanner.line, True
    scanner.move_to(scanner.at + 1)
    while (first := scanner.skip()) != "]":
        if not first:
            yield Record(scanner.line, problem=f"the array opened on line {opened} is never closed")
            return
        record, is_empty = scanner.take(), False
        if record.problem.startswith("not valid") and record.line == opened:
            yield Record(opened, problem=f"{record.problem}. The rest of this line was not read")
            return
        yield record
        if record.problem and not scanner.skip():
            return
    scanner.move_to(scanner.at + 1)
    if is_empty:
        yield Record(opened, problem="the array is empty")


def as_record(value: Any) -> tuple[Json, list[str]]:
    """The value as an object of strict JSON, and a warning for each field that had to be cleared."""
    if is_message(value):
        raise Invalid('this is one message, not a conversation; put messages in {"messages": [...]}')
    conversation = {"messages": value} if isinstance(value, list) else value
    if not isinstance(conversation, dict):
        raise wrong(value, "an object", "")
    warnings: list[str] = []
    try:
        check_json(conversation, "")
    except Invalid:
        _clear_nan(conversation, "", warnings)
        check_json(conversation, "")
    return conversation, warnings


def _clear_nan(value: Any, where: str, warnings: list[str], depth: int = 0) -> None:
    """Python and pandas write NaN for a missing value. A call's arguments are never changed."""
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        at = f"{where}[{key}]" if isinstance(key, int) else f"{where}.{key}".removeprefix(".")
        if isinstance(item, float) and not math.isfinite(item):
            value[key] = None
            warnings.append(f"{at[:120]}: NaN and infinity are not JSON")
        elif isinstance(item, dict | list) and depth < JSON_DEPTH and not (depth and key in ARGUMENT_KEYS):
            _clear_nan(item, at, warnings, depth + 1)
