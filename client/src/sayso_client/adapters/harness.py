"""react-agent-harness: give the runtime `steering` and `Trajectories()`; read its events through `report`."""

import asyncio
import uuid
from collections.abc import AsyncIterable, AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

from agents.base import BaseAgent
from harness import hitl
from harness.annotation import InMemoryAnnotationStore
from tools.builtin.subagent import SubAgentTool

from sayso_client.adapters.harness_events import EventRenderer
from sayso_client.adapters.shared import ToolGate, current_or_own_run, intercept, is_for_model
from sayso_client.encoding import as_text, log_failure, plain
from sayso_client.errors import Aborted, Corrected, Denied, SaysoError
from sayso_client.runs import AsyncRun, BaseRun, current_run


class _Bridge:
    def __init__(self, run: BaseRun, gate: ToolGate) -> None:
        self.run, self.gate = run, gate
        self.renderer = EventRenderer(run)
        self.agents: list[tuple[Any, list[str]]] = []  # Each with its unread guidance from tokens.
        self.trajectories: list[Any] = []
        self.failure: SaysoError | None = None  # The harness turns an exception into an event.

    async def gate_action(self, agent: Any, state: Any, action: Any) -> Any:
        agent_id, marked = agent.config.agent_id, agent.config.hitl_tools
        self.run.transcript.tool_names.update(agent._tools)
        if isinstance(agent._tools.get(action.tool), SubAgentTool):
            self.gate = ToolGate(marked).under(self.gate)
        # Saved before the wait, so that a run resumed from its checkpoint asks again with the same id.
        action.approval_id = action.approval_id or str(uuid.uuid4())
        await agent._persist(state)
        await asyncio.sleep(0.01)  # Parallel agents' events pass through a queue: let them arrive first.
        permission = self.gate.permission(
            self.run,
            action.tool,
            action.args,
            is_marked=action.tool in marked,
            block=self.renderer.action(agent_id, state.step, action.tool, action.args, to_gate=True).call,
            hitl_id=f"harness-{action.approval_id}",
            editable=False,
        )
        try:
            with _budget_suspended(agent._guard):
                await permission.astart()
        except SaysoError as error:
            if not is_for_model(error):
                self.failure = error
                raise
            if type(error) is Denied and not error.reason:
                return hitl.ApprovalResponse(action.approval_id, approved=False)
            # A correction is the only way to get text to the model. The tool is skipped.
            correction = as_text(error.decision.value) if isinstance(error, Corrected) else str(error)
            self.renderer.drop_step(agent_id, state.step, "Not run: another call of its step was refused.")
            return hitl.ApprovalResponse(action.approval_id, approved=False, correction=correction)
        permission.block.is_claimed = True
        return hitl.ApprovalResponse(action.approval_id, approved=True) if permission.decision else None

    async def request_plan_approval(self, *, summary: str, guard: Any, **_: Any) -> Any:
        block, plan = self.renderer.proposed or (None, {"items": []})
        steps = [" — ".join(filter(None, (item["title"], item["note"]))) for item in plan["items"]]
        data = {"message": f"Run this plan? {summary}", "steps": steps, "risk_level": self.gate.risk}
        flow = self.run.request_decision(
            "workflow_human", data, block_id=block and block.id, expires_in=self.gate.expires_in
        )
        with _budget_suspended(guard):
            decision = await self.run.connection.aperform(flow)
        correction = as_text(decision.value) if decision.outcome == "replied" else None
        return hitl.PlanApprovalResponse(approved=decision.outcome == "approved", correction=correction)

    async def store_trajectories(self) -> None:
        """A run holds one conversation. If several agents worked, each gets a run of its own."""
        if len(self.trajectories) == 1:
            agent, messages = self.trajectories[0].agent_id, plain(self.trajectories[0].messages)
            block_ids = [self.renderer.reply_blocks.get((agent, str(each["content"]))) for each in messages]
            self.run.transcript.append(
                messages, block_ids=[blocks[0] if blocks else None for blocks in block_ids]
            )
            return
        for each in self.trajectories:
            start = {"agent": each.agent_id, "external": True, "input": each.goal}
            async with AsyncRun(self.run.connection, start | {"metadata": {"part_of": self.run.id}}) as part:
                part.messages(each.messages)
                part.text(each.answer)
                part.output, part.error = each.answer, each.error or None


_bridges: dict[BaseRun | None, _Bridge] = {}


@contextmanager
def _budget_suspended(guard: Any) -> Iterator[None]:
    guard.suspend()
    try:
        yield
    finally:
        guard.resume()


@cache
def _take_over_approvals() -> None:
    """Patch the harness's approval functions, which have no hook. Outside `report` the originals run."""

    def redirect(owner: Any, name: str, replacement: Any) -> None:
        def call(original: Any, *args: Any, **kwargs: Any) -> Any:
            bridge = _bridges.get(current_run.get())
            return replacement(bridge, *args, **kwargs) if bridge else original(*args, **kwargs)

        intercept(owner, name, call)

    # This also skips the harness's allow lists, which would let `git` allow `git status && rm -r x`.
    redirect(BaseAgent, "_gate_action", _Bridge.gate_action)
    redirect(hitl, "request_plan_approval", _Bridge.request_plan_approval)


async def report(
    events: AsyncIterable[Any],
    *,
    agent: str = "harness",
    risk: str | None = None,
    expires_in: float | None = None,
) -> AsyncIterator[Any]:
    """Pass on a runtime's events, and show them in the current run, or in a new run of `agent`."""
    _take_over_approvals()
    async with current_or_own_run(agent) as run:
        bridge = _bridges[run] = _Bridge(run, ToolGate((), risk, expires_in))
        try:
            async for event in events:
                with log_failure("an event"):
                    bridge.renderer.render(vars(event))
                yield event
        finally:
            del _bridges[run]
        if run.aborted:
            raise Aborted("The run was aborted.")
        if bridge.failure:
            raise bridge.failure
        with log_failure("the trajectories"):
            await bridge.store_trajectories()


@asynccontextmanager
async def _steered(agent: Any) -> AsyncIterator[None]:
    bridge = _bridges.get(current_run.get())
    if bridge is None:
        yield
        return
    token_guidance: list[str] = []

    # Collect guidance only as the agent reads its queue. Earlier, it could be marked delivered and then lost.
    async def drain(step: int) -> AsyncIterator[Any]:
        for guidance in await bridge.run.connection.aperform(bridge.run.collect_guidance()):
            bridge.renderer.guidance_from_sayso.add(guidance)
            for each, unread in bridge.agents:
                if guidance.is_from_token:  # `steer` would label the text as a human's.
                    unread.append(guidance.message)
                else:
                    each.steer(guidance)
        while token_guidance:
            await agent._working_memory.append("user", token_guidance.pop(0))
        async for event in type(agent)._drain_steering(agent, step):
            yield event

    agent._drain_steering = drain
    bridge.agents.append((agent, token_guidance))
    try:
        yield
    finally:
        bridge.agents.remove((agent, token_guidance))
        del agent._drain_steering


def steering(agent: Any) -> Any:
    """For `steering_source_factory`: guidance, pausing and aborting from the run's page."""
    return _steered(agent)


class Trajectories(InMemoryAnnotationStore):
    """For `annotation_store`: the messages go to Sayso, to be labelled and exported there."""

    def write(self, annotation: Any) -> Any:
        if bridge := _bridges.get(current_run.get()):
            bridge.trajectories.append(annotation)
        return super().write(annotation)
