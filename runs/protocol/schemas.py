"""Validation against an agent's JSON Schema, which is untrusted: it can neither fetch nor hang."""

import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from itertools import islice
from typing import Any

import regex

from runs.protocol import limits
from runs.protocol.errors import Invalid
from runs.protocol.paths import format_path
from runs.protocol.strict_json import Json

_deadline: ContextVar[float] = ContextVar("deadline")


def check_schema(schema: Any, field: str = "schema") -> None:
    from jsonschema import Draft202012Validator, SchemaError

    if not isinstance(schema, dict):
        raise Invalid("must be a JSON Schema object", field=field)
    try:
        # Python's `re` would refuse patterns such as \p{L}, which `regex` runs.
        Draft202012Validator.check_schema(schema, format_checker=None)  # type: ignore[arg-type]
    except SchemaError as error:
        raise Invalid(error.message[:300], field=format_path([field, *error.path])) from None
    except RecursionError:
        raise Invalid("nests too deeply", field=field) from None


def problems(schema: Json, value: Any) -> dict[str, str]:
    """What is wrong with `value`, by path. The path of the value as a whole is the empty string."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    validator = _validator_class()
    found: dict[str, str] = {}
    _deadline.set(time.monotonic() + limits.SCHEMA_SECONDS)
    # An empty registry resolves no remote reference.
    checker = validator(_one_dialect(schema), registry=Registry(), format_checker=validator.FORMAT_CHECKER)
    try:
        for error in islice(checker.iter_errors(value), 50):
            found = dict(_explain(error)) | found
    except Unresolvable as error:
        return {"": f"the schema refers to '{error.ref}', which is not part of it"}
    except (TimeoutError, RecursionError):
        return {"": "the schema takes too long to check"}
    except regex.error as error:
        return {"": f"the schema has a broken pattern: {error}"}
    except Exception as error:  # A valid schema can still refer to a part of itself that is no schema.
        return {"": f"the schema cannot be applied to this value ({type(error).__name__})"}
    return dict(reversed(found.items()))


def check_value(schema: Json, value: Any, field: str) -> None:
    for path, cause in problems(schema, value).items():
        separator = "." if path and not path.startswith("[") else ""
        raise Invalid(cause, field=f"{field}{separator}{path}")


def _one_dialect(schema: Any) -> Any:
    # `$schema`, at any depth, would switch to a stock validator that has none of the guards.
    if isinstance(schema, dict):
        return {k: _one_dialect(v) for k, v in schema.items() if not (k == "$schema" and isinstance(v, str))}
    return [_one_dialect(item) for item in schema] if isinstance(schema, list) else schema


def _explain(error: Any) -> Iterator[tuple[str, str]]:
    from jsonschema.exceptions import best_match

    error = best_match([error])
    path = list(error.absolute_path)
    if error.validator == "required":
        for name in error.validator_value:
            if name not in error.instance:
                yield format_path([*path, name]), "is required"
    else:
        yield format_path(path), error.message[:300]


def _time_left() -> float:
    left = _deadline.get() - time.monotonic()
    if left <= 0:
        raise TimeoutError
    return left


def _matches(pattern: str, text: str) -> bool:
    return regex.search(pattern, text, timeout=_time_left()) is not None


def _hashable(value: Any) -> Any:
    if isinstance(value, dict):
        return frozenset((key, _hashable(item)) for key, item in value.items())
    if isinstance(value, list):
        return ("list", *map(_hashable, value))
    return ("boolean", value) if isinstance(value, bool) else value


@cache
def _validator_class() -> Any:
    # jsonschema is imported on first use to keep it off the start-up path.
    from jsonschema import Draft202012Validator, ValidationError, validators

    def pattern(validator: Any, expected: str, value: Any, schema: Json) -> Iterator[Any]:
        if isinstance(value, str) and not _matches(expected, value):
            yield ValidationError(f"{value!r} does not match {expected!r}")

    def pattern_properties(validator: Any, patterns: Json, value: Any, schema: Json) -> Iterator[Any]:
        for key in value if isinstance(value, dict) else ():
            for expected, subschema in patterns.items():
                if _matches(expected, key):
                    yield from validator.descend(value[key], subschema, path=key)

    def additional_properties(validator: Any, allowed: Any, value: Any, schema: Json) -> Iterator[Any]:
        for key in value if isinstance(value, dict) else ():
            patterns = schema.get("patternProperties", {})
            if key in schema.get("properties", {}) or any(_matches(each, key) for each in patterns):
                continue
            if allowed is False:
                yield ValidationError("is not a known field", path=[key])
            else:
                yield from validator.descend(value[key], allowed, path=key)

    def unique_items(validator: Any, wanted: bool, value: Any, schema: Json) -> Iterator[Any]:
        if wanted and isinstance(value, list) and len(set(map(_hashable, value))) < len(value):
            yield ValidationError("has the same item twice")

    def timed(keyword: Callable[..., Any]) -> Callable[..., Any]:
        def check(*arguments: Any) -> Any:
            _time_left()
            return keyword(*arguments)

        return check

    keywords: Json = dict(Draft202012Validator.VALIDATORS) | {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
        "uniqueItems": unique_items,  # The stock keyword compares every pair.
        # The stock keyword runs the schema's patterns with no time limit.
        "unevaluatedProperties": lambda *_: (),
    }
    return validators.extend(Draft202012Validator, {name: timed(each) for name, each in keywords.items()})
