"""Guidance for frameworks that rebuild the model's input at every step."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from sayso_client.runs import BaseRun

T = TypeVar("T")


class Steering(Generic[T]):
    """Keeps each piece of guidance in the history, after the item that it first followed."""

    def __init__(self, run: BaseRun, mark_of: Callable[[T], object], as_item: Callable[[str], T]) -> None:
        self.run, self.mark_of, self.as_item = run, mark_of, as_item
        self.pieces: list[tuple[object, T]] = []

    async def weave(self, history: Sequence[T]) -> list[T]:
        for guidance in await self.run.connection.aperform(self.run.collecting_guidance()):
            self.pieces.append((self.mark_of(history[-1]), self.as_item(guidance.message)))
        places = {self.mark_of(item): at for at, item in enumerate(history)} if self.pieces else {}
        woven = []
        for at, item in enumerate(history):
            woven.append(item)
            woven += [piece for mark, piece in self.pieces if places.get(mark, len(history) - 1) == at]
        return woven
