"""The record of a hosted run's model calls. Each function takes a locked run."""

from typing import Any

from django.utils import timezone

from runs.actions.leases import note_progress
from runs.actions.locks import save_run
from runs.actions.messages import store_prompt
from runs.actions.runs import close_open_blocks
from runs.models import Invocation, ModelCall
from runs.protocol.strict_json import Json


def begin_model_call(
    run: Invocation, model: str, system: str, tools: list[Json], context: list[Json]
) -> ModelCall:
    return ModelCall.objects.create(
        invocation=run,
        step=run.steps + 1,
        model=model,
        prompt=store_prompt(run.project_id, system, tools),
        context=context,
    )


def end_model_call(run: Invocation, call: ModelCall, **fields: Any) -> None:
    """Store `fields` on the call, and add it to the run's totals. One with a `reply` is a step."""
    for name, value in fields.items():
        setattr(call, name, value)
    call.ended_at = timezone.now()
    call.save(update_fields=[*fields, "ended_at"])
    for name in ("input_tokens", "output_tokens", "cost"):
        if (amount := getattr(call, name)) is not None:
            run.usage[name] = run.usage.get(name, 0) + amount
    run.model = call.model
    if call.reply:
        run.steps += 1
        note_progress(run)
    save_run(run, "usage", "model", "steps")


def close_interrupted_call(run: Invocation) -> None:
    """Mark the reply that a dead worker was streaming. The step is then taken again."""
    unended = run.model_calls.filter(ended_at=None)
    if unended.update(ended_at=timezone.now(), error="Its worker stopped before the reply was whole."):
        close_open_blocks(run, "failed", kinds=("text", "thinking", "tool_use"))
