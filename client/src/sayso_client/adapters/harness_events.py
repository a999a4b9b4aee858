"""Renders react-agent-harness's events as blocks. Events are dicts, so a recorded trace works too."""

import json
from dataclasses import dataclass

from sayso_client.blocks import Block, ToolCall
from sayso_client.encoding import Json
from sayso_client.runs import BaseRun

_FAILED = ("Tool error (", "Error: tool '")
_REJECTED = "Tool rejected by human"


@dataclass(eq=False)
class Action:
    """A call that awaits its observation. Events carry no call id, so agent, step and tool identify it."""

    agent: str
    step: int
    call: ToolCall
    is_announced: bool = False


class EventRenderer:
    def __init__(self, run: BaseRun) -> None:
        self.run = run
        self.actions: list[Action] = []
        self.reply_blocks: dict[tuple[str, str], list[str]] = {}  # Block ids by agent and reply.
        self.proposed: tuple[Block, Json] | None = None
        self.guidance_from_sayso: set[str] = set()  # The server already shows these.
        self._latest_reply_blocks: dict[str, list[str]] = {}
        self._plan: Block | None = None
        self._planner = ""
        self._tasks: list[Json] = []
        self._parents: dict[str, Block] = {}  # The parent block of each delegation or agent.

    def render(self, event: Json) -> None:
        kind = getattr(event["type"], "value", event["type"])
        if handler := getattr(self, f"_on_{kind}", None):
            payload = event["payload"]
            handler(event["agent_id"], payload | {"error": event.get("error") or payload.get("error")})

    def action(
        self, agent: str, step: int, tool: str, args: Json, *, to_gate: bool, parent: Block | None = None
    ) -> Action:
        """The action's event and its approval may come in either order; the first creates its block."""
        wanted = (agent, step, tool, args)
        for each in self.actions:
            is_free = not (each.call.is_claimed if to_gate else each.is_announced)
            if is_free and (each.agent, each.step, each.call.name, each.call.arguments) == wanted:
                return each
        self.actions.append(Action(agent, step, self.run.tool(tool, args, parent=parent)))
        return self.actions[-1]

    def drop_step(self, agent: str, step: int, reason: str) -> None:
        """A correction makes the harness discard all of a step's calls, even those already approved."""
        for each in [each for each in self.actions if (each.agent, each.step) == (agent, step)]:
            self.actions.remove(each)
            if not each.call.has_ended:
                each.call.end("skipped", reason)
                if each.call.on_result:
                    each.call.on_result(reason, True)

    def _parent(self, agent: str, payload: Json) -> Block | None:
        if delegated := self._parents.get(payload.get("invocation_id", "")):
            return delegated
        if agent not in self._parents:
            waiting = (
                task for task in self._tasks if task["agent_id"] == agent and task["status"] == "pending"
            )
            if task := next(waiting, None):
                self._set_status(task, "in_progress")
                data = {"agent": agent, "task": task["instruction"], "status": "running"}
                self._parents[agent] = self.run.block("sub_agent", data)
            elif self._plan and agent != self._planner:  # Working on a task from a replan.
                self._parents[agent] = self.run.block("sub_agent", {"agent": agent, "status": "running"})
        return self._parents.get(agent)

    def _set_status(self, task: Json, status: str) -> None:
        task["status"] = status
        if self._plan:
            self._plan.patch({f"items[{self._tasks.index(task)}].status": status})

    def _on_route(self, agent: str, payload: Json) -> None:
        self.run.thinking(f"Routed to {agent}: {payload['rationale']}")

    def _on_plan(self, agent: str, payload: Json) -> None:
        self._tasks = [task | {"status": "pending"} for task in payload["plan"].get("tasks", ())]
        items = [
            {"id": task["id"], "title": task["instruction"], "note": task["agent_id"], "status": "pending"}
            for task in self._tasks
        ]
        data = {"summary": payload["plan"].get("rationale"), "status": "in_progress"}
        self._plan, self._planner = self.run.block("plan", data | {"items": items}), agent

    def _on_plan_proposed(self, agent: str, payload: Json) -> None:
        items = [
            {
                "title": step.get("intent") or step.get("tool"),
                "note": _planned_call(step),
                "status": "pending",
            }
            for step in payload["plan"]["steps"]
        ]
        data = {"summary": payload["plan"]["summary"], "items": items}
        self.proposed = self.run.block("plan", data), data

    def _on_replan(self, agent: str, payload: Json) -> None:
        # The event does not say what the new tasks are. Each is added to the plan as it ends.
        for task in self._tasks:
            if task["status"] == "pending":
                self._set_status(task, "skipped")
        self.run.thinking(
            f"Replanned after {payload['trigger_task']}: {payload['new_task_count']} new tasks."
        )

    def _on_context(self, agent: str, payload: Json) -> None:
        self.run.add_usage(payload.get("tokens_in"), payload.get("tokens_out"))

    def _on_memory(self, agent: str, payload: Json) -> None:
        self.run.thinking("Summarised its working memory.", parent=self._parent(agent, payload))

    def _on_resumed(self, agent: str, payload: Json) -> None:
        self.run.thinking(
            f"Resumed from a checkpoint at step {payload['step']}.", parent=self._parent(agent, payload)
        )

    def _on_thought(self, agent: str, payload: Json) -> None:
        parent, response = self._parent(agent, payload), payload["response"] or {}
        block_ids = self._latest_reply_blocks[agent] = self.reply_blocks[
            agent, json.dumps(response, default=str)
        ] = []
        if payload["thought"]:
            block_ids.append(self.run.thinking(payload["thought"], parent=parent).id)
        if response.get("action") == "finish":
            block_ids.insert(0, self.run.text(str(response.get("answer", "")), parent=parent).id)

    def _on_action(self, agent: str, payload: Json) -> None:
        parent = self._parent(agent, payload)
        if parent is None:  # In a recorded trace, a corrected step shows only by never being observed.
            self.drop_step(agent, payload["step"] - 1, "Not run: a person corrected this step.")
        action = self.action(
            agent, payload["step"], payload["tool"], payload["args"], to_gate=False, parent=parent
        )
        action.is_announced = True
        self._latest_reply_blocks.get(agent, []).insert(0, action.call.id)

    def _on_observation(self, agent: str, payload: Json) -> None:
        text, wanted = payload["observation"], (agent, payload["step"], payload["tool"])
        action = next(
            (each for each in self.actions if (each.agent, each.step, each.call.name) == wanted), None
        )
        if action is None:  # Approved before a checkpoint, and run after the resume.
            action = self.action(*wanted, {}, to_gate=False, parent=self._parent(agent, payload))
        self.actions.remove(action)
        if text.startswith(_REJECTED) and not action.call.has_ended:
            action.call.end("denied", text)
        action.call.result(text, is_error=text.startswith(_FAILED))

    def _on_human_guidance(self, agent: str, payload: Json) -> None:
        if payload["text"] not in self.guidance_from_sayso:
            data = {"content": payload["text"], "status": "delivered", "step": payload["step"]}
            self.run.block("guidance", data, parent=self._parent(agent, payload))

    def _on_subagent_start(self, agent: str, payload: Json) -> None:
        callers = [each.call for each in self.actions if payload["task"] in each.call.arguments.values()]
        data = {"agent": agent, "task": payload["task"], "status": "running"}
        self._parents[payload["invocation_id"]] = self.run.block(
            "sub_agent", data, parent=next(iter(callers), None)
        )

    def _on_subagent_done(self, agent: str, payload: Json) -> None:
        if parent := self._parents.pop(payload["invocation_id"], None):
            parent.patch(
                {"status": "completed" if payload["success"] else "failed", "error": payload["error"]}
            )

    def _on_task_done(self, agent: str, payload: Json) -> None:
        if "task_id" not in payload:
            if "invocation_id" not in payload:
                self.run.output, self.run.error = payload["answer"], None
            return
        status = "completed" if payload["success"] else "failed"
        if parent := self._parents.pop(agent, None):
            parent.patch({"status": status, "error": payload["error"]})
        if task := next((task for task in self._tasks if task["id"] == payload["task_id"]), None):
            self._set_status(task, status)
        elif self._plan:
            self._tasks.append({"id": payload["task_id"], "agent_id": agent, "status": status})
            item = {"id": payload["task_id"], "title": payload["answer"], "note": agent, "status": status}
            self._plan.delta({"items": [item]})

    def _on_synthesis(self, agent: str, payload: Json) -> None:
        self.run.text(payload["answer"])

    def _on_done(self, agent: str, payload: Json) -> None:
        self.run.output, self.run.error = payload.get("answer"), None
        if payload.get("cost_usd"):
            self.run.usage["cost"] = payload["cost_usd"]
        if self._plan:
            self._plan.patch({"status": "completed"})

    def _on_error(self, agent: str, payload: Json) -> None:
        parent = self._parent(agent, payload)
        self.run.block(
            "error", {"message": payload["error"], "recoverable": parent is not None}, parent=parent
        )
        if parent is None:
            self.run.error = payload["error"]


def _planned_call(step: Json) -> str | None:
    if not step.get("tool"):
        return None
    known = step.get("args") is not None
    return f"{step['tool']} {json.dumps(step['args']) if known else '(arguments chosen when it runs)'}"
