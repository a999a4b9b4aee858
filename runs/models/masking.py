"""The one place where secrets are masked: reading a column of a row.

The database holds the real values, which tools and models need. While a reader is set, as it is for every
HTTP request and every frame of a socket, each column that `masks` names reads masked. A view does nothing
to get this, and so cannot forget it. Inside a transaction that began after the reader was set, columns
read as stored, so an action never checks or copies a mask.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

from django.db import models
from django.db.models.query_utils import DeferredAttribute

from runs.protocol.masker import Masker


@dataclass(frozen=True)
class Column:
    """How a column is masked, given its session's masker, its row and its stored value."""

    mask: Callable[[Masker, Any, Any], Any] = lambda masker, row, value: masker.value(value)
    is_question: bool = False  # Part of what a request asks, which those who decide it must read.


ANY = Column()
MESSAGE = Column(lambda masker, row, body: masker.message(body))


class Reader(Protocol):
    def note(self, row: "Masked", query: object) -> None:
        """Called for each row that is loaded, so that the secrets of one query's rows are found together."""

    def may_mask(self, column: Column) -> bool: ...

    def masker_for(self, row: "Masked") -> Masker | None:
        """None if this reader may read the row as stored."""


current_reader: ContextVar[Reader | None] = ContextVar("current_reader", default=None)


@contextmanager
def read_by(reader: Reader | None) -> Iterator[None]:
    token = current_reader.set(reader)
    try:
        yield
    finally:
        current_reader.reset(token)


@contextmanager
def unmasked() -> Iterator[None]:
    """Read columns as stored, for code that uses the values without showing them. Also a decorator."""
    with read_by(None):
        yield


class UnmaskedRead(RuntimeError):
    """A bug: a query would hand a reader stored values that belong to no row, and so cannot be masked."""


M = TypeVar("M", bound="Masked")


class MaskedQuerySet(models.QuerySet[M]):
    def values(self, *fields: Any, **expressions: Any) -> Any:
        self._refuse_masked(fields or (() if expressions else self.model.masked_columns))
        return super().values(*fields, **expressions)

    def values_list(self, *fields: Any, **options: Any) -> Any:
        self._refuse_masked(fields or self.model.masked_columns)
        return super().values_list(*fields, **options)

    def _refuse_masked(self, names: Any) -> None:
        if (reader := current_reader.get()) is None:
            return
        for name in names:
            if (column := _column_at(self.model, str(name))) and reader.may_mask(column):
                raise UnmaskedRead(
                    f"{self.model.__name__}.{name} may hold secrets. Load rows with only(), or use "
                    "`with unmasked():` if the values are not shown."
                )


def _column_at(model: Any, path: str) -> Column | None:
    *relations, name = path.split("__")
    for relation in relations:
        fields = model._meta.get_fields() if model else ()
        model = next((field.related_model for field in fields if field.name == relation), None)
    return getattr(model, "masked_columns", {}).get(name)


class Masked(models.Model):
    """A row that holds something of a run. Name those columns with `masks`."""

    masked_columns: ClassVar[dict[str, Column]] = {}

    objects = MaskedQuerySet.as_manager()

    class Meta:
        abstract = True

    @property
    def run_id(self) -> Any:
        """The run whose session's secrets apply. With none, those of every run that the reader has loaded."""
        return getattr(self, "invocation_id", None)

    @classmethod
    def from_db(cls, db: Any, field_names: Any, values: Any, **options: Any) -> Self:
        row = super().from_db(db, field_names, values, **options)
        if reader := current_reader.get():
            reader.note(row, field_names)
        return row

    def refresh_from_db(self, *args: Any, **kwargs: Any) -> None:
        with unmasked():
            super().refresh_from_db(*args, **kwargs)

    def save_base(self, *args: Any, **kwargs: Any) -> None:
        with unmasked():
            super().save_base(*args, **kwargs)


class _MaskedAttribute(DeferredAttribute):
    """Keeps the stored value in the row, and the masked one beside it until either changes."""

    def __init__(self, field: Any, name: str, column: Column) -> None:
        super().__init__(field)
        self.name, self.column, self.cache_name = name, column, f"_masked_{name}"

    def __get__(self, row: Any, owner: Any = None) -> Any:
        if row is None:
            return self
        if self.name in row.__dict__:
            stored = row.__dict__[self.name]
        elif self.field:
            with unmasked():
                stored = super().__get__(row, owner)
        else:
            raise AttributeError(self.name)
        reader = current_reader.get()
        if not (stored and reader and reader.may_mask(self.column) and (masker := reader.masker_for(row))):
            return stored
        cached = row.__dict__.get(self.cache_name)
        if cached is None or cached[0] is not masker:
            with unmasked():
                cached = row.__dict__[self.cache_name] = (masker, self.column.mask(masker, row, stored))
        return cached[1]

    def __set__(self, row: Any, value: Any) -> None:
        row.__dict__[self.name] = value
        row.__dict__.pop(self.cache_name, None)


def masks(**columns: Column) -> Callable[[type[M]], type[M]]:
    """A class decorator that names a model's masked columns, and any plain attributes made from them."""

    def decorate(model: type[M]) -> type[M]:
        model.masked_columns = columns
        fields = {field.name: field for field in model._meta.local_fields}
        for name, column in columns.items():
            setattr(model, name, _MaskedAttribute(fields.get(name), name, column))
        return model

    return decorate
