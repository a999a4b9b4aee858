"""A team's progress in `driver_state`, and the running of its approved plan. Hold the run's lock."""

from dataclasses import asdict, dataclass, field

from runs.actions.events import show
from runs.actions.requests import Question, mark_delivered, open_request
from runs.hosted import outcomes
from runs.hosted.delegation import collect_child, start_child
from runs.models import HitlRequest, Invocation, State, Status
from runs.protocol import state_keys
from runs.protocol.answers import Decision, RequestType
from runs.protocol.errors import Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.plans import HUMAN, stages
from runs.protocol.state_keys import TeamStage
from runs.protocol.strict_json import Json

RESULT_CHARACTERS = 20_000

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


def begin(run: Invocation, progress: Progress, plan: Json, reason: str = "") -> None:
    progress.plans += 1
    progress.stage, progress.tasks = TeamStage.RUNNING, plan["tasks"]
    progress.block_id = f"plan-{progress.plans}"
    progress.states = {task["id"]: {"status": PENDING} for task in progress.tasks}
    title = f"routed to {progress.tasks[0]['agent']}" if progress.is_route else plan["summary"]
    data = {"title": title, "reason": reason, "status": RUNNING, "items": _items(progress)}
    show(run, BlockEvent(progress.block_id, data=data, kind="plan"))


def advance(run: Invocation, progress: Progress, max_parallel: int) -> bool:
    """Collect ended tasks and start ready ones. Return True once the plan is over."""
    before = _items(progress)
    for task in progress.tasks:
        _collect(run, progress.states[task["id"]])
    for task in (task for stage in stages(progress.tasks) for task in stage):
        state, needs = progress.states[task["id"]], set(map(progress.status_of, task["depends_on"]))
        running = sum(each["status"] == RUNNING for each in progress.states.values())
        if state["status"] != PENDING:
            continue
        if needs & {FAILED, SKIPPED}:
            state.update(status=SKIPPED, result="A task that it depends on failed.")
        elif needs <= {DONE} and (task["agent"] == HUMAN or running < max_parallel):
            _start(run, progress, task)
    statuses = {state["status"] for state in progress.states.values()}
    is_over = not statuses & {PENDING, RUNNING, WAITING}
    if (items := _items(progress)) != before:
        status = RUNNING if not is_over else DONE if statuses == {DONE} else FAILED
        show(run, BlockEvent(progress.block_id, "patch", {"items": items, "status": status}))
    return is_over


def conclude(progress: Progress) -> str:
    """Move completed tasks to `finished`, so that no later plan repeats them. Return the model's report."""
    report = "\n\n".join(
        f"## {task['id']} ({task['agent']}): {progress.status_of(task['id'])}\n"
        f"{progress.result_of(task['id'])}"
        for task in progress.tasks
    )
    failed = [task_id for task_id, state in progress.states.items() if state["status"] == FAILED]
    causes = (f"The task '{each}' failed: {progress.result_of(each)[:500]}" for each in failed)
    progress.failure = " ".join(causes)
    done = [task for task in progress.tasks if progress.status_of(task["id"]) == DONE]
    progress.finished += [task | {"result": progress.result_of(task["id"])} for task in done]
    progress.tasks, progress.states = [task for task in progress.tasks if task not in done], {}
    return report


def _start(run: Invocation, progress: Progress, task: Json) -> None:
    state = progress.states[task["id"]]
    given = "\n\n".join(f"Result of '{each}':\n{progress.result_of(each)}" for each in task["depends_on"])
    if task["agent"] == HUMAN:
        data = {"message": task["task"]} | ({"context": given} if given else {})
        question = Question(
            hitl_type=RequestType.WORKFLOW_HUMAN, data=data, node_id=task["id"], wakes_alone=True
        )
        state.update(status=WAITING, request=str(open_request(run, question).id))
        return
    goal = f"This is part of a larger goal:\n{run.input}" if run.input and not progress.is_route else ""
    try:
        brief = "\n\n".join(filter(None, [task["task"], goal, given]))
        child = start_child(run, task["agent"], brief)
        state.update(status=RUNNING, child=str(child.id))
        show(run, BlockEvent(child.parent_block_id, "patch", {"task": task["task"]}))
    except Invalid as error:
        state.update(status=FAILED, result=str(error))


def _collect(run: Invocation, state: Json) -> None:
    if state["status"] == RUNNING and (child := collect_child(run, state["child"])):
        text = outcomes.from_child(child).output
        cut = f"\n[Cut: the result has {len(text):,} characters.]" if len(text) > RESULT_CHARACTERS else ""
        status = DONE if child.state == State.COMPLETED else FAILED
        state.update(status=status, result=text[:RESULT_CHARACTERS] + cut)
    elif state["status"] == WAITING and (hitl_request := resolved(run, state["request"])):
        is_accepted = hitl_request.status == Status.ANSWERED and hitl_request.decision != Decision.DENY
        state.update(status=DONE if is_accepted else FAILED, result=outcomes.answered(hitl_request).output)


def resolved(run: Invocation, request_id: str) -> HitlRequest | None:
    """Return the request if it is resolved, and mark it delivered so that its answer cannot be withdrawn."""
    hitl_request = run.requests.exclude(status=Status.PENDING).filter(id=request_id).first()
    if hitl_request:
        hitl_request.invocation = run
        mark_delivered(hitl_request)
    return hitl_request


def _items(progress: Progress) -> list[Json]:
    items = []
    for task in [*progress.finished, *progress.tasks]:
        status = progress.status_of(task["id"])
        note = {"error": progress.result_of(task["id"])[:300]} if status in (FAILED, SKIPPED) else {}
        item = {"id": task["id"], "title": task["task"]} | {key: task[key] for key in ("agent", "depends_on")}
        items.append(item | {"status": status} | note)
    return items
