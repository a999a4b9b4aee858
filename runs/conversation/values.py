"""Text of bounded length for values from agents, which may have any type and size."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from runs.protocol import strict_json
from runs.protocol.chat import content_text
from runs.protocol.paths import Step, format_path
from runs.protocol.strict_json import Json


def value_text(value: Any) -> str:
    """A string as it is, a message's text parts joined, and anything else as JSON."""
    if isinstance(value, list) and value and all(map(_is_message_part, value)):
        return content_text(value)
    return "" if value is None else json_text(value)


def json_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else strict_json.dumps(value)


def _is_message_part(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") in ("text", "image_url", "input_audio", "file")


def first_filled(data: Json, *names: str) -> Any:
    """The first of these fields that has a value. Senders name some fields differently."""
    return next((data[name] for name in names if data.get(name) not in (None, "")), None)


def content_of(data: Json) -> str:
    return content_text(first_filled(data, "content", "delta"))


def clip(value: Any, length: int = 200) -> str:
    text = content_text(value)
    return text if len(text) <= length else f"{text[:length]}…"


def one_line(value: Any, length: int = 200) -> str:
    return " ".join(clip(value, length).split())


def number(value: Any) -> float | None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return float(value) if is_number and 0 <= value < 1e15 and math.isfinite(value) else None


def seconds_of(data: Json) -> float | None:
    milliseconds = number(data.get("duration_ms"))
    return None if milliseconds is None else milliseconds / 1000


def rows_of(value: Any, most: int = 12) -> list[tuple[str, str]]:
    """Nested data as `(path, text)` rows. A last row says when there are more."""
    rows = [(clip(path, 60), clip(leaf, 400)) for path, leaf in islice(_leaves(value, []), most + 1)]
    return rows if len(rows) <= most else [*rows[:most], ("…", "and more")]


def _leaves(value: Any, path: list[Step]) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            yield from _leaves(item, [*path, key])
    elif isinstance(value, list) and any(isinstance(item, dict | list) for item in value[:50]):
        for position, item in enumerate(value):
            yield from _leaves(item, [*path, position])
    elif isinstance(value, list) and value:
        yield format_path(path), ", ".join(clip(item) for item in value[:200])
    elif value not in (None, "", {}, []):
        yield format_path(path), value


def preview_of(value: Any) -> str:
    """A result on one line."""
    if isinstance(value, dict):
        return one_line(", ".join(f"{path}: {text}" for path, text in rows_of(value, 8)), 300)
    return one_line(value, 300)


def image_of(value: Any) -> str:
    """The value if it is an inline image. A page must not load remote URLs."""
    kinds = tuple(f"data:image/{kind};base64," for kind in ("png", "jpeg", "gif", "webp", "svg+xml"))
    return value if isinstance(value, str) and value.startswith(kinds) else ""


def link_of(value: Any) -> str:
    return value if isinstance(value, str) and value[:2000].startswith(("https://", "http://")) else ""
