"""Reads the timestamps in imported files."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from runs.protocol.strict_json import Json

# A value outside these is a counter, a duration or a placeholder.
EARLIEST, LATEST = datetime(2001, 1, 1, tzinfo=UTC), datetime(2100, 1, 1, tzinfo=UTC)


def as_time(value: Any) -> datetime | None:
    """ISO 8601, in UTC unless it names a zone, or Unix time in seconds or milliseconds. Otherwise None."""
    if not isinstance(value, str | int | float):
        return None
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str) and not value.replace(".", "", 1).isdigit():
            time = datetime.fromisoformat(value.strip().removesuffix(" UTC"))
        else:
            number = float(value)
            time = datetime.fromtimestamp(number / 1000 if number > LATEST.timestamp() else number, UTC)
        time = time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
        if EARLIEST <= time < LATEST:
            return time
    return None


def time_in(record: Json, *keys: str) -> datetime | None:
    return next(filter(None, (as_time(record[key]) for key in keys if key in record)), None)
