"""The `agui` driver: posts to a remote agent, asks people about its interrupts, and posts their answers."""

from itertools import count

from runs.actions.events import emit
from runs.actions.leases import (
    Lease,
    LeaseLost,
    complete,
    fail,
    held,
    note_progress,
    stop_at_boundary,
    suspend,
)
from runs.actions.runs import close_open_blocks, end_run
from runs.agui.history import whole_steps, without_confirmations
from runs.agui.remote import requests, threads
from runs.agui.remote.errors import AgentError, NotAccepted, RemoteFailure, Unreachable
from runs.agui.remote.exchange import Exchange
from runs.agui.remote.shared_interrupts import subgraph_calls
from runs.agui.remote.state import Memory
from runs.agui.remote.transport import Endpoint
from runs.encryption import unseal
from runs.models import Invocation, State
from runs.models.remote import RemoteAgent
from runs.protocol.errors import Refused
from runs.protocol.events import BlockEvent
from runs.worker.event_buffer import release_connection

# Seconds between attempts to connect. Answers that people have given are worth waiting out a restart for.
START_DELAYS = (0.5, 1.0, 2.0)
RESUME_DELAYS = (0.5, 1.0, 2.0, 4.0, 4.0, 4.0, 4.0, 4.0, 4.0, 4.0)
ERROR_CHARACTERS = 1000
_INTERRUPTED = "Sayso stopped while the agent was at work, so it did not see how that ended."


def drive(lease: Lease) -> None:
    refusals = count()
    while not stop_at_boundary(lease):
        with held(lease) as run:
            exchange = None if run.pause_requested else _prepare(run, lease)
            if run.has_ended:
                return
        if exchange is None:
            if suspend(lease):
                return
            continue
        try:
            exchange.run()
            if _conclude(exchange, lease):
                return
            refusals = count()
        except Unreachable as failure:
            delays, tried = RESUME_DELAYS if exchange.is_resume else START_DELAYS, next(refusals)
            if tried >= len(delays):
                _handle(failure, exchange, lease)
                return
            with held(lease) as run:
                Memory.of(run).update(run, doubt="")
            release_connection()
            if lease.lost.wait(delays[tried]):
                raise LeaseLost from None
        except RemoteFailure as failure:
            if _handle(failure, exchange, lease):
                return


def _prepare(run: Invocation, lease: Lease) -> Exchange | None:
    """The next POST of a locked run, recorded as under way. None if it waits for people, or has failed."""
    memory = Memory.of(run)
    try:
        agent = RemoteAgent.objects.filter(project_id=run.project_id, name=run.agent).first()
        if agent is None:
            raise NotAccepted(f"No remote agent named '{run.agent}' is registered any more.")
        endpoint = Endpoint(agent.url, unseal(agent.sealed_headers), agent.timeout)
        thread = threads.thread_of(run)
        if memory.doubt and not requests.may_send_again(run, memory):
            return None
        if memory.waiting and not memory.resume and not requests.collect_answers(run, memory):
            return None
    except (RemoteFailure, Refused) as failure:
        end_run(run, State.FAILED, error=str(failure))
        return None
    if not memory.waiting:
        threads.add_guidance(run, thread)
    # Committed before the POST: whoever finds this note after a crash must not send the same again.
    memory.update(run, doubt=_INTERRUPTED, exchanges=memory.exchanges + 1)
    # Sent back, the server's own calls fail its run, unless one is itself the interrupt that is answered.
    thread.messages = without_confirmations(thread.messages, [each["id"] for each in memory.waiting])
    body = threads.run_input(run, thread) | (memory.resume or {})
    return Exchange(
        lease, endpoint, agent.dialect, thread, body, memory, requests.refused_blocks(run, memory)
    )


def _conclude(exchange: Exchange, lease: Lease) -> bool:
    """Store how the agent's run ended. True if ours has ended with it."""
    unlisted = (
        subgraph_calls(exchange.transcript, exchange.earlier_subgraph_calls) if exchange.interrupts else []
    )
    messages = without_confirmations(exchange.thread.messages)
    asks = requests.plan(exchange.interrupts, exchange.dialect, messages, unlisted)
    with held(lease) as run:
        memory, thread = Memory.of(run), exchange.thread
        note_progress(run)
        thread.settled = not asks and not exchange.was_cancelled
        threads.store(run, thread, exchange.transcript.new_messages(), exchange.usage)
        requests.record_receipts(run, thread, memory, finished=True)
        stuck = requests.why_stuck(run, memory, exchange.interrupts)
        if exchange.transcript.streamed_calls:
            memory.shared_decision = None  # The model has taken another turn.
        memory.update(run, doubt="", waiting=[], resume=None, subgraph_calls=unlisted)
        if exchange.was_cancelled:
            end_run(run, State.ABORTED, error="The agent cancelled its run.")
            return True
        if not asks:
            threads.close_calls(run, thread)
            return complete(lease, exchange.output)
        if stuck:
            end_run(run, State.FAILED, error=stuck)
            return True
        requests.ask(run, thread, memory, asks)
        return False


def _handle(failure: RemoteFailure, exchange: Exchange, lease: Lease) -> bool:
    """True if the run has failed. A resume that may or may not have arrived is put to a person instead."""
    cause = exchange.endpoint.redact(str(failure))[:ERROR_CHARACTERS]
    agent_failed = isinstance(failure, AgentError)
    with held(lease) as run:
        memory, in_doubt = Memory.of(run), False
        if not isinstance(failure, NotAccepted):
            _keep_whole_steps(run, memory, exchange, agent_failed)
            in_doubt = bool(memory.resume)
        # Retrying a failed run is a person's word, but not an informed one if that repeats an approval.
        memory.update(run, doubt=cause if in_doubt else "")
        if agent_failed or not in_doubt:
            fail(lease, cause)
            return True
        close_open_blocks(run, "unknown")
        error = {"code": "resume_unclear", "message": cause, "recoverable": True}
        emit(run, [BlockEvent(f"agui-{memory.exchanges}-error", data=error, kind="error")])
        return False


def _keep_whole_steps(run: Invocation, memory: Memory, exchange: Exchange, agent_failed: bool) -> None:
    """Store the calls of a broken exchange that got their results, so that a retry does not repeat them."""
    thread = exchange.thread
    requests.record_receipts(run, thread, memory, finished=agent_failed)
    thread.messages, thread.settled = whole_steps(without_confirmations(thread.messages)), False
    if any(body["role"] == "tool" for body, _ in exchange.transcript.new_messages()):
        # The agent has gone past its interrupts, so their answers are not to be sent again.
        threads.store(run, thread, exchange.transcript.new_messages(), exchange.usage)
        requests.record_receipts(run, thread, memory, finished=True)
        memory.update(run, waiting=[], resume=None)
    else:
        threads.unsettle(run)
