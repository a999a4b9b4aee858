"""Conversion of arbitrary values to JSON, and error handling for reports."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

Json = dict[str, Any]

logger = logging.getLogger("sayso_client")


def _jsonable(value: Any) -> Any:
    from pydantic_core import to_jsonable_python  # Slow to import, and `sayso-hook` never needs it.

    return to_jsonable_python(value, fallback=repr)


def plain(value: Any) -> Any:
    """A JSON copy, for display. A value with no JSON form, such as NaN, becomes text."""
    try:
        text = json.dumps(value, default=_jsonable)
    except (TypeError, ValueError, RecursionError):
        return repr(value)
    return json.loads(text, parse_constant=str)


def as_text(value: Any) -> str:
    converted = plain(value)
    return converted if isinstance(converted, str) else json.dumps(converted, ensure_ascii=False)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


@contextmanager
def log_failure(subject: str) -> Iterator[None]:
    """Log an exception instead of raising it: reporting must never crash the agent."""
    try:
        yield
    except Exception:
        logger.warning("Could not report %s to Sayso.", subject, exc_info=True)
