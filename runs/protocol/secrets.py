"""Arguments that a schema marks secret, with `writeOnly: true` or `format: "password"`."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from urllib.parse import unquote

from runs.protocol.paths import Step
from runs.protocol.strict_json import Json
from runs.protocol.values import decoded

MASK = "********"
# A shorter value appears by chance in other text, and masking it there would garble that text.
SHORTEST_REDACTED = 4
_CREDENTIAL_KEY = re.compile("code|token|secret|password|key|credential|assertion|signature", re.I)


def mask(value: Any, schema: Json | None) -> Any:
    """`value` with each secret replaced. Where a schema has alternatives, secret in one means secret."""
    return _replace(value, [schema], schema, lambda _: MASK)


def mask_at(value: Any, schema: Json | None, steps: list[Step]) -> Any:
    """`mask`, for a value that would be at `steps` inside what `schema` describes."""
    applying = _expand([schema], schema)
    for step in steps:
        if _is_secret(applying):
            return MASK
        inner = _of_item(applying, step) if isinstance(step, int) else _of_property(applying, step)
        applying = _expand(inner, schema)
    return _replace(value, applying, schema, lambda _: MASK)


def secret_values(value: Any, schema: Json | None) -> list[str]:
    """The secrets in `value` as text, longest first, to be redacted wherever else they appear."""
    found: set[str] = set()

    def collect(secret: Any) -> None:
        if isinstance(secret, dict | list):
            for item in secret.values() if isinstance(secret, dict) else secret:
                collect(item)
        elif secret not in (None, "", MASK) and not isinstance(secret, bool):
            found.add(str(secret))

    _replace(value, [schema], schema, collect)
    return sorted(found, key=lambda secret: (-len(secret), secret))


def secrets_among(values: Iterable[Any], schema: Json | None) -> list[str]:
    """`secret_values` of several values with one schema, such as arguments before and after an edit."""
    return [secret for value in values for secret in secret_values(value, schema)]


def marks_secrets(schema: Any) -> bool:
    """Whether any part of `schema` is marked secret."""
    if isinstance(schema, dict):
        return _is_secret([schema]) or any(map(marks_secrets, schema.values()))
    return isinstance(schema, list) and any(map(marks_secrets, schema))


def credentials_in(payload: Any, is_secret: bool = False) -> Iterator[str]:
    """The strings of a callback's payload whose keys name a credential."""
    if isinstance(payload, dict):
        for key, item in payload.items():
            names_one = key != "token_type" and bool(_CREDENTIAL_KEY.search(key))
            yield from credentials_in(item, is_secret or names_one)
    elif isinstance(payload, list):
        for item in payload:
            yield from credentials_in(item, is_secret)
    elif is_secret and isinstance(payload, str):
        yield payload


def parse_arguments(arguments: Any) -> Json | None:
    """A call's arguments, given as an object or as one in a JSON string. None if they are neither."""
    arguments = decoded(arguments)
    return arguments if isinstance(arguments, dict) else None


def redact(value: Any, secrets: Iterable[str]) -> Any:
    """`value` with each of `secrets` masked inside every string."""
    # Longest first, or a secret that begins with another would be left half shown.
    secrets = sorted((each for each in secrets if len(each) >= SHORTEST_REDACTED), key=len, reverse=True)
    if not secrets:
        return value
    if isinstance(value, dict):
        return {key: redact(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [redact(item, secrets) for item in value]
    for secret in secrets if isinstance(value, str) else ():
        value = value.replace(secret, MASK)
    return value


def _replace(value: Any, schemas: list[Any], root: Json | None, replacement: Callable[[Any], Any]) -> Any:
    applying = _expand(schemas, root)
    if not applying or value is None:
        return value
    if _is_secret(applying):
        return replacement(value)
    if isinstance(value, dict):
        return {
            key: _replace(item, _of_property(applying, key), root, replacement) for key, item in value.items()
        }
    if isinstance(value, list):
        return [_replace(item, _of_item(applying, at), root, replacement) for at, item in enumerate(value)]
    return value


def _is_secret(schemas: list[Json]) -> bool:
    return any(each.get("writeOnly") is True or each.get("format") == "password" for each in schemas)


def _expand(schemas: list[Any], root: Json | None) -> list[Json]:
    """The schemas with all that they refer to or combine, each once, so that a cycle ends."""
    found: dict[int, Json] = {}
    waiting = list(schemas)
    while waiting:
        schema = waiting.pop()
        if isinstance(schema, dict) and id(schema) not in found:
            found[id(schema)] = schema
            waiting += [follow_reference(schema.get("$ref"), root), schema.get("then"), schema.get("else")]
            waiting += _part(schema, "dependentSchemas", dict).values()
            for keyword in ("allOf", "anyOf", "oneOf"):
                waiting += _part(schema, keyword, list)
    return list(found.values())


def follow_reference(reference: Any, root: Any) -> Any:
    """The part of `root` that a local `$ref` points to, or None."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    for step in unquote(reference).split("/")[1:]:
        if isinstance(root, list):
            root = {str(position): item for position, item in enumerate(root)}
        root = root.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(root, dict) else None
    return root


def _of_property(schemas: list[Json], key: str) -> list[Any]:
    found = []
    for schema in schemas:
        if key in _part(schema, "properties", dict):
            found.append(schema["properties"][key])
        else:
            # An agent's patterns are not run here: each is taken to match.
            found += [schema.get("additionalProperties"), *_part(schema, "patternProperties", dict).values()]
    return found


def _of_item(schemas: list[Json], position: int) -> list[Any]:
    firsts = [(_part(schema, "prefixItems", list), schema.get("items")) for schema in schemas]
    return [first[position] if position < len(first) else rest for first, rest in firsts]


def _part(schema: Json, keyword: str, kind: type) -> Any:
    return schema[keyword] if isinstance(schema.get(keyword), kind) else kind()
