"""A remote run's state between exchanges."""

from dataclasses import asdict, dataclass, field
from typing import Any, TypedDict

from runs.agui.remote.resumes import OpenInterrupt
from runs.models import HitlRequest, Invocation
from runs.protocol import state_keys
from runs.protocol.strict_json import Json


class SharedDecision(TypedDict):
    """A request over several calls, whose decision also answers the interrupts of their other calls."""

    hitl_id: str
    wording: str
    answers_left: int


@dataclass
class RemoteState:
    """Stored in `driver_state`. The field names are stored keys, so they cannot be renamed."""

    exchanges: int = 0
    waiting: list[OpenInterrupt] = field(default_factory=list)
    resume: Json | None = None  # The answers to `waiting`, fixed when their approvals were spent.
    doubt: str = ""  # Why the outcome of the last POST is unknown.
    doubt_request: str = ""  # The request that asks whether to send it again.
    unattended: int = 0  # Resumes in a row that no person answered.
    shared_decision: SharedDecision | None = None
    subgraph_calls: list[Json] = field(default_factory=list)  # Unanswered, and not in the thread's messages.

    @classmethod
    def of(cls, run: Invocation) -> "RemoteState":
        return cls(**run.driver_state.get(state_keys.REMOTE, {}))

    def update(self, run: Invocation, **changes: Any) -> None:
        """Apply the changes and store the state. Hold the run's lock."""
        vars(self).update(changes)
        run.driver_state = run.driver_state | {state_keys.REMOTE: asdict(self)}
        run.save(update_fields=["driver_state"])

    def requests(self, run: Invocation) -> list[HitlRequest]:
        """The requests of the open interrupts, in the order in which they were opened."""
        ids = [asked["hitl_id"] for interrupt in self.waiting for asked in interrupt["asked"]]
        found = {hitl_request.hitl_id: hitl_request for hitl_request in run.requests.filter(hitl_id__in=ids)}
        return [found[hitl_id] for hitl_id in ids]
