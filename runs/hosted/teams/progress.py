"""Where a team stands. It is kept in the run's `driver_state`, and changes only under the run's lock."""

from dataclasses import asdict, dataclass, field

from runs.models import Invocation
from runs.protocol.strict_json import Json

PENDING, RUNNING, WAITING, DONE, FAILED, SKIPPED = (
    "pending",
    "running",
    "waiting",
    "completed",
    "failed",
    "skipped",
)


@dataclass
class Progress:
    stage: str = "new"  # new, thinking (the model's turn), approving or running
    call: Json | None = None  # The model's call that the present plan will answer: id, name, block and index.
    refused_calls: list[Json] = field(default_factory=list)  # Its turn's other calls.
    asked: str = ""  # The id of the request for approval.
    is_route: bool = False
    tasks: list[Json] = field(default_factory=list)  # Of the last plan that was proposed or approved.
    states: dict[str, Json] = field(default_factory=dict)  # By task id: status, result, child or request.
    finished: list[Json] = field(default_factory=list)  # Tasks of earlier plans, with their results.
    failure: str = ""  # Why the last plan failed, until another succeeds.
    block_id: str = ""
    report: str = ""  # What the model is to be told of the reviewer's approval.
    plans: int = 0
    replans: int = 0
    bad_plans: int = 0

    @classmethod
    def of(cls, run: Invocation) -> "Progress":
        return cls(**run.driver_state.get("team", {}))

    def keep(self, run: Invocation) -> None:
        run.driver_state["team"] = asdict(self)
        run.save(update_fields=["driver_state"])

    def status_of(self, task_id: str) -> str:
        return self.states[task_id]["status"] if task_id in self.states else DONE

    def result_of(self, task_id: str) -> str:
        earlier = {task["id"]: task for task in self.finished}
        return (self.states.get(task_id) or earlier[task_id]).get("result", "")

    @property
    def finished_tasks(self) -> list[Json]:
        return [{name: value for name, value in task.items() if name != "result"} for task in self.finished]
