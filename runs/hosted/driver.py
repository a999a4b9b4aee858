"""The hosted driver: finish the open turn's tool calls, call the model, and repeat until it calls no tool."""

import logging

from runs.actions.leases import Lease, LeaseLost, fail
from runs.actions.runs import end_run
from runs.agent.team import Team
from runs.hosted import registry, tool_calls
from runs.hosted.compaction import Compactor
from runs.hosted.prompts import ProviderFailed, offer_for, tools_of_open_turn
from runs.hosted.providers import ModelError, Stopped
from runs.hosted.run_context import RunContext
from runs.hosted.steps import FILTERED, StreamedReply, fail_filtered_run, prepare_step, store_turn
from runs.hosted.teams.leading import run_team
from runs.hosted.tool_calls import Outcome
from runs.hosted.tool_scheduler import ToolScheduler
from runs.hosted.workspace.opening import open_workspace
from runs.models import Invocation, Message, State
from runs.models.calls import ToolCall
from runs.worker.event_buffer import EventBuffer
from runs.workspace.errors import Unusable

CUT_OFF = "The call was cut off at the model's limit on length, so the tool did not run. Send less at a time."

logger = logging.getLogger(__name__)


def drive(lease: Lease) -> None:
    agent = registry.find(lease.invocation.agent)
    if agent is None:
        cause = f"SAYSO_AGENTS no longer has an agent named '{lease.invocation.agent}', so nothing ran."
        fail(lease, f"{cause} Restore it, restart Sayso, and retry the run.")
        return
    try:
        with EventBuffer(lease) as events:
            if isinstance(agent, Team):
                run_team(agent, RunContext(agent, events))
            else:
                run_agent(RunContext(agent, events))
    except Stopped:
        raise LeaseLost from None
    except (ModelError, Unusable) as error:
        fail(lease, str(error))
    except ProviderFailed as error:
        logger.exception("A context provider of %s failed", agent.name)
        fail(lease, str(error))


def run_agent(context: RunContext) -> None:
    agent, run, compactor = context.agent, context.lease.invocation, None
    if agent.workspace:
        open_workspace(context, agent.workspace)
    if run.steps and not ToolScheduler(context, tools_of_open_turn(agent, run)).finish_turn():
        return
    while True:
        with context.events.held() as run:
            if not prepare_step(context, run):
                return
        compactor = compactor or Compactor(context)
        offer = offer_for(agent, run, run.steps + 1, context.history.refresh().exchanges)
        turn = compactor.take_turn(offer)
        with context.events.held() as run:
            compactor.save_estimates(run)
            _handle_reply(context, run, turn)
        if run.has_ended:
            return
        if turn.reply.message.get("tool_calls") and not ToolScheduler(context, offer.tools).finish_turn():
            return


def _handle_reply(context: RunContext, run: Invocation, turn: StreamedReply) -> None:
    """Store the reply and end the run in one transaction, so that no guidance can arrive between the two."""
    reply = turn.reply
    if reply.finish_reason == "content_filter":
        turn.blocks.discard()
        turn.blocks.notice("content_filter", FILTERED, recoverable=False)
        context.events.write(run)
        fail_filtered_run(run, turn)
        return
    message = store_turn(context, run, turn)
    if message.body.get("tool_calls"):
        _store_calls(run, message, turn)
    elif not run.guidance.filter(delivered_at=None).exists():
        end_run(run, State.COMPLETED, output=message.body.get("content") or reply.refusal)


def _store_calls(run: Invocation, message: Message, turn: StreamedReply) -> None:
    stored = ToolCall.objects.bulk_create(
        ToolCall(
            invocation=run,
            message=message,
            position=position,
            call_id=each["id"],
            name=each["function"]["name"],
            block_id=turn.blocks.calls[position],
        )
        for position, each in enumerate(message.body["tool_calls"])
    )
    for call in stored:
        if call.call_id in turn.reply.cut_calls:
            tool_calls.finish(call, Outcome(CUT_OFF, "failed"))
