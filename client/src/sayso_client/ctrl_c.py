"""Passes Ctrl-C on to a framework's worker threads.

Python interrupts only the main thread, which then waits for its workers. A worker that waits for a decision
would keep the process alive, and run the tool if someone approved it.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType
from typing import Any

_CHECK_SECONDS = 0.1

_pressed: ContextVar[threading.Event | None] = ContextVar("sayso_ctrl_c", default=None)


@contextmanager
def relayed() -> Iterator[None]:
    """A program's own handler is left alone, because it may not mean to stop."""
    if not _is_main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    pressed = threading.Event()

    def handle(number: int, frame: FrameType | None) -> None:
        pressed.set()
        raise KeyboardInterrupt

    token = _pressed.set(pressed)
    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        _pressed.reset(token)
        if signal.getsignal(signal.SIGINT) is handle:
            signal.signal(signal.SIGINT, signal.default_int_handler)


class Listener:
    """Raises `KeyboardInterrupt` in a worker only once, so that it can still cancel its request."""

    def __init__(self) -> None:
        self._pressed = None if _is_main_thread() else _pressed.get()

    def call(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        if (pressed := self._pressed) is None:
            return function(*args, **kwargs)
        future: Future[Any] = Future()

        def work() -> None:
            try:
                future.set_result(function(*args, **kwargs))
            except Exception as error:
                future.set_exception(error)

        if not pressed.is_set():
            threading.Thread(target=work, name="sayso-call", daemon=True).start()
        while not pressed.is_set():
            if future.done():
                return future.result()
            wait([future], _CHECK_SECONDS)
        self._pressed = None
        raise KeyboardInterrupt


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
