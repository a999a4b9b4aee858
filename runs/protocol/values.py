"""Reads the fields of a record, and names the one that is wrong."""

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json, check_json

_TYPES = {dict: "an object", list: "a list", str: "a string", bool: "a boolean", type(None): "nothing"}


def wrong(value: Any, wanted: str, where: str) -> Invalid:
    return Invalid(f"expected {wanted}, found {_TYPES.get(type(value), 'a number')}", field=where)


def decoded(value: Any) -> Any:
    """The value of a string that holds JSON. Any other input is returned unchanged."""
    if not isinstance(value, str):
        return value
    try:
        parsed = json.loads(value)
        check_json(parsed, "")
    except (ValueError, RecursionError, Invalid):
        return value
    return parsed


def as_object(value: Any, where: str) -> Json:
    """Null and the empty string are an empty object."""
    if value is None or value == "":
        return {}
    if not isinstance(parsed := decoded(value), dict):
        raise wrong(value, "an object", where)
    return parsed


def objects_in(value: Any, where: str) -> Iterator[tuple[Json, str]]:
    """Each object of a list, with its path. Null is an empty list, and a lone object a list of one."""
    items = [] if value is None or value == "" else decoded(value)
    if isinstance(items, dict):
        items = [items]
    if not isinstance(items, list):
        raise wrong(value, "a list", where)
    for position, item in enumerate(items):
        if not isinstance(parsed := decoded(item), dict):
            raise wrong(item, "an object", f"{where}[{position}]")
        yield parsed, f"{where}[{position}]"


def as_name(value: Any) -> str:
    if isinstance(value, float):  # A table turns the id 7 into 7.0.
        return str(value).removesuffix(".0")
    return str(value).strip() if isinstance(value, str | int) else ""


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False)


def as_number(value: Any, where: str) -> float | None:
    if value is None or value == "":
        return None
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise Invalid(f"{str(value)[:40]!r} is not a number", field=where)


def is_true(value: Any) -> bool:
    return str(value).strip().lower() in ("true", "1")


def usage_of(counts: Json, where: str, **names: str) -> Json:
    """Sayso's totals from a format's own, which `names` maps them to."""
    found = {ours: as_number(counts.get(theirs), f"{where}.{theirs}") for ours, theirs in names.items()}
    return {name: number if name == "cost" else int(number) for name, number in found.items() if number}


def others(record: Json, *read: str) -> Json:
    """The fields that an importer has no place for, so that they can be kept."""
    return {key: value for key, value in record.items() if key not in read and value is not None}


def first_of(record: Json, *keys: str) -> Any:
    return next((record[key] for key in keys if record.get(key) is not None), None)


def snake_case(record: Json) -> Json:
    """The record with keys such as `toolCallId` and `Role` spelt `tool_call_id` and `role`."""
    renamed: Json = {}
    for key, value in record.items():
        if not renamed.get(name := snake_name(key)):
            renamed[name] = value
    return renamed


@lru_cache(maxsize=1024)
def snake_name(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|-", "_", name[:200]).lower()
