"""A team's progress, stored in the run's `driver_state`. Hold the run's lock to change it."""

from dataclasses import asdict, dataclass, field

from runs.models import Invocation
from runs.protocol import state_keys
from runs.protocol.state_keys import TeamStage
from runs.protocol.strict_json import Json

# The statuses of a task.
PENDING, RUNNING, WAITING = "pending", "running", "waiting"
DONE, FAILED, SKIPPED = "completed", "failed", "skipped"


@dataclass
class Progress:
    stage: str = TeamStage.NEW
    call: Json | None = None  # The model's call that the present plan will answer: id, name, block and index.
    refused_calls: list[Json] = field(default_factory=list)  # The other calls of that turn.
    asked: str = ""  # The id of the request for approval.
    is_route: bool = False
    tasks: list[Json] = field(default_factory=list)  # Of the last plan that was proposed or approved.
    states: dict[str, Json] = field(default_factory=dict)  # By task id: status, result, child or request.
    finished: list[Json] = field(default_factory=list)  # Tasks of earlier plans, with their results.
    failure: str = ""  # Why the last plan failed, until another succeeds.
    block_id: str = ""
    report: str = ""  # The note for the model about the reviewer's approval.
    plans: int = 0
    replans: int = 0
    bad_plans: int = 0

    @classmethod
    def of(cls, run: Invocation) -> "Progress":
        return cls(**run.driver_state.get(state_keys.TEAM, {}))

    def save(self, run: Invocation) -> None:
        run.driver_state[state_keys.TEAM] = asdict(self)
        run.save(update_fields=["driver_state"])

    def status_of(self, task_id: str) -> str:
        return self.states[task_id]["status"] if task_id in self.states else DONE

    def result_of(self, task_id: str) -> str:
        earlier = {task["id"]: task for task in self.finished}
        return (self.states.get(task_id) or earlier[task_id]).get("result", "")

    @property
    def finished_tasks(self) -> list[Json]:
        return [{name: value for name, value in task.items() if name != "result"} for task in self.finished]
