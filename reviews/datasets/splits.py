"""A seeded split that keeps each conversation on one side."""

import hashlib
from functools import lru_cache
from uuid import UUID

from reviews.datasets.export import Row
from reviews.datasets.report import Unusable
from reviews.datasets.selection import lineage
from runs.models import Invocation

SPLITS = ("train", "test")


class Splitter:
    def __init__(self, seed: int, test_share: float) -> None:
        self.seed, self.test_share = seed, test_share
        self._side_of = lru_cache(1024)(self._side_of_session)

    def side(self, row: Row) -> str:
        sides = {self._side_of(run.session_id) for run in (row.origin.run, row.origin.other_run) if run}
        if len(sides) > 1:
            raise Unusable("comparisons whose runs fall on both sides of the split")
        return sides.pop()

    def _side_of_session(self, session_id: UUID) -> str:
        digest = hashlib.sha256(f"{self.seed}:{_family(session_id)}".encode()).digest()
        return "test" if int.from_bytes(digest[:6]) < self.test_share * 2**48 else "train"


def _family(session_id: UUID) -> str:
    """A fork goes with the session it came from, and trials of one task go together."""
    visited = []
    while session_id not in visited:
        visited.append(session_id)
        first = Invocation.objects.filter(session_id=session_id).order_by("created_at", "id").first()
        if first is None:
            break
        origin = lineage(first)[-1]
        if origin is first and first.task_key:
            return first.task_key
        session_id = origin.session_id
    return str(session_id)
