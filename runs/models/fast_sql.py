"""Plain SQL for the few statements that every answer and every batch of events makes.

The ORM builds each statement again on every call, which for a table of forty columns takes ten times as long
as running it. This module caches them. Measured: an answer took 33 ms of CPU with it, and 81 ms without. Use
the ORM everywhere else.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from operator import attrgetter
from typing import Any, TypeVar

from django.db import DEFAULT_DB_ALIAS, connections, models

from runs.models.masking import unmasked

M = TypeVar("M", bound=models.Model)


def rows(model: type[M], *, lock: bool = False, defer: str = "", **equal: Any) -> list[M]:
    """As `filter(**equal)`, for values that are not None. A list stands for any of its items.

    `lock` is `select_for_update(no_key=True)`.
    """
    if [] in equal.values():
        return []
    database = connections[DEFAULT_DB_ALIAS]
    columns, names, converters = _columns(model, defer)
    matching, parameters = _matching(model, equal, database)
    locking = " FOR NO KEY UPDATE" if lock and database.features.has_select_for_update else ""
    with database.cursor() as cursor:
        cursor.execute(f"SELECT {columns} {matching}{locking}", parameters)
        found = [list(each) for each in cursor.fetchall()]
    for values in found:
        for position, column, convert in converters:
            values[position] = convert(values[position], column, database)
    return [model.from_db(DEFAULT_DB_ALIAS, names, values) for values in found]


def row(model: type[M], *, lock: bool = False, **equal: Any) -> M | None:
    return next(iter(rows(model, lock=lock, **equal)), None)


def exists(model: type[models.Model], **equal: Any) -> bool:
    database = connections[DEFAULT_DB_ALIAS]
    matching, parameters = _matching(model, equal, database)
    with database.cursor() as cursor:
        cursor.execute(f"SELECT 1 {matching} LIMIT 1", parameters)
        return cursor.fetchone() is not None


def insert(new: Sequence[models.Model]) -> None:
    """Store new rows in order, all of one model. Keys that the database gives them are not read back."""
    if new:
        _write(*_insert(type(new[0])), new)


def update(changed: Sequence[models.Model], names: Iterable[str]) -> None:
    """Store those fields of rows that exist, all of one model."""
    if changed:
        _write(*_update(type(changed[0]), tuple(dict.fromkeys(names))), changed)


def save(row: models.Model, *names: str) -> None:
    """As `row.save(update_fields=names)`, or all fields with no names. Hold the lock of the row's run.

    Unlike Django, it sends no signal, and does not notice if the row has been deleted.
    """
    if row._state.adding:
        row.save()
    else:
        update([row], names or [field.name for field in row._meta.fields if not field.primary_key])


def _field(model: type[models.Model], name: str) -> Any:
    return model._meta.get_field(name)


@unmasked()
def _write(statement: str, fields: list[Any], written: Sequence[models.Model]) -> None:
    database = connections[DEFAULT_DB_ALIAS]
    values = list(zip(*(_prepared(field, written, database) for field in fields), strict=True))
    with database.cursor() as cursor:
        if len(values) == 1:
            cursor.execute(statement, values[0])
        else:
            cursor.executemany(statement, values)


def _prepared(field: Any, written: Sequence[models.Model], database: Any) -> list[Any]:
    """One column's values for the database. Most are integers, or the same as in the row before."""
    is_integer = isinstance(field, models.IntegerField)
    column, previous, prepared = [], object(), None
    for value in map(attrgetter(field.attname), written):
        if value is not previous:
            is_ready = is_integer and type(value) is int
            previous, prepared = value, value if is_ready else field.get_db_prep_save(value, database)
        column.append(prepared)
    return column


def _matching(model: type[models.Model], equal: dict[str, Any], database: Any) -> tuple[str, list[Any]]:
    conditions, parameters = [], []
    for name, wanted in equal.items():
        field, values = _field(model, name), wanted if isinstance(wanted, list) else [wanted]
        conditions.append(f'"{field.column}" IN ({", ".join(["%s"] * len(values))})')
        parameters += [field.get_db_prep_value(value, database) for value in values]
    return f'FROM "{model._meta.db_table}" WHERE {" AND ".join(conditions)}', parameters


@cache
def _columns(model: type[models.Model], defer: str) -> tuple[str, list[str], list[Any]]:
    database = connections[DEFAULT_DB_ALIAS]
    fields = [field for field in model._meta.fields if field.name != defer]
    converters = [
        (position, column, convert)
        for position, column in enumerate(field.get_col(model._meta.db_table) for field in fields)
        for convert in database.ops.get_db_converters(column) + column.get_db_converters(database)
    ]
    return ", ".join(f'"{field.column}"' for field in fields), [field.attname for field in fields], converters


@cache
def _insert(model: type[models.Model]) -> tuple[str, list[Any]]:
    fields = [field for field in model._meta.fields if field is not model._meta.auto_field]
    columns, marks = ", ".join(f'"{field.column}"' for field in fields), ", ".join(["%s"] * len(fields))
    return f'INSERT INTO "{model._meta.db_table}" ({columns}) VALUES ({marks})', fields


@cache
def _update(model: type[models.Model], names: tuple[str, ...]) -> tuple[str, list[Any]]:
    fields, key = [_field(model, name) for name in names], model._meta.pk
    columns = ", ".join(f'"{field.column}" = %s' for field in fields)
    return f'UPDATE "{model._meta.db_table}" SET {columns} WHERE "{key.column}" = %s', [*fields, key]
