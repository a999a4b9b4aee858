"""One step: the boundary before it, the model's reply, and the record of both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from runs.actions.control import deliver_guidance
from runs.actions.leases import release
from runs.actions.messages import append_messages
from runs.agent.tools import Tool
from runs.conversation.history import Entry, bodies, references
from runs.hosted import registry
from runs.hosted.budgets import may_take_step
from runs.hosted.model_calls import begin_model_call, close_interrupted_call, end_model_call
from runs.hosted.providers import ModelError, ModelSettings, Piece, Reply, ask_model
from runs.hosted.run_context import RunContext
from runs.hosted.streaming import ReplyBlocks
from runs.models import Invocation, Message, ModelCall
from runs.protocol.strict_json import Json
from runs.worker.event_buffer import release_connection


@dataclass(frozen=True)
class StreamedReply:
    """A reply that is drawn but not yet stored."""

    call: ModelCall
    reply: Reply
    blocks: ReplyBlocks


def pass_boundary(work: RunContext, run: Invocation) -> bool:
    """On a locked run, before a step: heed a pause and the budgets, then hand over guidance.

    False means that the run is no longer this worker's.
    """
    close_interrupted_call(run)
    work.count_time(run)
    if work.must_stop(run):
        release(run)
        return False
    if not may_take_step(run, _budget_of):
        return False
    hand_over_guidance(run)
    return True


def hand_over_guidance(run: Invocation) -> None:
    if taken := deliver_guidance(run, run.steps + 1):
        block_ids = [guidance.block_id for guidance in taken]
        append_messages(run, [guidance.as_message for guidance in taken], block_ids=block_ids)


def stream_turn(
    work: RunContext, system: str, entries: list[Entry], tools: Mapping[str, Tool]
) -> StreamedReply:
    """Ask the model, drawing its reply as it comes. Pass the result to `store_turn`."""
    blocks = ReplyBlocks(work, tools)
    try:
        call, reply = ask(
            work, work.model, system, entries, [each.definition for each in tools.values()], blocks.add
        )
    except ModelError:
        blocks.break_off()
        raise
    blocks.finish()
    if reply.refusal:
        blocks.notice("refusal", "The model refused to answer.", recoverable=False)
    elif reply.finish_reason == "length":
        blocks.notice("length", "The reply was cut off at the model's limit on length.")
    return StreamedReply(call, reply, blocks)


def store_turn(work: RunContext, run: Invocation, turn: StreamedReply) -> Message:
    (message,) = append_messages(run, [turn.reply.message], block_ids=[turn.blocks.first])
    end_model_call(run, turn.call, reply=message, **facts_of(turn.reply))
    work.count_time(run)
    return message


def ask(
    work: RunContext,
    model: ModelSettings,
    system: str,
    entries: list[Entry],
    tools: list[Json],
    on_piece: Callable[[Piece], None],
) -> tuple[ModelCall, Reply]:
    """Record what the model is given, and wait for its reply with no database connection."""
    with work.held() as run:
        call = begin_model_call(run, model.model, system, tools, references(entries))
    release_connection()
    messages = [{"role": "system", "content": system}, *bodies(entries)]
    try:
        return call, ask_model(model, messages, tools, on_piece=on_piece, stop=work.lease.lost)
    except ModelError as error:
        with work.held() as run:
            end_model_call(run, call, error=str(error))
        raise


def facts_of(reply: Reply) -> Json:
    facts = {
        name: getattr(reply, name) for name in ("finish_reason", "input_tokens", "output_tokens", "cost")
    }
    return facts | ({"model": reply.model} if reply.model else {})


def _budget_of(agent_name: str) -> dict[str, float]:
    agent = registry.find(agent_name)
    return agent.budget.amounts if agent else {}
