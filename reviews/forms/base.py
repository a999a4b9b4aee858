"""What the forms for rules and queues share."""

import re
from typing import Any

from django import forms

from reviews.actions.rules import MAX_WAIT_SECONDS

_UNITS = {"d": 86_400, "h": 3_600, "min": 60, "s": 1}
_DURATION = re.compile(
    r"([0-9]{1,9}(?:\.[0-9]{1,6})?) *(d|days?|h|hours?|m|mins?|minutes?|s|secs?|seconds?)", re.IGNORECASE
)


class Duration(forms.CharField):
    """Seconds, typed as `90 s`, `15 min`, `2 h` or `1 d`."""

    def __init__(self, label: str, example: str) -> None:
        super().__init__(
            label=label, required=False, widget=forms.TextInput({"placeholder": f"e.g. {example}"})
        )

    def prepare_value(self, value: Any) -> Any:
        return format_duration(value) if isinstance(value, int | float) else value

    def clean(self, value: Any) -> float | None:
        if not (text := super().clean(value)):
            return None
        if not (found := _DURATION.fullmatch(text)):
            raise forms.ValidationError("Write a time such as 90 s, 15 min, 2 h or 1 d.")
        unit = next(unit for unit in _UNITS if unit[0] == found[2][0].lower())
        seconds = float(found[1]) * _UNITS[unit]
        if not 0 < seconds <= MAX_WAIT_SECONDS:
            raise forms.ValidationError("Must be more than 0 and at most 366 days.")
        return seconds


def format_duration(seconds: float) -> str:
    """Exact, so that saving a form again changes nothing."""
    unit = next((unit for unit, size in _UNITS.items() if seconds % size == 0), "s")
    return f"{seconds / _UNITS[unit]:f}".rstrip("0").removesuffix(".") + f" {unit}"


def suggesting(datalist: str) -> forms.TextInput:
    return forms.TextInput({"list": datalist, "autocomplete": "off", "spellcheck": "false"})
