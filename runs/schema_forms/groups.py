"""Fields that contain other fields: objects and lists."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.http import QueryDict

from runs.protocol.paths import Step
from runs.schema_forms.fields import Choice, Field, Number, Raw, Text
from runs.schema_forms.shapes import ABSENT, Shape

_NEW_ITEM = re.compile("n[0-9a-z]{1,16}")


@dataclass(frozen=True)
class Budget:
    """The fields and depth that a form has left. A larger value is edited as JSON, which bounds the form."""

    fields: int = 3000
    depth: int = 12

    def share(self, among: int, *, is_blank: bool) -> "Budget":
        return Budget(self.fields // max(among, 1), min(self.depth, 5) - 1 if is_blank else self.depth - 1)


def build(
    shape: Shape,
    value: Any,
    name: str,
    label: str,
    data: QueryDict | None,
    budget: Budget,
    optional: bool = False,
) -> Field:
    arguments = (shape, value, name, label, optional, data)
    if shape.choices or shape.type == "boolean":
        return Choice(*arguments)
    if shape.type in ("number", "integer"):
        return Number(*arguments)
    if shape.type == "string" and (not isinstance(value, str) or Text.can_hold(value)):
        return Text(*arguments)
    if shape.type in ("object", "array") and budget.depth > 0:
        group = (Object if shape.type == "object" else List)(*arguments)
        if group.size <= budget.fields:
            group.budget = budget.share(group.size, is_blank=not group.has_value)
            return group
    return Raw(*arguments)


class Group(Field):
    is_group = True
    budget = Budget()

    @property
    def size(self) -> int:
        raise NotImplementedError

    @property
    def children(self) -> list[Field]:
        raise NotImplementedError

    def posted_items(self) -> list[str]:
        """Each item posts its key under the group's name: its old position, or `n…` if it was added."""
        return list(dict.fromkeys(self.data.getlist(f"{self.name}-item"))) if self.data else []

    def walk(self) -> list[Field]:
        inside = self.children if self.state == "value" else []
        return [self, *(field for child in inside for field in child.walk())]


class Object(Group):
    widget = "object"

    @cached_property
    def keys(self) -> list[str]:
        """In the schema's order, then the value's."""
        return list(self.shape.properties | (self.initial if self.has_value else {}))

    @property
    def size(self) -> int:
        return len(self.keys) + self.is_open

    @property
    def is_open(self) -> bool:
        """Whether it is a mapping, to which a person may add keys."""
        return not self.shape.properties and self.shape.schema.get("additionalProperties") is not False

    @cached_property
    def members(self) -> list[Field]:
        members = []
        for position, key in enumerate(self.keys):
            value = self.initial.get(key, ABSENT) if self.has_value else ABSENT
            shape, name = self.shape.child(key, value), f"{self.name}.{position}"
            members.append(
                build(shape, value, name, key, self.data, self.budget, not self.shape.requires(key))
            )
            members[-1].siblings = self.initial if self.has_value else {}
        return members

    @cached_property
    def items(self) -> list[tuple[str, Field, Field]]:
        keys = filter(_NEW_ITEM.fullmatch, self.posted_items()) if self.is_open else ()
        return [self._entry(key, self.data) for key in keys]

    @property
    def blank(self) -> tuple[str, Field, Field]:
        return self._entry("NEW", None)

    def _entry(self, key: str, data: QueryDict | None) -> tuple[str, Field, Field]:
        name = f"{self.name}.{key}"
        key_field = Text(Shape.of({"type": "string"}, ABSENT), ABSENT, f"{name}-key", "name", False, data)
        shape = self.shape.child("", ABSENT)
        if self.has_value and "." in self.name:  # A call's own arguments do not imply the type of another.
            shape = shape.or_like(list(self.initial.values()))
        return key, key_field, build(shape, ABSENT, name, "value", data, self.budget)

    @property
    def children(self) -> list[Field]:
        return [*self.members, *(field for _, *fields in self.items for field in fields)]

    def read_value(self) -> Any:
        found = dict(self.initial) if self.has_value else {}  # So that the keys keep their order.
        found |= {member.label: member.read([*self.path, member.label]) for member in self.members}
        found = {key: value for key, value in found.items() if value is not ABSENT}
        for _, key_field, entry in self.items:
            key_field.path = [*self.path, key_field.text]
            if not key_field.text or key_field.text in found:
                key_field.error = "is used twice" if key_field.text else "is required"
            found[key_field.text] = _read_item(entry, key_field.path)
        return found


class List(Group):
    widget = "list"

    @property
    def size(self) -> int:
        return len(self.initial) + 1 if self.has_value else 1

    @cached_property
    def items(self) -> list[tuple[str, Field]]:
        old = {str(index): value for index, value in enumerate(self.initial if self.has_value else [])}
        # The list posts its own name, which tells an emptied list from one that was not in the form.
        keys = self.posted_items() if self.data and self.name in self.data else list(old)
        known = [key for key in keys if key in old or _NEW_ITEM.fullmatch(key)]
        return [(key, self._item(key, old.get(key, ABSENT), self.data)) for key in known]

    @property
    def blank(self) -> tuple[str, Field]:
        return "NEW", self._item("NEW", ABSENT, None)

    def _item(self, key: str, value: Any, data: QueryDict | None) -> Field:
        shape = self.shape.child(int(key) if key.isdigit() else self.size - 1, value)
        if value is ABSENT and self.has_value:
            shape = shape.or_like(self.initial)
        label = f"{self.label} {int(key) + 1}" if key.isdigit() else f"{self.label}, new item"
        return build(shape, value, f"{self.name}.{key}", label, data, self.budget)

    @property
    def children(self) -> list[Field]:
        return [item for _, item in self.items]

    def read_value(self) -> Any:
        return [_read_item(item, [*self.path, index]) for index, item in enumerate(self.children)]


def _read_item(item: Field, path: list[Step]) -> Any:
    value = item.read(path)
    if value is ABSENT:
        item.error = item.error or "fill this in, or remove it"
    return value
