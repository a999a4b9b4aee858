"""A remote agent's thread within a session. Hold the run's lock for every function here."""

from collections.abc import Iterable
from itertools import takewhile
from uuid import uuid4

from ag_ui.core import TokenUsage
from django.db.models import Count

from runs.actions.control import deliver_guidance
from runs.actions.events import emit
from runs.actions.locks import save_run
from runs.actions.messages import append_messages, store_prompt
from runs.agui.chat import from_chat
from runs.agui.history import unanswered_calls, without_confirmations
from runs.agui.remote.state import RemoteState
from runs.conversation.values import json_text
from runs.models import HitlRequest, Invocation, Message, ModelCall
from runs.models.blocks import with_data
from runs.models.remote import RemoteAgent, RemoteThread
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json


def thread_of(run: Invocation) -> RemoteThread:
    """Return the run's thread. A new run takes over the agent's thread, with the session's newer messages."""
    threads = RemoteThread.objects.filter(invocation__session_id=run.session_id, invocation__agent=run.agent)
    if thread := threads.filter(invocation=run).first():
        return thread
    unseen = Message.objects.filter(invocation__session_id=run.session_id, invocation__parent=None)
    if thread := threads.select_related("invocation").first():
        unseen = unseen.filter(invocation__created_at__gt=thread.invocation.created_at)
        if not thread.settled or RemoteState.of(thread.invocation).doubt:
            # A server that still waits for an answer would drop the new message and repeat its question.
            thread.thread_id = str(uuid4())
        thread.messages = without_confirmations(thread.messages)
        _answer_last_calls(thread)
    else:
        is_first = not run.session.invocations.exclude(id=run.id).exists()
        thread = RemoteThread(thread_id=str(run.session_id if is_first else uuid4()))
    bodies = unseen.order_by("invocation__created_at", "index").values_list("body", flat=True)
    thread.messages += [from_chat(body, str(uuid4())) for body in bodies]
    thread.invocation, thread.call_blocks, thread.settled = run, {}, True
    thread.save()
    return thread


def _answer_last_calls(thread: RemoteThread) -> None:
    """Add results for trailing calls. Models reject a call with no result, and pydantic-ai would run it."""
    results = list(takewhile(lambda message: message["role"] == "tool", reversed(thread.messages)))
    for call in unanswered_calls(thread.messages[-len(results) - 1 :]):
        hitl_request = (
            thread.invocation.requests.filter(tool_call_id=call["id"]).order_by("created_at").last()
        )
        body = {"role": "tool", "tool_call_id": call["id"], "content": _result_text(hitl_request)}
        thread.messages.append(from_chat(body, str(uuid4())))


def _result_text(hitl_request: HitlRequest | None) -> str:
    if hitl_request and hitl_request.finished_at:
        return hitl_request.result
    if hitl_request and not hitl_request.started_at:
        return "This call did not run: its run ended first."
    return "No result of this call was reported. It may or may not have run."


def add_guidance(run: Invocation, thread: RemoteThread) -> None:
    if queued := deliver_guidance(run):
        bodies = [guidance.as_message for guidance in queued]
        append_messages(run, bodies, block_ids=[guidance.block_id for guidance in queued])
        thread.messages += [from_chat(body, str(uuid4())) for body in bodies]
        thread.save()


def run_input(run: Invocation, thread: RemoteThread) -> Json:
    # `vars` never go into `forwardedProps`: through those, whoever starts a run could answer its interrupts.
    context = [{"description": name, "value": json_text(value)} for name, value in (run.vars or {}).items()]
    return {
        "threadId": thread.thread_id,
        "runId": str(uuid4()),
        "protocolVersion": "1.0",
        "state": {} if thread.state is None else thread.state,
        "messages": thread.messages,
        "tools": [],
        "context": context,
        "forwardedProps": {},
    }


def store(
    run: Invocation, thread: RemoteThread, messages: Iterable[tuple[Json, str]], usage: list[TokenUsage]
) -> None:
    thread.save()
    pairs = list(messages)
    stored = append_messages(run, [body for body, _ in pairs], block_ids=[block for _, block in pairs])
    for each in usage:
        for name in ("input_tokens", "output_tokens"):
            run.usage[name] = run.usage.get(name, 0) + (getattr(each, name) or 0)
        run.model = each.model or run.model
    save_run(run, "usage", "model")
    _record_model_calls(run, [message for message in stored if message.role == "assistant"])


def _record_model_calls(run: Invocation, turns: list[Message]) -> None:
    """Record each turn's model input, if the agent's registration declares its prompt and tools."""
    agent = RemoteAgent.objects.filter(project_id=run.project_id, name=run.agent).first()
    if not turns or agent is None or agent.tools is None:
        return
    run.tools = agent.tools
    save_run(run, "tools")
    prompt = store_prompt(run.project_id, agent.system_prompt, agent.tools)
    earlier = run.session.invocations.filter(parent=None, created_at__lt=run.created_at)
    lengths = earlier.annotate(length=Count("messages")).order_by("created_at").values_list("id", "length")
    session = [{"invocation": str(each), "start": 0, "stop": length} for each, length in lengths if length]
    blocks = run.blocks.filter(block_id__in=[turn.block_id for turn in turns])
    block_times = {
        block: times for block, *times in blocks.values_list("block_id", "kind", "created_at", "updated_at")
    }
    calls = []
    for step, turn in enumerate(turns, run.messages.filter(role="assistant").count() - len(turns) + 1):
        kind, started, updated = block_times.get(turn.block_id, ("", turn.created_at, turn.created_at))
        own = [{"invocation": str(run.id), "start": 0, "stop": turn.index}] if turn.index else []
        call = ModelCall(invocation=run, step=step, model=run.model, prompt=prompt, context=session + own)
        # A call's block goes on changing while its tool runs.
        call.reply, call.started_at, call.ended_at = turn, started, started if kind == "tool_use" else updated
        calls.append(call)
    ModelCall.objects.bulk_create(calls)


def unsettle(run: Invocation) -> None:
    RemoteThread.objects.filter(invocation=run).update(settled=False)


def close_calls(run: Invocation, thread: RemoteThread) -> None:
    """Mark as unknown the calls that a finished agent reported no result for."""
    ids = [thread.call_blocks.get(call["id"], "") for call in unanswered_calls(thread.messages)]
    blocks = with_data(run.blocks.filter(block_id__in=ids))
    if open_ids := [block.block_id for block in blocks if block.data.get("status") in ("ready", "running")]:
        emit(run, [BlockEvent(block_id, "patch", {"status": "unknown"}) for block_id in open_ids])
