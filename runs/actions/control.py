"""Steering, pausing, resuming, aborting and retrying a run. Each action takes the run's lock itself."""

from collections.abc import Iterator
from typing import Any

from django.db import transaction
from django.utils import timezone

from runs.actions.audit import audit
from runs.actions.events import emit
from runs.actions.locks import lock, save_run
from runs.actions.rules import lineage
from runs.actions.runs import check_session_is_free, end_run
from runs.actions.scheduling import continue_run, enqueue
from runs.models import Caller, Driver, Guidance, Invocation, Session, State
from runs.models.access import ANSWERERS, OPERATORS
from runs.models.invocations import UNFINISHED
from runs.protocol.errors import Conflict, Invalid
from runs.protocol.events import BlockEvent
from runs.protocol.strict_json import Json

EVERY_AGENT = "*"


def unfinished_tree(run: Invocation) -> Iterator[Invocation]:
    """A locked run, then its unfinished descendants, each locked."""
    yield run
    for child in run.children.filter(state__in=UNFINISHED).order_by("created_at"):
        yield from unfinished_tree(lock(child))


def _lock_unfinished(run: Invocation, by: Caller, roles: tuple[str, ...], verb: str) -> Invocation:
    by.require(roles, f"{verb} a run")
    run = lock(run)
    if run.has_ended:
        raise Conflict(f"The run has ended ({run.state}), so there is nothing to {verb}.", code="ended")
    if run.driver == Driver.TRACED:
        raise Conflict(f"Sayso only receives this run's trace, and cannot {verb} its agent.", code="traced")
    return run


@transaction.atomic
def steer(run: Invocation, text: str, *, by: Caller, agent: str | None = None) -> list[Guidance]:
    """Queue guidance for the run itself, for its agents of one name, or for all of them."""
    if not text.strip():
        raise Invalid("guidance cannot be blank", field="text")
    run = _lock_unfinished(run, by, OPERATORS, "steer")
    tree = list(unfinished_tree(run)) if agent else [run]
    targets = [member for member in tree if agent in (None, "", EVERY_AGENT, member.agent)]
    if not targets:
        known = ", ".join(sorted({member.agent for member in tree}))
        raise Invalid(f"no agent named '{agent}' is active in this run; these are: {known}", field="agent")
    fields = {"text": text.strip(), "author": by.name, "is_from_token": bool(by.token_name)}
    inheritable = {"sent_to": run, "audience": agent} if agent else {}
    queued = [_queue_guidance(targets[0], **fields, **inheritable)]
    queued += [_queue_guidance(target, **fields) for target in targets[1:]]
    audit("run.steered", run.agent, by=by, run=run.id, text=text, agent=agent)
    return queued


def inherit_guidance(child: Invocation) -> None:
    """Queue for a new, locked sub-agent the guidance that was sent to all agents, or to its name, earlier."""
    ancestors = lineage(child)[1:]
    inherited = Guidance.objects.filter(sent_to__in=ancestors, audience__in=(EVERY_AGENT, child.agent))
    for fields in inherited.order_by("pk").values("text", "author", "is_from_token"):
        _queue_guidance(child, **fields)


def _queue_guidance(run: Invocation, **fields: Any) -> Guidance:
    guidance = Guidance.objects.create(invocation=run, **fields)
    data: Json = {"content": guidance.text, "by": guidance.author, "status": "queued"}
    if guidance.is_from_token:
        data["is_from_token"] = True
    emit(run, [BlockEvent(guidance.block_id, data=data, kind="guidance")])
    return guidance


def deliver_guidance(run: Invocation, step: int | None = None, up_to: int | None = None) -> list[Guidance]:
    """Take a locked run's queued guidance, in order. Hand it to the agent in the same transaction."""
    queued = run.guidance.filter(delivered_at=None).order_by("pk")
    taken = list(queued if up_to is None else queued.filter(pk__lte=up_to))
    if taken:
        Guidance.objects.filter(pk__in=[each.pk for each in taken]).update(delivered_at=timezone.now())
        delivered = {"status": "delivered", "step": step}
        emit(run, [BlockEvent(each.block_id, "patch", delivered) for each in taken])
    return taken


@transaction.atomic
def pause(run: Invocation, *, by: Caller) -> Invocation:
    run = _lock_unfinished(run, by, OPERATORS, "pause")
    for member in unfinished_tree(run):
        member.pause_requested = True
        # A worker pauses the run itself, after the current step.
        if not (member.state == State.RUNNING and member.runs_in_worker):
            member.state = State.PAUSED
        save_run(member, "state", "pause_requested")
    audit("run.paused", run.agent, by=by, run=run.id)
    return run


@transaction.atomic
def resume(run: Invocation, *, by: Caller) -> Invocation:
    run = _lock_unfinished(run, by, ANSWERERS, "resume")
    paused = [member for member in unfinished_tree(run) if member.pause_requested]
    if not paused:
        raise Conflict(f"The run is {run.state}, not paused.", code="not_paused")
    for member in paused:
        member.pause_requested = False
        save_run(member, "pause_requested")
        if member.state == State.PAUSED:
            continue_run(member)
    audit("run.resumed", run.agent, by=by, run=run.id)
    return run


@transaction.atomic
def abort(run: Invocation, *, by: Caller) -> Invocation:
    run = _lock_unfinished(run, by, OPERATORS, "abort")
    end_run(run, State.ABORTED, error=f"Aborted by {by.label}.")
    audit("run.aborted", run.agent, by=by, run=run.id)
    return run


@transaction.atomic
def retry(run: Invocation, *, by: Caller) -> Invocation:
    """Requeue a failed run. Its driver continues from the stored rows."""
    by.require(ANSWERERS, "retry a run")
    session = Session.objects.select_for_update(no_key=True).get(id=run.session_id)
    run = lock(run)
    if run.state != State.FAILED or not run.runs_in_worker or run.parent_id:
        raise Conflict("Only a failed top-level run that Sayso itself drives can be retried.")
    check_session_is_free(session)
    if session.invocations.filter(parent=None, created_at__gt=run.created_at).exists():
        raise Conflict("The conversation has moved on since this run. Fork it instead.")
    audit("run.retried", run.agent, by=by, run=run.id, error=run.error)
    run.error, run.ended_at, run.lapses = None, None, 0
    save_run(run, "error", "ended_at", "lapses")
    enqueue(run)
    return run
