"""What a JSON Schema says about one value. The schema comes from an agent, so it may be malformed."""

from dataclasses import dataclass
from typing import Any

from runs.protocol import strict_json
from runs.protocol.secrets import follow_reference
from runs.protocol.strict_json import Json

ABSENT: Any = object()  # A key that is not there, which is not the same as null.

_MAX_STEPS = 200  # How many references and branches are followed for one value, since they may loop.
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}


@dataclass(frozen=True)
class Shape:
    """The one branch of a schema that describes a value, with its references followed."""

    root: Json
    schema: Json
    type: str  # A JSON Schema type, or "" if the value could be anything.
    nullable: bool
    choices: list[Any]

    @classmethod
    def of(cls, schema: Any, value: Any, root: Json | None = None) -> "Shape":
        root = _typed(schema, dict) if root is None else root
        every = _branches(schema, root, [_MAX_STEPS])
        branches = [branch for branch in every if branch.get("type") != "null"]
        listed = [_choices(branch) for branch in branches]
        choices = [choice for each in listed for choice in each] if all(listed) else []
        nullable = len(branches) < len(every) or None in choices or value is None
        chosen = _choose(branches, value) or (every[0] if len(every) == 1 or choices else {})
        kind = _typed(chosen.get("type"), str) or _implied_type(chosen)
        if value is not None and value is not ABSENT and not _holds(kind, value):
            kind = _TYPES[type(value)]
        return cls(root, chosen, kind, nullable, [choice for choice in choices if choice is not None])

    def text(self, keyword: str) -> str:
        return _typed(self.schema.get(keyword), str)

    @property
    def properties(self) -> Json:
        return _typed(self.schema.get("properties"), dict)

    @property
    def is_secret(self) -> bool:
        return self.schema.get("writeOnly") is True or self.text("format") == "password"

    def requires(self, key: str) -> bool:
        return key in _typed(self.schema.get("required"), list)

    def child(self, step: str | int, value: Any) -> "Shape":
        if isinstance(step, str):
            schema = self.properties.get(step, self.schema.get("additionalProperties"))
        else:
            fixed = _typed(self.schema.get("prefixItems"), list)
            schema = fixed[step] if step < len(fixed) else self.schema.get("items")
        return Shape.of(schema, value, self.root)

    def or_like(self, neighbours: list[Any]) -> "Shape":
        """For a new item: where the schema names no type, the one that all its neighbours have."""
        if self.type or self.choices or self.schema:
            return self
        return Shape.of(_common_schema(neighbours, depth=4), ABSENT)


def _common_schema(values: list[Any], depth: int) -> Json:
    kinds = {_TYPES.get(type(value)) for value in values}
    if len(kinds) != 1 or None in kinds or not depth:
        return {}
    schema: Json = {"type": kinds.pop()}
    if schema["type"] == "array":
        schema["items"] = _common_schema([item for value in values for item in value], depth - 1)
    elif schema["type"] == "object":
        members: dict[str, list[Any]] = {}
        for value in values:
            for key, item in value.items():
                members.setdefault(key, []).append(item)
        schema["properties"] = {key: _common_schema(items, depth - 1) for key, items in members.items()}
    return schema


def _typed(value: Any, kind: type) -> Any:
    return value if isinstance(value, kind) else kind()


def _branches(schema: Any, root: Json, steps_left: list[int]) -> list[Json]:
    """The alternatives that a schema allows, none of which refers to or combines others."""
    steps_left[0] -= 1
    if not isinstance(schema, dict) or steps_left[0] < 0:
        return [{}]
    own = {key: item for key, item in schema.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}
    groups = [[part] for part in _typed(schema.get("allOf"), list)]
    if "$ref" in schema:
        groups.append([follow_reference(schema["$ref"], root)])
    if isinstance(own.get("type"), list):
        groups.append([{"type": name} for name in own.pop("type")])
    groups += [_typed(schema.get(keyword), list) for keyword in ("anyOf", "oneOf")]
    found = [own]
    for group in filter(None, groups[:_MAX_STEPS]):
        options = [branch for part in group for branch in _branches(part, root, steps_left)]
        found = [_merge(option, each) for each in found for option in options[:_MAX_STEPS]][:_MAX_STEPS]
    return found


def _merge(base: Json, over: Json) -> Json:
    properties = _typed(base.get("properties"), dict) | _typed(over.get("properties"), dict)
    required = _typed(base.get("required"), list) + _typed(over.get("required"), list)
    return base | over | {"properties": properties, "required": required}


def _choices(schema: Json) -> list[Any]:
    return [schema["const"]] if "const" in schema else _typed(schema.get("enum"), list)


def _implied_type(schema: Json) -> str:
    return "object" if schema.get("properties") else "array" if "items" in schema else ""


def _holds(kind: str, value: Any) -> bool:
    return _TYPES.get(type(value)) == ("number" if kind == "integer" else kind)


def _choose(branches: list[Json], value: Any) -> Json | None:
    if value is None or value is ABSENT:
        # Among several kinds of object, only the person can say which is meant.
        objects = sum(bool(branch.get("properties")) for branch in branches)
        return branches[0] if branches and objects < 2 else None
    fitting = [each for each in branches if _holds(each.get("type") or _implied_type(each), value)]
    return max(fitting, key=lambda branch: _fit(branch, value), default=None)


def _fit(branch: Json, value: Any) -> int:
    """Ranks the members of a union: by their tags above all, then by the keys that they know."""
    if not isinstance(value, dict):
        return branch.get("type") != "integer"
    score = 0
    for key, schema in _typed(branch.get("properties"), dict).items():
        if key in value:
            tags = _choices(_typed(schema, dict))
            score += -1000 if tags and not any(strict_json.same(tag, value[key]) for tag in tags) else 1
    return score
