"""Guidance for frameworks that rebuild the model's input at every step."""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from sayso_client.connection import Flow
from sayso_client.runs import BaseRun

T = TypeVar("T")


class GuidanceHistory(Generic[T]):
    """Inserts each guidance message into every later history, after the item that it first followed."""

    def __init__(self, run: BaseRun, key_of: Callable[[T], object], as_item: Callable[[str], T]) -> None:
        self.run, self.key_of, self.as_item = run, key_of, as_item
        self.messages: list[tuple[object, T]] = []

    async def merge_into(self, history: Sequence[T]) -> list[T]:
        return await self.run.connection.aperform(self.merging(history))

    def merging(self, history: Sequence[T]) -> Flow[list[T]]:
        for guidance in (yield from self.run.collect_guidance()):
            self.messages.append((self.key_of(history[-1]), self.as_item(guidance.message)))
        positions = {self.key_of(item): index for index, item in enumerate(history)} if self.messages else {}
        merged = []
        for index, item in enumerate(history):
            merged.append(item)
            merged += [
                message for key, message in self.messages if positions.get(key, len(history) - 1) == index
            ]
        return merged
