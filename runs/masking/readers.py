"""Who may read secrets. Values are masked for everyone, apart from the three exceptions in this file."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any
from uuid import UUID

from django.db import DEFAULT_DB_ALIAS, connections

from runs.masking.sessions import SecretFinder
from runs.models import Caller, Driver, Invocation
from runs.models.access import AGENT
from runs.models.masking import Column, Masked, current_reader, read_by
from runs.models.replies import ReplyTransaction
from runs.protocol.errors import Refused
from runs.protocol.masker import Masker


class Reader:
    """Lasts for one response, or for a stream that calls `secrets.catch_up` as its runs progress."""

    def __init__(self, *, sees_questions: bool = False, is_agent: bool = False) -> None:
        self.sees_questions, self.is_agent = sees_questions, is_agent
        self.secrets = SecretFinder(for_agent=is_agent)
        self._loaded_with: dict[UUID, set[UUID]] = {}  # By run: those that the same query touched.
        self._last_query: dict[type, tuple[object, set[UUID]]] = {}
        self._drivers: dict[UUID, str] = {}
        self._of_all: tuple[list[Masker], Masker] = ([], self.secrets.plain)

    @contextmanager
    def reading(self) -> Iterator[None]:
        self._database = connections[DEFAULT_DB_ALIAS]
        self._transactions = len(self._database.atomic_blocks)
        try:
            with read_by(self):
                yield
        except Refused as refusal:
            # An action reads stored values, and its refusal may quote one.
            masker = self.masker_of_all()
            refusal.cause, refusal.args = masker.text(refusal.cause), (masker.text(str(refusal)),)
            raise

    def note(self, row: Masked, query: object) -> None:
        columns = vars(row)  # Not attributes, which would load a deferred column.
        if isinstance(row, Invocation) and "driver" in columns:
            self._drivers[row.id] = row.driver
        if run_id := row.pk if isinstance(row, Invocation) else columns.get("invocation_id"):
            last_query, together = self._last_query.get(type(row), (None, set()))
            if last_query is not query:
                self._last_query[type(row)] = (query, together := set())
            together.add(run_id)
            if len(together) >= len(self._loaded_with.get(run_id, ())):
                self._loaded_with[run_id] = together

    @property
    def is_in_action(self) -> bool:
        opened = self._database.atomic_blocks[self._transactions :]
        return any(not isinstance(each, ReplyTransaction) for each in opened)

    def may_mask(self, column: Column) -> bool:
        return not (self.is_in_action or (column.is_question and self.sees_questions))

    def masker_for(self, row: Masked) -> Masker | None:
        if (run_id := row.run_id) is None:
            return self.masker_of_all()
        return None if self._is_own_external_run(run_id) else self.masker_of(run_id)

    def masker_of(self, run_id: UUID) -> Masker:
        if self.secrets.masker_of(run_id) is None:
            self.secrets.read({run_id, *self._loaded_with.get(run_id, ())})
        return self.secrets.masker_of(run_id) or self.secrets.plain

    def masker_of_all(self) -> Masker:
        self.secrets.read([each for each in self._loaded_with if not self._is_own_external_run(each)])
        if (maskers := self.secrets.maskers()) != self._of_all[0]:
            self._of_all = (maskers, Masker.joining(maskers))
        return self._of_all[1]

    def _is_own_external_run(self, run_id: UUID) -> bool:
        """An external agent needs the arguments and the answers that it is to act on."""
        if self.is_agent and not self._drivers.get(run_id):
            self._drivers |= Invocation.objects.filter(id=run_id).values_list("id", "driver")
        return self.is_agent and self._drivers.get(run_id) == Driver.EXTERNAL


@contextmanager
def masked() -> Iterator[Reader]:
    """Read as an annotator does, even inside an action. For text that is sent or stored for others."""
    reader, outer = Reader(), current_reader.get()
    if isinstance(outer, Reader) and not (outer.is_agent or outer.is_in_action):
        reader = copy(outer)  # It shares what has been read, so a list costs no query for each row.
        reader.sees_questions = False
    with reader.reading():
        yield reader


@contextmanager
def reading_page(caller: Caller, rows: list[Any], *, is_for_deciding: bool) -> Iterator[None]:
    """Whoever decides a request reads what it asks, since nobody can approve what they have not seen."""
    reader = Reader(sees_questions=is_for_deciding and caller.may_answer)
    for row in rows:
        if isinstance(row, Masked):
            reader.note(row, rows)
    with reader.reading():
        yield


def api_reader(caller: Caller | None) -> Reader | None:
    """None for a reviewer's or an admin's token, whose program reads runs as they are stored."""
    if caller and caller.may_answer:
        return None
    return Reader(is_agent=caller is not None and caller.role == AGENT)


@contextmanager
def reading_api(caller: Caller | None) -> Iterator[None]:
    reader = api_reader(caller)
    with reader.reading() if reader else read_by(None):
        yield
