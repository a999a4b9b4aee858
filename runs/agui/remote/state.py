from dataclasses import asdict, dataclass, field
from typing import Any, TypedDict

from runs.agui.remote.resumes import Waiting
from runs.models import HitlRequest, Invocation
from runs.protocol.strict_json import Json


class SharedDecision(TypedDict):
    """A request over several calls, whose decision also answers the interrupts of their other calls."""

    hitl_id: str
    wording: str
    answers_left: int


@dataclass
class Memory:
    """What a remote run keeps in `driver_state` between attempts."""

    exchanges: int = 0
    waiting: list[Waiting] = field(default_factory=list)
    resume: Json | None = None  # The answers to `waiting`, fixed when their approvals were spent.
    doubt: str = ""  # Why nobody knows what the agent did with the last POST.
    doubt_request: str = ""  # The request that asks whether to send it again.
    unattended: int = 0  # Resumes in a row that no person had a part in.
    shared_decision: SharedDecision | None = None
    subgraph_calls: list[Json] = field(
        default_factory=list
    )  # Unanswered, and in none of the thread's messages.

    @classmethod
    def of(cls, run: Invocation) -> "Memory":
        return cls(**run.driver_state.get("remote", {}))

    def update(self, run: Invocation, **changes: Any) -> None:
        """Change and store it, on a locked run."""
        vars(self).update(changes)
        run.driver_state = run.driver_state | {"remote": asdict(self)}
        run.save(update_fields=["driver_state"])

    def requests(self, run: Invocation) -> list[HitlRequest]:
        """Those of the open interrupts, in the order in which they were asked."""
        ids = [asked["hitl_id"] for interrupt in self.waiting for asked in interrupt["asked"]]
        found = {hitl_request.hitl_id: hitl_request for hitl_request in run.requests.filter(hitl_id__in=ids)}
        return [found[hitl_id] for hitl_id in ids]
