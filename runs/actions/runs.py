"""Starting and ending runs."""

from contextlib import suppress
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from runs import hooks
from runs.actions.audit import audit
from runs.actions.events import emit
from runs.actions.locks import announce, lock, save_run
from runs.actions.messages import append_messages
from runs.actions.requests import close_open_requests
from runs.actions.scheduling import enqueue, wake_run
from runs.models import Caller, Driver, Invocation, Session, State
from runs.models.access import OPERATORS
from runs.models.blocks import with_data
from runs.models.invocations import UNFINISHED
from runs.protocol import guidance, limits, strict_json
from runs.protocol.errors import Conflict, NotFound
from runs.protocol.events import BlockEvent
from runs.protocol.kinds import OPEN_STATUSES


@transaction.atomic
def start_run(
    agent: str,
    driver: str,
    *,
    by: Caller,
    input: str | None = None,
    session_id: UUID | str | None = None,
    **fields: Any,
) -> Invocation:
    """Create a run; `fields` are further columns. A worker's run is queued with its input as a message."""
    by.require(OPERATORS, "start a run")
    run = Invocation.objects.create(
        project=by.project,
        session=_lock_free_session(session_id, by) if session_id else _new_session(by),
        agent=strict_json.check_name(agent, "agent"),
        driver=driver,
        state=State.RUNNING,
        input=input,
        title=title_of(input),
        is_sample=settings.SAYSO_DEMO,
        started_by_id=by.starter_id,
        started_by_name=by.name,
        token_name=by.token_name,
        **fields,
    )
    if run.runs_in_worker:
        if input:
            append_messages(run, [{"role": "user", "content": guidance.relabel(input, by.token_name)}])
        enqueue(run)
    else:
        announce(by.project.pk, "runs")
    audit("run.started", agent, by=by, run=run.id)
    return run


def title_of(text: str | None) -> str:
    return " ".join((text or "")[: limits.NAME_LENGTH].split())


def _new_session(by: Caller) -> Session:
    return Session.objects.create(project=by.project, token_name=by.token_name)


def lock_session(session_id: UUID | str, by: Caller) -> Session:
    """Lock a session, found by its id. Text that is no session's id is a name, as in `lock_named_session`."""
    if isinstance(session_id, str) and not is_session_id(session_id):
        return lock_named_session(strict_json.check_name(session_id, "session_id"), by)
    sessions = Session.objects.select_for_update(no_key=True)
    if session := sessions.filter(id=UUID(str(session_id)), **by.reach()).first():
        return session
    raise NotFound("there is no such session", field="session_id")


def is_session_id(text: str) -> bool:
    """A UUID is not always an id: many frameworks name their own conversations with one."""
    with suppress(ValueError):
        return Session.objects.filter(id=UUID(text)).exists()
    return False


def lock_named_session(name: str, by: Caller) -> Session:
    """The first use creates it. Each token name has its own session names; signed-in users share theirs."""
    named = Session.objects.select_for_update(no_key=True).exclude(key="")  # The index holds only those.
    return named.get_or_create(project=by.project, key=name, token_name=by.token_name)[0]


def _lock_free_session(session_id: UUID | str, by: Caller) -> Session:
    # Locked, so that two follow-ups sent together do not both find it free.
    session = lock_session(session_id, by)
    check_session_is_free(session)
    return session


def check_session_is_free(session: Session) -> None:
    if busy := session.invocations.filter(state__in=UNFINISHED, parent=None).first():
        raise Conflict(f"its run {busy.id} is still {busy.state}", field="session_id", code="session_busy")


def end_run(run: Invocation, state: State, *, output: Any = None, error: Any = None) -> None:
    """End a locked run and its unfinished descendants, and close their open requests and blocks."""
    run.state, run.output, run.error = state, output, error
    run.ended_at, run.lease_until, run.pause_requested = timezone.now(), None, False
    run.attempt += 1
    save_run(run, "state", "output", "error", "ended_at", "lease_until", "pause_requested", "attempt")
    close_open_requests(run)
    if state != State.COMPLETED and run.driver != Driver.IMPORTED:
        close_open_blocks(run, "aborted" if state == State.ABORTED else "failed")
    if unread := run.guidance.filter(delivered_at=None):
        emit(run, [BlockEvent(each.block_id, "patch", {"status": "undelivered"}) for each in unread])
    for child in run.children.filter(state__in=UNFINISHED):
        end_run(lock(child), State.ABORTED, error="The run that delegated to it has ended.")
    hooks.run_ended(run)
    if run.parent:
        wake_run(lock(run.parent))


def close_open_blocks(run: Invocation, status: str, kinds: tuple[str, ...] = ()) -> None:
    """Give `status` to a locked run's unfinished blocks of `kinds`, or of any kind."""
    rows = run.blocks.filter(kind__in=kinds) if kinds else run.blocks.exclude(kind="guidance")
    blocks = with_data(rows.order_by("first_seq"), is_locked=True)
    events = [
        BlockEvent(block.block_id, "patch", {"status": status})
        for block in blocks
        if block.data.get("status") in OPEN_STATUSES
    ]
    if events:
        emit(run, events)
