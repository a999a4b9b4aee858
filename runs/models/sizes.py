"""The sizes of rows, computed in the database so that the rows need not be loaded."""

from typing import Any

from django.db.models import BigIntegerField, Func, Model, Value
from django.db.models.expressions import Combinable


class Bytes(Func):
    """The stored size of a text column. NULL is 0."""

    template = "COALESCE(OCTET_LENGTH(%(expressions)s), 0)"
    output_field = BigIntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **options: Any) -> Any:
        template = "COALESCE(LENGTH(CAST(%(expressions)s AS BLOB)), 0)"
        return self.as_sql(compiler, connection, template=template, **options)


def stored_bytes(model: type[Model], *, through: str = "", without: tuple[str, ...] = ()) -> Combinable:
    """The sum of a model's text and JSON columns. `through` is the path to it, such as `invocation__`."""
    total: Combinable = Value(0, BigIntegerField())
    for field in model._meta.concrete_fields:
        if field.get_internal_type() == "TextField" and field.name not in without:
            total += Bytes(through + field.name)
    return total
