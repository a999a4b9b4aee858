"""The agent loop: finish the open turn's tool calls, call the model, and repeat until it calls no tool."""

from runs.actions.runs import end_run
from runs.hosted import tool_calls
from runs.hosted.compaction import Compactor
from runs.hosted.prompts import offer_for, tools_of_open_turn
from runs.hosted.run_context import RunContext
from runs.hosted.steps import FILTERED, StreamedReply, fail_filtered_run, prepare_step, store_turn
from runs.hosted.tool_calls import Outcome
from runs.hosted.tool_scheduler import ToolScheduler
from runs.models import Invocation, Message, State
from runs.models.calls import ToolCall

CUT_OFF = "The call was cut off at the model's limit on length, so the tool did not run. Send less at a time."


def run_agent(context: RunContext) -> None:
    agent, run, compactor = context.agent, context.lease.invocation, None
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
