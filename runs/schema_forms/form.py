"""A form for one JSON value."""

from functools import cached_property
from typing import Any

from django.http import QueryDict
from django.template.loader import render_to_string
from django.utils.safestring import SafeString, mark_safe

from runs.protocol import schemas, strict_json
from runs.protocol.paths import format_path
from runs.protocol.strict_json import Json
from runs.schema_forms.groups import Budget, build
from runs.schema_forms.shapes import ABSENT, Shape


class TypedForm:
    """Fields for a JSON value, typed by its schema, or without one by the value itself.

    To read it back, build it again from the same schema, value and prefix, with `data=request.POST`.
    With no value it is a blank form, with the schema's defaults. Its page must load `js/fields.js`.
    """

    def __init__(
        self,
        schema: Json | None,
        value: Any = ABSENT,
        *,
        prefix: str = "field",
        data: QueryDict | None = None,
        label: str = "value",
    ) -> None:
        self.schema, self.initial, self.is_bound = schema, value, data is not None
        shape = Shape.of(schema, value)
        start = _defaults(shape) if value is ABSENT else value
        self.root = build(Shape.of(schema, start), start, prefix, label, data, Budget())

    @cached_property
    def value(self) -> Any:
        """The value that the fields hold. Use it only if the form is valid."""
        return self.root.read([])

    @property
    def changed(self) -> bool:
        return not strict_json.same(self.value, self.initial)

    @cached_property
    def errors(self) -> dict[str, str]:
        """Causes by path, such as `items[0].amount`. Each is also shown at its field."""
        if not self.is_bound:
            return {}
        value = self.value
        found = {format_path(field.path): field.error for field in self.root.walk() if field.error}
        if value is ABSENT and not found:
            found = {"": "is required"}
        elif self.schema and not found:
            found = schemas.problems(self.schema, value)
        else:
            return found
        for path, cause in found.items():
            self._place(path, cause)
        return found

    def is_valid(self) -> bool:
        return self.is_bound and not self.errors

    def add_error(self, path: str, cause: str) -> None:
        self.errors[path] = cause
        self._place(path, cause)

    def _place(self, path: str, cause: str) -> None:
        fields = {format_path(field.path): field for field in self.root.walk()}
        around = [each for each in fields if path.startswith((f"{each}.", f"{each}["))]
        field = fields.get(path) or fields[max(around, key=len, default="")]
        field.error = field.error or (cause if path in fields else f"{path}: {cause}")

    @property
    def html(self) -> SafeString:
        context = {"field": self.root, "has_errors": bool(self.errors)}
        return mark_safe(render_to_string("fields/form.html", context))


def _defaults(shape: Shape) -> Any:
    if "default" in shape.schema or shape.type != "object":
        return shape.schema.get("default", ABSENT)
    given = {key: shape.child(key, ABSENT).schema.get("default") for key in shape.properties}
    return {key: given[key] for key in given if given[key] is not None} or ABSENT
