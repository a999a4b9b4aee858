"""A tool's validators are the user's code, so they run between a turn's transactions, never in one."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from runs.protocol.errors import Invalid

T = TypeVar("T")


class NotValidatedYet(Exception):
    """Leave the call as it is. It has its result in the next transaction."""


class Validations:
    def __init__(self) -> None:
        self.wanted: dict[Hashable, Callable[[], Any]] = {}
        self._results: dict[Hashable, Any] = {}

    def result(self, key: Hashable, validate: Callable[[], T]) -> T:
        """Under the lock: what `validate` returned or raised, once `run_wanted` has called it."""
        if key not in self._results:
            self.wanted[key] = validate
            raise NotValidatedYet
        if isinstance(result := self._results[key], Invalid):
            raise result
        return result  # type: ignore[no-any-return]

    def forget(self, key: Hashable) -> None:
        del self._results[key]

    def run_wanted(self) -> None:
        wanted, self.wanted = self.wanted, {}
        for key, validate in wanted.items():
            try:
                self._results[key] = validate()
            except Invalid as error:
                self._results[key] = error
