"""Columns that behave alike on SQLite and PostgreSQL."""

import json
from typing import TYPE_CHECKING, Any

from django.db import models

from runs.protocol import limits, strict_json

if TYPE_CHECKING:
    _AnyField = models.Field[Any, Any]
    _TextField = models.TextField[str, str]
    _CharField = models.CharField[str, str]
else:
    _AnyField, _TextField, _CharField = models.Field, models.TextField, models.CharField


class ExactJSON(_AnyField):
    """JSON kept as text, since `jsonb` reorders keys and refuses NUL. `None` is SQL's NULL."""

    empty_strings_allowed = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"null": True, "blank": True, **kwargs})

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else strict_json.dumps(value)

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return None if value is None else json.loads(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.value_from_object(obj)


class SafeText(_TextField):
    """Text in which NUL and lone surrogates are replaced, in look-ups too."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"blank": True, "default": "", **kwargs})

    def get_prep_value(self, value: Any) -> Any:
        value = super().get_prep_value(value)
        return value and strict_json.storable(value)


class Name(_CharField):
    """A short `SafeText`, cut to fit. Identifiers pass `strict_json.check_name` first, so are never cut."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{"max_length": limits.NAME_LENGTH, "blank": True, "default": "", **kwargs})

    def get_prep_value(self, value: Any) -> Any:
        value = super().get_prep_value(value)
        return value and strict_json.storable(value)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        return super().get_db_prep_save(
            value[: self.max_length] if isinstance(value, str) else value, connection
        )
