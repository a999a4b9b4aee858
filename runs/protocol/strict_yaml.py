"""YAML that means the same to every reader. What YAML's versions read differently is refused by its line."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Any

import yaml
from yaml.reader import ReaderError

from runs.protocol import limits
from runs.protocol.errors import Invalid
from runs.protocol.paths import Step, format_path

MAX_BYTES = 2**20
MAX_VALUES = 200_000  # Aliases can repeat a small file without bound.

_WORDS = {"true": True, "false": False, "null": None, "~": None}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+([eE][-+][0-9]{1,3})?)?")
# Numbers in YAML 1.2 that PyYAML, which follows 1.1, takes for text.
_NEWER_NUMBER = re.compile(r"[-+]?(\.[0-9]+|[0-9][0-9_]*(\.[0-9]*)?)([eE][-+]?[0-9]+)?|0o[0-7]+")
_TEXT = "tag:yaml.org,2002:str"
_COMMENT = re.compile(r"[ \t]+#[^\s#]")


@dataclass
class Document:
    value: Any = None
    lines: dict[str, int] = field(default_factory=dict)  # By path, such as `rules[0].tool`.

    def line_of(self, path: str) -> int:
        """The line of that path, or of the nearest value around it."""
        while path and path not in self.lines:
            path = path[: max(path.rfind("."), path.rfind("["), 0)]
        return self.lines.get(path, 1)


def load(data: bytes) -> Document:
    """Raises `Invalid`, whose field is the line."""
    if len(data) > MAX_BYTES:
        raise Invalid(f"The file is larger than {MAX_BYTES // 2**20} MiB.")
    try:
        text = data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise _at(data[: error.start].count(b"\n"), "is not UTF-8; save the file as UTF-8") from None
    try:
        _check_events(text)
        root = yaml.compose(text, yaml.BaseLoader)
    except ReaderError as error:
        raise _at(text[: error.position].count("\n"), "has a control character") from None
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text) from None
    reader = _Reader(text)
    return Document(root and reader.read(root, []), reader.lines)


def dump(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=math.inf)


def _at(index: int, cause: str) -> Invalid:
    return Invalid(cause, field=f"line {index + 1}")


def _syntax_error(error: yaml.MarkedYAMLError, text: str) -> Invalid:
    cause = ", ".join(filter(None, (error.context, error.problem)))
    if error.context_mark and error.problem_mark and error.context_mark.line != error.problem_mark.line:
        cause = f"{error.context} from line {error.context_mark.line + 1}, {error.problem}"
    if "alias" in cause:
        cause += "; put quotes around text that starts with *"
    elif "'\\t'" in cause:
        cause += "; use spaces, not tabs"
    elif "\xa0" in text:
        line = text[: text.index("\xa0")].count("\n") + 1
        cause += f"; line {line} has a no-break space, which is not a space to YAML"
    return _at(error.problem_mark.line if error.problem_mark else 0, f"is not valid YAML: {cause}")


def _check_events(text: str) -> None:
    depth = 0
    event: Any
    for event in yaml.parse(text, yaml.BaseLoader):
        depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
        if depth > limits.JSON_DEPTH:
            raise _at(event.start_mark.line, f"nests deeper than {limits.JSON_DEPTH} levels")
        if getattr(event, "tag", None):
            raise _at(event.start_mark.line, "has a tag; put quotes around text that starts with !")


def _is_plain_text(text: str) -> bool:
    """Whether every version of YAML reads it as text without quotes."""
    tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))
    return tag == _TEXT and text.lower() not in _WORDS and not _NEWER_NUMBER.fullmatch(text)


class _Reader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.lines: dict[str, int] = {}
        self.count = 0

    def read(self, node: yaml.Node, steps: list[Step], line: int | None = None) -> Any:
        line = node.start_mark.line if line is None else line
        self.lines[format_path(steps)] = line + 1
        self.count += 1
        if self.count > MAX_VALUES or len(steps) > limits.JSON_DEPTH:
            raise _at(line, "has too many values, once aliases are filled in")
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, [*steps, position]) for position, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, steps)
        assert isinstance(node, yaml.ScalarNode)
        return self._scalar(node)

    def _mapping(self, node: yaml.MappingNode, steps: list[Step]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key_node, value_node in node.value:
            line = key_node.start_mark.line
            if key_node.value == "<<" and not key_node.style:
                raise _at(line, "merges with <<, which is not supported; write the fields out")
            key = self._scalar(key_node) if isinstance(key_node, yaml.ScalarNode) else None
            if not isinstance(key, str):
                raise _at(line, "has a key that is not text; put quotes around it, or remove a stray comma")
            if key in found:
                first = self.lines[format_path([*steps, key])]
                raise _at(
                    line, f"repeats '{key[:80]}' from line {first}; a new item of a list starts with a dash"
                )
            found[key] = self.read(value_node, [*steps, key], line)
        return found

    def _scalar(self, node: yaml.ScalarNode) -> Any:
        text, line = node.value, node.start_mark.line
        if node.style:  # JSON escapes an emoji as two halves, which PyYAML leaves apart.
            return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
        if not text:
            raise _at(
                line, "has no value; give one, or remove the line. Text that starts with # or & needs quotes"
            )
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if _NUMBER.fullmatch(text):
            return json.loads(text)
        if not _is_plain_text(text):
            fix = (
                "put quotes around it if it is text, or else write true, false or a plain number such as 1000"
            )
            raise _at(line, f"YAML can read {text[:80]} in several ways; {fix}")
        if node.end_mark.line != line:
            raise _at(
                line, "has text that runs on into the next line; fix the indentation, or put it in quotes"
            )
        if _COMMENT.match(self.text, node.end_mark.index):
            raise _at(
                line, "is cut short by #; put the text in quotes, or a space after # if it is a comment"
            )
        return text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        if isinstance(data, str):
            return self.represent_scalar(
                _TEXT, data, None if data.isprintable() and _is_plain_text(data) else '"'
            )
        return super().represent_data(data)
