"""A tool's parameters. One pydantic model gives their JSON Schema, validates them and builds the values."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum
from typing import Annotated, Any, get_args, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
    create_model,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import to_jsonable_python

from runs.agent.context import ToolContext
from runs.protocol import schemas, strict_json
from runs.protocol.errors import Invalid
from runs.protocol.paths import Step, format_path
from runs.protocol.strict_json import Json

_SECRETS = (Secret, SecretBytes, SecretStr)


class _WithoutTitles(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def parse_arguments(text: str) -> Json:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"are not valid JSON ({error})", field="arguments") from None
    if not isinstance(arguments, dict):
        raise Invalid("must be a JSON object", field="arguments")
    strict_json.check_json(arguments, "arguments")
    return arguments


class Parameters:
    """Parameters described only by a JSON Schema."""

    def __init__(self, schema: Json) -> None:
        self.schema = schema

    def coerce(self, given: Json) -> Json:
        """Normalise the arguments for review. Raises `Invalid` for bad ones."""
        schemas.check_value(self.schema, given, "arguments")
        return given

    def bind(self, approved: Json, written: Json | None = None) -> dict[str, Any]:
        """The tool's keyword arguments, which have exactly the approved values.

        They are built from `written`, if given: a validator that converts would convert `approved` twice.
        """
        return self.coerce(approved)


class Signature(Parameters):
    """Parameters derived from a Python function's signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        hints = get_type_hints(function, include_extras=True)
        self.context_names: list[str] = []
        self._names: dict[str, str] = {}
        fields: dict[str, Any] = {}
        for name, parameter in inspect.signature(function).parameters.items():
            hint = hints.get(name, Any)
            if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                raise TypeError(f"its parameter '{parameter}' cannot be given by name")
            if ToolContext in (hint, *get_args(hint)):
                self.context_names.append(name)
                continue
            # Under an alias, because names such as `schema` and `copy` are taken on a model.
            self._names[slot := f"p{len(fields)}"] = name
            default = ... if parameter.default is parameter.empty else parameter.default
            fields[slot] = (Annotated[hint, Field(alias=name)], default)
        config = ConfigDict(extra="forbid", allow_inf_nan=False, validate_default=False)
        self._model: type[BaseModel] = create_model("Arguments", __config__=config, **fields)
        schema = self._model.model_json_schema(schema_generator=_WithoutTitles)
        super().__init__({key: value for key, value in schema.items() if key != "title"})

    def coerce(self, given: Json) -> Json:
        coerced = _as_json(self._dump(self._validate(given)))
        strict_json.check_json(coerced, "arguments")
        return coerced

    def bind(self, approved: Json, written: Json | None = None) -> dict[str, Any]:
        values = self._validate(approved if written is None else written)
        for path, cause in _differences(approved, self._dump(values), ["arguments"]):
            raise Invalid(cause, field=format_path(path))
        return {name: getattr(values, slot) for slot, name in self._names.items()}

    def _validate(self, given: Json) -> BaseModel:
        try:
            return self._model.model_validate_json(strict_json.dumps(given))
        except ValidationError as error:
            first, *others = error.errors(include_input=False)[:10]
            causes = [first["msg"], *(f"{format_path(each['loc'])}: {each['msg']}" for each in others)]
            raise Invalid("; ".join(causes), field=format_path(["arguments", *first["loc"]])) from None
        except Exception as error:  # A bug in the user's validator.
            raise Invalid(f"cannot be checked ({type(error).__name__}: {error})", field="arguments") from None

    def _dump(self, values: BaseModel) -> Json:
        return values.model_dump(by_alias=True, round_trip=True, warnings=False)


def _as_json(value: Any) -> Any:
    """Convert to JSON. Unlike pydantic's dump, this reveals secrets and sorts sets."""
    if isinstance(value, _SECRETS):
        return _as_json(value.get_secret_value())
    if isinstance(value, dict):
        return {_as_key(key): _as_json(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value), key=repr)
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return to_jsonable_python(value, fallback=str)


def _as_key(key: Any) -> str:
    return key if type(key) is str else next(iter(to_jsonable_python({key: None})))


def _differences(approved: Any, actual: Any, path: list[Step]) -> Iterator[tuple[list[Step], str]]:
    """Where validation dropped or changed a value. Parsing a date, or adding a default, changes none."""
    if isinstance(actual, _SECRETS):
        if not strict_json.same(approved, _as_json(actual)):
            yield path, "the tool would change this value"
    elif isinstance(approved, dict) and isinstance(actual, dict):
        items = {_as_key(key): item for key, item in actual.items()}
        for key, value in approved.items():
            if key in items:
                yield from _differences(value, items[key], [*path, key])
            else:
                yield [*path, key], "is not a known field"
    elif isinstance(approved, list) and isinstance(actual, list | tuple) and len(approved) == len(actual):
        for position, pair in enumerate(zip(approved, actual, strict=True)):
            yield from _differences(*pair, [*path, position])
    elif not _parses_to(approved, actual):
        yield path, f"the tool would change this to {strict_json.dumps(_as_json(actual))[:200]}"


def _parses_to(approved: Any, actual: Any) -> bool:
    """Whether `approved`, parsed by type alone and without the tool's validators, gives `actual`."""
    # Comparing an iterator would consume it.
    if isinstance(actual, Iterator) or strict_json.same(approved, _as_json(actual)):
        return True
    if isinstance(actual, set | frozenset):
        return isinstance(approved, list) and _is_same_set(approved, _as_json(actual))
    if actual is not None and not isinstance(actual, str | int | float | list | tuple | dict | Enum):
        with suppress(ValidationError, PydanticUserError):
            return bool(TypeAdapter(type(actual)).validate_json(strict_json.dumps(approved)) == actual)
    return False


def _is_same_set(left: list[Any], right: list[Any]) -> bool:
    return all(item in right for item in left) and all(item in left for item in right)


def with_defaults(given: Any, coerced: Any) -> Any:
    """Return `given` unchanged, plus the default fields that validation added."""
    if isinstance(given, dict) and isinstance(coerced, dict):
        kept = {key: with_defaults(item, coerced.get(key)) for key, item in given.items()}
        return kept | {key: item for key, item in coerced.items() if key not in given}
    if isinstance(given, list) and isinstance(coerced, list) and len(given) == len(coerced):
        return list(map(with_defaults, given, coerced))
    return given
