"""The `agui` driver: posts to a remote agent, asks people about its interrupts, and posts their answers."""

from itertools import count

from runs.actions import leases
from runs.actions.events import emit
from runs.actions.leases import Lease, LeaseLost, held
from runs.actions.runs import close_open_blocks, end_run
from runs.agui.history import whole_steps, without_confirmations
from runs.agui.remote import requests, threads
from runs.agui.remote.errors import AgentError, NotAccepted, RemoteFailure, Unreachable
from runs.agui.remote.exchange import RemoteExchange
from runs.agui.remote.shared_interrupts import subgraph_calls
from runs.agui.remote.state import RemoteState
from runs.agui.remote.transport import Endpoint
from runs.encryption import unseal
from runs.models import Invocation, State
from runs.models.remote import RemoteAgent
from runs.protocol.errors import Refused
from runs.protocol.events import BlockEvent
from runs.worker.event_buffer import release_connection

# Seconds between attempts to connect. A resume carries reviewers' answers, so it waits out a server restart.
START_DELAYS = (0.5, 1.0, 2.0)
RESUME_DELAYS = (0.5, 1.0, 2.0, 4.0, 4.0, 4.0, 4.0, 4.0, 4.0, 4.0)
ERROR_CHARACTERS = 1000
_INTERRUPTED = "Sayso stopped while the agent was at work, so it did not see how that ended."


def drive(lease: Lease) -> None:
    failed_connections = count()
    while not leases.stop_at_boundary(lease):
        with held(lease) as run:
            exchange = None if run.pause_requested else _prepare(run, lease)
            if run.has_ended:
                return
        if exchange is None:
            if leases.suspend(lease):
                return
            continue
        try:
            exchange.run()
            if _conclude(exchange, lease):
                return
            failed_connections = count()
        except Unreachable as failure:
            delays, tried = RESUME_DELAYS if exchange.is_resume else START_DELAYS, next(failed_connections)
            if tried >= len(delays):
                _handle_failure(failure, exchange, lease)
                return
            with held(lease) as run:
                RemoteState.of(run).update(run, doubt="")
            release_connection()
            if lease.lost.wait(delays[tried]):
                raise LeaseLost from None
        except RemoteFailure as failure:
            if _handle_failure(failure, exchange, lease):
                return


def _prepare(run: Invocation, lease: Lease) -> RemoteExchange | None:
    """Record and return the next POST, or None if the run waits or has failed. Hold the run's lock."""
    state = RemoteState.of(run)
    try:
        agent = RemoteAgent.objects.filter(project_id=run.project_id, name=run.agent).first()
        if agent is None:
            raise NotAccepted(f"No remote agent named '{run.agent}' is registered any more.")
        endpoint = Endpoint(agent.url, unseal(agent.sealed_headers), agent.timeout)
        thread = threads.thread_of(run)
        if state.doubt and not requests.may_send_again(run, state):
            return None
        if state.waiting and not state.resume and not requests.collect_answers(run, state):
            return None
    except (RemoteFailure, Refused) as failure:
        end_run(run, State.FAILED, error=str(failure))
        return None
    if not state.waiting:
        threads.add_guidance(run, thread)
    # Committed before the POST, so that after a crash the next worker does not send it again unasked.
    state.update(run, doubt=_INTERRUPTED, exchanges=state.exchanges + 1)
    # Sending the server's own calls back fails its run, except a call that is the interrupt being answered.
    thread.messages = without_confirmations(thread.messages, [each["id"] for each in state.waiting])
    body = threads.run_input(run, thread) | (state.resume or {})
    refused = requests.refused_blocks(run, state)
    return RemoteExchange(lease, endpoint, agent.dialect, thread, body, state, refused)


def _conclude(exchange: RemoteExchange, lease: Lease) -> bool:
    """Store the result of a finished exchange. Return True if the Sayso run has ended."""
    unlisted = []
    if exchange.interrupts:
        unlisted = subgraph_calls(exchange.transcript, exchange.earlier_subgraph_calls)
    messages = without_confirmations(exchange.thread.messages)
    asks = requests.plan(exchange.interrupts, exchange.dialect, messages, unlisted)
    with held(lease) as run:
        state, thread = RemoteState.of(run), exchange.thread
        leases.note_progress(run)
        thread.settled = not asks and not exchange.was_cancelled
        threads.store(run, thread, exchange.transcript.new_messages(), exchange.usage)
        requests.record_receipts(run, thread, state, finished=True)
        stuck = requests.why_stuck(run, state, exchange.interrupts)
        if exchange.transcript.streamed_calls:
            state.shared_decision = None  # The model has taken another turn.
        state.update(run, doubt="", waiting=[], resume=None, subgraph_calls=unlisted)
        if exchange.was_cancelled:
            end_run(run, State.ABORTED, error="The agent cancelled its run.")
            return True
        if not asks:
            threads.close_calls(run, thread)
            return leases.complete(lease, exchange.output)
        if stuck:
            end_run(run, State.FAILED, error=stuck)
            return True
        requests.ask(run, thread, state, asks)
        return False


def _handle_failure(failure: RemoteFailure, exchange: RemoteExchange, lease: Lease) -> bool:
    """Fail the run and return True or, if a resume may have arrived, leave the decision to a reviewer."""
    cause = exchange.endpoint.redact(str(failure))[:ERROR_CHARACTERS]
    agent_failed = isinstance(failure, AgentError)
    with held(lease) as run:
        state, is_outcome_unknown = RemoteState.of(run), False
        if not isinstance(failure, NotAccepted):
            _keep_whole_steps(run, state, exchange, agent_failed)
            is_outcome_unknown = bool(state.resume)
        # The note makes a retry ask first: whoever retries the run may not know that it repeats an approval.
        state.update(run, doubt=cause if is_outcome_unknown else "")
        if agent_failed or not is_outcome_unknown:
            leases.fail(lease, cause)
            return True
        close_open_blocks(run, "unknown")
        error = {"code": "resume_unclear", "message": cause, "recoverable": True}
        emit(run, [BlockEvent(f"agui-{state.exchanges}-error", data=error, kind="error")])
        return False


def _keep_whole_steps(
    run: Invocation, state: RemoteState, exchange: RemoteExchange, agent_failed: bool
) -> None:
    """Store the calls of a broken exchange that got their results, so that a retry does not repeat them."""
    thread = exchange.thread
    requests.record_receipts(run, thread, state, finished=agent_failed)
    thread.messages, thread.settled = whole_steps(without_confirmations(thread.messages)), False
    if any(body["role"] == "tool" for body, _ in exchange.transcript.new_messages()):
        # The agent has gone past its interrupts, so their answers are not to be sent again.
        threads.store(run, thread, exchange.transcript.new_messages(), exchange.usage)
        requests.record_receipts(run, thread, state, finished=True)
        state.update(run, waiting=[], resume=None)
    else:
        threads.unsettle(run)
