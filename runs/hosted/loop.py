"""The hosted driver: finish the open turn's calls, ask the model, and so on until it has no more."""

import logging

from runs.actions.leases import Lease
from runs.actions.runs import end_run
from runs.agent.agents import Agent
from runs.hosted import tool_calls
from runs.hosted.compaction import Compactor
from runs.hosted.model_calls import end_model_call
from runs.hosted.prompts import offer_for, tools_of_open_turn
from runs.hosted.run_context import RunContext
from runs.hosted.steps import StreamedReply, facts_of, pass_boundary, store_turn
from runs.hosted.tool_calls import Outcome
from runs.hosted.tool_scheduler import ToolScheduler
from runs.models import Invocation, Message, State
from runs.models.calls import ToolCall

logger = logging.getLogger(__name__)

FILTERED = "The provider's content filter stopped the reply."
CUT_OFF = "The call was cut off at the model's limit on length, so the tool did not run. Send less at a time."


def converse(agent: Agent, lease: Lease) -> None:
    with RunContext(agent, lease) as work:
        run, memory = lease.invocation, None
        if run.steps and not ToolScheduler(work, tools_of_open_turn(agent, run)).finish_turn():
            return
        while True:
            with work.held() as run:
                if not pass_boundary(work, run):
                    return
            memory = memory or Compactor(work)
            offer = offer_for(agent, run, run.steps + 1, work.history.refresh().exchanges)
            turn = memory.take_turn(offer)
            with work.held() as run:
                memory.keep_measures(run)
                _act_on(work, run, turn)
            if run.has_ended:
                return
            if turn.reply.message.get("tool_calls") and not ToolScheduler(work, offer.tools).finish_turn():
                return


def _act_on(work: RunContext, run: Invocation, turn: StreamedReply) -> None:
    """One transaction stores the reply and ends the run, so guidance comes either before it or too late."""
    reply = turn.reply
    if reply.finish_reason == "content_filter":
        turn.blocks.break_off()
        turn.blocks.notice("content_filter", FILTERED, recoverable=False)
        work.write(run)
        end_model_call(run, turn.call, error=FILTERED, **facts_of(reply))
        end_run(run, State.FAILED, error=FILTERED)
        return
    message = store_turn(work, run, turn)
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
