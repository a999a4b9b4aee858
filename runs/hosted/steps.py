"""One step of a hosted run: the checks before it, the model call, and its stored record."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from django.utils import timezone

from runs.actions.control import deliver_guidance
from runs.actions.leases import note_progress, release
from runs.actions.locks import save_run
from runs.actions.messages import append_messages, store_prompt
from runs.actions.runs import close_open_blocks, end_run
from runs.agent.tools import Tool
from runs.conversation.history import Entry, bodies, references
from runs.hosted import registry
from runs.hosted.budgets import may_take_step
from runs.hosted.providers import ModelError, ModelSettings, Piece, Reply, ask_model
from runs.hosted.run_context import RunContext
from runs.hosted.streaming import ReplyBlocks
from runs.models import Invocation, Message, ModelCall, State
from runs.protocol.strict_json import Json
from runs.worker.event_buffer import release_connection

FILTERED = "The provider's content filter stopped the reply."


@dataclass(frozen=True)
class StreamedReply:
    """A reply that has been streamed to the page but not yet stored."""

    call: ModelCall
    reply: Reply
    blocks: ReplyBlocks


def prepare_step(context: RunContext, run: Invocation) -> bool:
    """Apply a pause and the budgets, then deliver guidance. Hold the run's lock.

    Return False if the run was released, suspended or ended.
    """
    close_interrupted_call(run)
    context.count_time(run)
    if context.must_stop(run):
        release(run)
        return False
    if not may_take_step(run, _budget_of):
        return False
    append_guidance(run)
    return True


def append_guidance(run: Invocation) -> None:
    if taken := deliver_guidance(run, run.steps + 1):
        block_ids = [guidance.block_id for guidance in taken]
        append_messages(run, [guidance.as_message for guidance in taken], block_ids=block_ids)


def stream_turn(
    context: RunContext, system: str, entries: list[Entry], tools: Mapping[str, Tool]
) -> StreamedReply:
    """Call the model, showing its reply as it streams. Pass the result to `store_turn`."""
    blocks = ReplyBlocks(context.events, tools)
    definitions = [each.definition for each in tools.values()]
    try:
        call, reply = call_model(context, context.model, system, entries, definitions, blocks.add)
    except ModelError:
        blocks.discard()
        raise
    blocks.finish()
    if reply.refusal:
        blocks.notice("refusal", "The model refused to answer.", recoverable=False)
    elif reply.finish_reason == "length":
        blocks.notice("length", "The reply was cut off at the model's limit on length.")
    return StreamedReply(call, reply, blocks)


def store_turn(context: RunContext, run: Invocation, turn: StreamedReply) -> Message:
    (message,) = append_messages(run, [turn.reply.message], block_ids=[turn.blocks.first])
    end_model_call(run, turn.call, reply=message, **reply_fields(turn.reply))
    context.count_time(run)
    return message


def fail_filtered_run(run: Invocation, turn: StreamedReply) -> None:
    """Fail a run whose reply the provider's content filter stopped. Hold the run's lock."""
    end_model_call(run, turn.call, error=FILTERED, **reply_fields(turn.reply))
    end_run(run, State.FAILED, error=FILTERED)


def call_model(
    context: RunContext,
    model: ModelSettings,
    system: str,
    entries: list[Entry],
    tools: list[Json],
    on_piece: Callable[[Piece], None],
) -> tuple[ModelCall, Reply]:
    """Record the model's input, then wait for its reply without holding a database connection."""
    with context.events.held() as run:
        prompt, spans = store_prompt(run.project_id, system, tools), references(entries)
        call = run.model_calls.create(step=run.steps + 1, model=model.model, prompt=prompt, context=spans)
    release_connection()
    messages = [{"role": "system", "content": system}, *bodies(entries)]
    try:
        return call, ask_model(model, messages, tools, on_piece=on_piece, stop=context.lease.lost)
    except ModelError as error:
        with context.events.held() as run:
            end_model_call(run, call, error=str(error))
        raise


def reply_fields(reply: Reply) -> Json:
    names = ("finish_reason", "input_tokens", "output_tokens", "cost")
    return {name: getattr(reply, name) for name in names} | ({"model": reply.model} if reply.model else {})


def _budget_of(agent_name: str) -> dict[str, float]:
    agent = registry.find(agent_name)
    return agent.budget.amounts if agent else {}


def end_model_call(run: Invocation, call: ModelCall, **fields: Any) -> None:
    """Store `fields` on the call and add its usage to the run's totals. Hold the run's lock."""
    for name, value in fields.items():
        setattr(call, name, value)
    call.ended_at = timezone.now()
    call.save(update_fields=[*fields, "ended_at"])
    for name in ("input_tokens", "output_tokens", "cost"):
        if (amount := getattr(call, name)) is not None:
            run.usage[name] = run.usage.get(name, 0) + amount
    run.model = call.model
    if call.reply:  # A summary or a failed call has none, and is not a step.
        run.steps += 1
        note_progress(run)
    save_run(run, "usage", "model", "steps")


def close_interrupted_call(run: Invocation) -> None:
    """Fail the reply that a dead worker was streaming, to repeat its step. Hold the run's lock."""
    unended = run.model_calls.filter(ended_at=None)
    if unended.update(ended_at=timezone.now(), error="Its worker stopped before the reply was whole."):
        close_open_blocks(run, "failed", kinds=("text", "thinking", "tool_use"))
