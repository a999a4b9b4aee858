"""JSON that survives both databases unchanged: key order, NUL, lone surrogates and large integers."""

import json
import math
import re
from typing import Any

from runs.protocol import limits
from runs.protocol.errors import Invalid

Json = dict[str, Any]

_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_readable = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"))
_escaped = json.JSONEncoder(allow_nan=False, separators=(",", ":"))


def dumps(value: Any) -> str:
    """Compact JSON that always encodes as UTF-8."""
    text = _readable.encode(value)
    return text if text.isascii() or not _UNSTORABLE.search(text) else _escaped.encode(value)


def clone(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: clone(item) for key, item in value.items()}
    if isinstance(value, list):
        return [clone(item) for item in value]
    return value


def same(left: Any, right: Any) -> bool:
    """JSON equality: unlike Python's, `true` is not `1`. Key order does not count, and `1` is `1.0`."""
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(same(item, right[key]) for key, item in left.items())
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(same, left, right))
    return isinstance(left, bool) == isinstance(right, bool) and left == right


def storable(text: str) -> str:
    """Text for a plain column or a page, with what a database or UTF-8 refuses replaced."""
    if text.isascii():  # Much quicker than the pattern.
        return text.replace("\x00", "\ufffd")
    return _UNSTORABLE.sub("\ufffd", text)


def check_json(value: Any, field: str, _depth: int = 0) -> None:
    """Refuse what is not JSON, or nests too deeply to handle, naming where."""
    if _depth > limits.JSON_DEPTH:
        raise Invalid(f"nests deeper than {limits.JSON_DEPTH} levels", field=field[:120])
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise Invalid(f"the key {key!r} is not a string", field=field)
            if not isinstance(item, str):
                check_json(item, f"{field}.{key}" if field else key, _depth + 1)
    elif isinstance(value, list):
        for position, item in enumerate(value):
            check_json(item, f"{field}[{position}]", _depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise Invalid("NaN and infinity are not JSON", field=field)
    elif value is not None and not isinstance(value, str | int | float):
        raise Invalid(f"a {type(value).__name__} is not JSON", field=field)


def check_name(value: Any, field: str) -> str:
    """An identifier is stored in a plain column and compared exactly, so it cannot be repaired."""
    if not isinstance(value, str) or not value:
        raise Invalid("must be a string that is not empty", field=field)
    if len(value) > limits.NAME_LENGTH:
        raise Invalid(f"is longer than {limits.NAME_LENGTH} characters", field=field)
    if _UNSTORABLE.search(value):
        raise Invalid("may not hold NUL or a lone surrogate", field=field)
    return value
