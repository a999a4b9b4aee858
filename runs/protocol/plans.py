"""A plan is `{summary, tasks: [{id, task, agent, depends_on}]}`."""

from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

from runs.protocol import schemas
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json

HUMAN = "human"  # In place of an agent: the task is a question to a person.
MOST_TASKS = 50


def plan_schema(agents: Sequence[str] | None = None) -> Json:
    agent = {"type": "string"} | ({"enum": [*agents, HUMAN]} if agents else {})
    strings = {"type": "array", "items": {"type": "string"}}
    task = {
        "id": {"type": "string", "description": "A short name, without spaces or commas."},
        "task": {"type": "string", "description": "What to do, in full."},
        "agent": agent | {"description": f"Who does it. '{HUMAN}' puts the task to a person, as a question."},
        "depends_on": strings | {"description": "Ids whose results it needs."},
    }
    tasks = {"type": "object", "properties": task, "required": ["id", "task", "agent"]}
    return {
        "type": "object",
        "properties": {"summary": {"type": "string"}, "tasks": {"type": "array", "items": tasks}},
        "required": ["tasks"],
    }


def check_plan(plan: Any, agents: Sequence[str], finished: Sequence[Json] = ()) -> Json:
    """The plan, normalized and without the finished tasks that it repeats. `Invalid` names the cause."""
    schemas.check_value(plan_schema(), plan, "plan")
    done = {task["id"]: task for task in finished}
    tasks: dict[str, Json] = {}
    for given in plan["tasks"]:
        task = {name: given[name].strip() for name in ("id", "task", "agent")}
        if task["id"] in done and all(done[task["id"]][name] == task[name] for name in task):
            continue
        _check_task(task, agents, tasks, done)
        tasks[task["id"]] = task | {"depends_on": list(dict.fromkeys(given.get("depends_on", [])))}
    if not 0 < len(tasks) <= MOST_TASKS:
        raise Invalid(f"A plan has 1 to {MOST_TASKS} tasks that are still to do, not {len(tasks)}.")
    for task in tasks.values():
        for needed in task["depends_on"]:
            if needed not in tasks and needed not in done:
                raise Invalid(f"The task '{task['id']}' depends on '{needed}', which is not in the plan.")
    try:
        stages(list(tasks.values()))
    except CycleError as error:
        raise Invalid(f"These tasks wait for each other in a cycle: {' → '.join(error.args[1])}.") from None
    return {"summary": plan.get("summary", "").strip(), "tasks": list(tasks.values())}


def _check_task(task: Json, agents: Sequence[str], earlier: Json, done: Json) -> None:
    name = task["id"]
    if not 0 < len(name) <= 60 or not name.isprintable() or {" ", ","} & set(name):
        raise Invalid(f"A task's id has 1 to 60 characters and no space or comma, unlike '{name[:80]}'.")
    if name in earlier:
        raise Invalid(f"Two tasks have the id '{name}'.")
    if name in done:
        raise Invalid(f"The task '{name}' has finished, and does not run again. Give new work a new id.")
    if not task["task"]:
        raise Invalid(f"The task '{name}' does not say what to do.")
    if task["agent"] not in (*agents, HUMAN):
        known = ", ".join([*agents, HUMAN])
        raise Invalid(f"The task '{name}' names the unknown agent '{task['agent']}'. These exist: {known}.")


def stages(tasks: Sequence[Json]) -> list[list[Json]]:
    """The tasks in groups, each of which depends only on earlier groups."""
    by_id = {task["id"]: task for task in tasks}
    sorter = TopologicalSorter(
        {task["id"]: [each for each in task["depends_on"] if each in by_id] for task in tasks}
    )
    sorter.prepare()
    found = []
    while ready := sorter.get_ready():
        found.append([task for task in tasks if task["id"] in ready])
        sorter.done(*ready)
    return found


def difference(before: Sequence[Json], after: Sequence[Json]) -> list[tuple[str, Json, Json | None]]:
    """`(added, changed, same or removed; the task; the old task, if changed)`."""
    old, kept = {task["id"]: task for task in before}, {task["id"] for task in after}
    rows: list[tuple[str, Json, Json | None]] = []
    for task in after:
        previous = old.get(task["id"])
        change = "added" if previous is None else "same" if previous == task else "changed"
        rows.append((change, task, previous if change == "changed" else None))
    return rows + [("removed", task, None) for task in before if task["id"] not in kept]
