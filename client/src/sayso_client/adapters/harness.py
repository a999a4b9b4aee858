"""react-agent-harness: give the runtime `steering` and `Trajectories()`; read its events through `report`."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import cache
from typing import Any

from harness import hitl
from harness.annotation import InMemoryAnnotationStore

from sayso_client.adapters.harness_events import EventRenderer
from sayso_client.encoding import Json, as_text, log_failure, plain, without_none
from sayso_client.errors import Aborted, Corrected, Denied, SaysoError
from sayso_client.requests import Permit
from sayso_client.runs import AsyncRun, BaseRun, current_run, require_run


class _Bridge:
    def __init__(self, run: BaseRun, risk: str | None, expires_in: float | None) -> None:
        self.run, self.risk, self.expires_in = run, risk, expires_in
        self.renderer = EventRenderer(run)
        self.agents: list[tuple[Any, list[str]]] = []  # Each with its unread guidance from tokens.
        self.trajectories: list[Any] = []

    async def request_approval(self, request: Any, guard: Any) -> Any:
        await asyncio.sleep(0.01)  # Parallel agents' events pass through a queue: let them arrive first.
        action = self.renderer.action(
            request.agent_id, request.step, request.tool, request.args, to_gate=True
        )
        action.call.is_claimed = True
        body = without_none(
            hitl_id=f"harness-{request.approval_id}",  # A resumed run asks again with the same id.
            tool_name=request.tool,
            arguments=plain(request.args),
            editable=False,
            data=without_none(risk_level=self.risk),
            expires_in=self.expires_in,
        )
        permit = Permit(self.run.connection, self.run, body, action.call)
        try:
            with _budget_suspended(guard):
                await self.run.connection.aperform(permit.obtain())
                await self.run.connection.aperform(permit.spend())
        except SaysoError as error:
            if type(error) is Denied and not error.reason:
                return hitl.ApprovalResponse(request.approval_id, approved=False)
            # A correction is the only way to get text to the model. The tool is skipped.
            correction = as_text(error.decision.value) if isinstance(error, Corrected) else str(error)
            self.renderer.drop_step(
                request.agent_id, request.step, "Not run: another call of its step was refused."
            )
            return hitl.ApprovalResponse(request.approval_id, approved=False, correction=correction)
        return hitl.ApprovalResponse(request.approval_id, approved=True)

    async def request_plan_approval(self, *, summary: str, guard: Any, **_: Any) -> Any:
        block, plan = self.renderer.proposed or (None, {"items": []})
        steps = [" — ".join(filter(None, (item["title"], item["note"]))) for item in plan["items"]]
        data = {"message": f"Run this plan? {summary}", "steps": steps, "risk_level": self.risk}
        flow = self.run.request_decision(
            "workflow_human", data, block_id=block and block.id, expires_in=self.expires_in
        )
        with _budget_suspended(guard):
            decision = await self.run.connection.aperform(flow)
        correction = as_text(decision.value) if decision.outcome == "replied" else None
        return hitl.PlanApprovalResponse(approved=decision.outcome == "approved", correction=correction)

    def is_allowed(self, tool: str, args: Json) -> bool:
        return False  # Sayso's rules decide. The harness's own would let `git` allow `git status && rm -r x`.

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

    def redirected(name: str, original: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(_bridges.get(current_run.get()), name, original)(
            *args, **kwargs
        )

    for name in ("request_approval", "request_plan_approval", "is_allowed"):
        setattr(hitl, name, redirected(name, getattr(hitl, name)))


async def report(
    events: AsyncIterable[Any], *, risk: str | None = None, expires_in: float | None = None
) -> AsyncIterator[Any]:
    """Pass on a runtime's events and show them on the current run's page. Approvals go to Sayso's inbox."""
    run = require_run()
    _take_over_approvals()
    bridge = _bridges[run] = _Bridge(run, risk, expires_in)
    try:
        async for event in events:
            with log_failure("an event"):
                bridge.renderer.render(vars(event))
            yield event
    finally:
        del _bridges[run]
    if run.aborted:
        raise Aborted("The run was aborted.")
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
