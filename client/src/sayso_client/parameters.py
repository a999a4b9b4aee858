"""A function's parameters as a JSON Schema, and its arguments to JSON and back."""

import inspect
import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any, get_type_hints

from pydantic import BaseModel, ConfigDict, PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic_core import PydanticSerializationError, to_jsonable_python

from sayso_client.decisions import json_equal
from sayso_client.encoding import Json, plain

# Fields carry a prefix, because a parameter may be called `json`, `schema` or `_id`.
_PREFIX = "p_"
_ADVICE = "Name what the reviewer need not see in `hide=`."
_MASKED_SECRET = "**********"  # How pydantic writes a secret.


class UnusableEdit(ValueError):
    """The function cannot be given exactly what the reviewer approved."""


class Parameters:
    def __init__(self, function: Callable[..., Any], hide: Collection[str]) -> None:
        self.function, self.signature = function, inspect.signature(function)
        if unknown := set(hide) - set(self.signature.parameters):
            raise TypeError(f"hide: {function.__name__} has no parameter {', '.join(sorted(unknown))}.")
        hidden = {*hide, *{"self", "cls"}.intersection(list(self.signature.parameters)[:1])}
        self.shown = {name: each for name, each in self.signature.parameters.items() if name not in hidden}

    @cached_property
    def model(self) -> type[BaseModel]:
        # Built at the first call, when the names in the annotations exist. Hidden ones are never looked up.
        annotations = {
            name: each.annotation for name, each in self.shown.items() if each.annotation is not each.empty
        }
        scope = getattr(inspect.unwrap(self.function), "__globals__", {})
        hints = get_type_hints(SimpleNamespace(__annotations__=annotations), scope, include_extras=True)
        fields: Json = {
            _PREFIX + name: _field(each, hints.get(name, Any)) for name, each in self.shown.items()
        }
        config = ConfigDict(
            extra="forbid",
            alias_generator=lambda name: name.removeprefix(_PREFIX),
            ser_json_inf_nan="constants",  # So that the server refuses NaN instead of showing null.
            hide_input_in_errors=True,
        )
        return create_model(self.function.__name__, __config__=config, **fields)

    @cached_property
    def schema(self) -> Json:
        try:
            return self.model.model_json_schema()
        except PydanticUserError as error:
            raise TypeError(f"A parameter of {self.function.__name__} has no JSON form. {_ADVICE}") from error

    def bind(self, args: tuple[Any, ...], kwargs: Json) -> "Arguments":
        """Validate and coerce the arguments. A bad one raises here, before a request is created."""
        bound = self.signature.bind(*args, **kwargs)
        self.schema  # noqa: B018 - raises a clear error for a parameter without a JSON form
        given = {name: value for name, value in bound.arguments.items() if name in self.shown}
        return Arguments(self, bound, plain(given), self.model.model_validate(given))


def _field(parameter: inspect.Parameter, hint: Any) -> tuple[Any, Any]:
    if parameter.kind is parameter.VAR_POSITIONAL:
        return list[hint], []
    if parameter.kind is parameter.VAR_KEYWORD:
        return dict[str, hint], {}
    if parameter.default is None and hint is not Any:
        return hint | None, None
    return hint, ... if parameter.default is parameter.empty else parameter.default


@dataclass
class Arguments:
    parameters: Parameters
    bound: inspect.BoundArguments
    given: Json
    values: BaseModel

    def as_json(self) -> Json:
        """A `SecretStr` appears as stars, so its value never leaves the process."""
        try:
            return self.values.model_dump(mode="json", by_alias=True, round_trip=True)
        except PydanticSerializationError as error:
            raise TypeError(f"An argument cannot be shown to the reviewer: {error}. {_ADVICE}") from None

    def adopt(self, approved: Json) -> None:
        """Replace each value that differs from the approved one: edited, or mutated during the wait."""
        current = self.as_json()
        differing = [
            name for name in current if name not in approved or not json_equal(current[name], approved[name])
        ]
        if not differing:
            return
        try:
            parsed = self.parameters.model.model_validate_json(json.dumps(approved))
        except ValidationError as error:  # A validator in code can refuse what the schema allowed.
            causes = [f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in error.errors()]
        else:
            edited = {name: approved[name] for name in differing if name in approved}
            causes = list(_changes(edited, parsed.model_dump(by_alias=True, round_trip=True), ()))
        if causes:
            raise UnusableEdit("; ".join(causes))
        update = {_PREFIX + name: getattr(parsed, _PREFIX + name) for name in differing}
        self.values = self.values.model_copy(update=update)

    def by_name(self) -> Json:
        self.bound.apply_defaults()
        self.bound.arguments.update({name.removeprefix(_PREFIX): value for name, value in self.values})
        return dict(self.bound.arguments)

    def call(self) -> Any:
        self.by_name()
        return self.parameters.function(*self.bound.args, **self.bound.kwargs)


def _changes(approved: Any, actual: Any, path: tuple[object, ...]) -> Iterator[str]:
    """Describe each approved value that validation changed. Parsed dates and added defaults do not count."""
    where = ".".join(map(str, path))
    if hasattr(actual, "get_secret_value"):
        if approved == _MASKED_SECRET:
            yield f"{where}: a secret inside an edited parameter must be typed again"
    elif isinstance(approved, dict) and isinstance(actual, dict):
        by_json_key = dict(zip(to_jsonable_python(dict.fromkeys(actual)), actual.values(), strict=False))
        for key, item in approved.items():
            yield from _changes(item, by_json_key.get(key), (*path, key))
    elif isinstance(approved, list) and isinstance(actual, list | tuple) and len(approved) == len(actual):
        for position, pair in enumerate(zip(approved, actual, strict=True)):
            yield from _changes(*pair, (*path, position))
    elif not _is_json_form_of(approved, actual):
        yield f"{where}: a validator would change this value"


def _is_json_form_of(approved: Any, actual: Any) -> bool:
    if isinstance(actual, Iterator) or json_equal(
        approved, plain(actual)
    ):  # Reading an iterator would consume it.
        return True
    if isinstance(actual, set | frozenset) and isinstance(approved, list):
        items = plain(list(actual))
        return all(each in items for each in approved) and all(each in approved for each in items)
    with suppress(ValidationError, PydanticUserError):
        return bool(TypeAdapter(type(actual)).validate_json(json.dumps(approved)) == actual)
    return False
