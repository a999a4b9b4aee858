"""Lets the log mask a run's secrets, which an exception from the agent's own code may quote.

Logging is set up before the models are, so this file imports none.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

from django.db import Error

from runs.protocol.masker import Masker

_CREDENTIALS_ONLY = Masker()
_find_masker: ContextVar[Callable[[], Masker] | None] = ContextVar("find_masker", default=None)


@contextmanager
def masking_tracebacks(find_masker: Callable[[], Masker] | None) -> Iterator[None]:
    """`find_masker` is called only if a traceback is logged."""
    token = _find_masker.set(find_masker)
    try:
        yield
    finally:
        _find_masker.reset(token)


def mask_for_log(text: str, *, has_traceback: bool = False) -> str:
    if has_traceback and (find_masker := _find_masker.get()):
        # The database may be what failed, and the line must be written all the same.
        with masking_tracebacks(None), suppress(Error):
            return find_masker().text(text)
    return _CREDENTIALS_ONLY.text(text)
