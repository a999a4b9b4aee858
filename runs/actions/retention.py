"""Deleting runs. Audit entries and used keys name their runs without foreign keys, and so stay."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.apps import apps
from django.db import transaction
from django.db.models import Count, Exists, Model, OuterRef, Q, QuerySet
from django.utils import timezone

from runs import hooks
from runs.actions.audit import audit
from runs.actions.locks import announce, announce_run, lock
from runs.actions.used_keys import keep_keys
from runs.masking.sessions import SecretFinder
from runs.models import Block, Caller, Driver, Event, Invocation, ModelCall, Project, Prompt, Session
from runs.models.access import ADMINS
from runs.models.blocks import with_data
from runs.models.invocations import EVAL_CANDIDATE, RECORDED, UNFINISHED
from runs.models.masking import Masked
from runs.protocol import strict_json
from runs.protocol.errors import Conflict, Invalid, NotFound
from runs.protocol.masker import Masker

BATCH = 20
MOST_DAYS = 36_500

# Each is a model and its foreign key to a run. Pruning keeps the runs that such rows point at.
ANNOTATED_BY: list[tuple[type[Model], str]] = []


@dataclass(frozen=True)
class PrunePlan:
    """Counts of the runs older than the cut-off. A sub-agent's run is deleted or kept with its parent."""

    to_delete: int
    unfinished: int
    annotated: int
    history: int


class ListChanged(Conflict):
    """The runs to delete are no longer those that the person confirmed."""

    def __init__(self) -> None:
        super().__init__("The list of runs has changed, so nothing more was deleted.", code="list_changed")


def digest_of(ids: Iterable[UUID]) -> str:
    """A short digest of a list of runs, for a confirmation form."""
    return hashlib.sha256(b"".join(sorted(each.bytes for each in ids))).hexdigest()


def dependents(run: Invocation) -> QuerySet[Invocation]:
    """The later runs of its session whose models were given its messages."""
    later = run.session.invocations.filter(parent=None, created_at__gt=run.created_at)
    return later.filter(_reads_history()).order_by("created_at")


@transaction.atomic
def delete_run(run: Invocation, *, by: Caller, listed: str = "") -> int:
    """Delete an ended run with its dependents and sub-agents. Returns the number of top-level runs deleted.

    `listed` is the `digest_of` the runs that the person confirmed. Without it, at most one run is deleted.
    """
    by.require(ADMINS, "delete a run")
    if run.parent_id:
        raise Conflict("This is a sub-agent's run. Delete the run that delegated to it.")
    _lock_session(run.session_id)
    return _delete_listed([run, *dependents(run)], listed, by)


@transaction.atomic
def delete_session(session: Session, *, by: Caller, listed: str = "") -> int:
    """`listed` is as for `delete_run`."""
    by.require(ADMINS, "delete a session")
    session_id = _lock_session(session.pk).pk
    count = _delete_listed(list(session.invocations.filter(parent=None).order_by("created_at")), listed, by)
    Session.objects.filter(pk=session_id).delete()
    audit("session.deleted", session_id, by=by, runs=count)
    return count


def cutoff_for(days: str) -> datetime:
    """The cut-off time for an age such as `90` or `90d`."""
    with suppress(ValueError):
        if 0 <= (number := float(days.removesuffix("d"))) <= MOST_DAYS:
            return timezone.now() - timedelta(days=number)
    raise Invalid(f"The age must be a number of days from 0 to {MOST_DAYS:,}, not '{days[:40]}'.")


def plan_prune(project: Project, cutoff: datetime) -> PrunePlan:
    unfinished, annotated, history = Q(state__in=UNFINISHED), is_annotated(), _is_history(cutoff)
    counts = _older(project, cutoff).aggregate(
        old=Count("pk"),
        unfinished=Count("pk", filter=unfinished),
        annotated=Count("pk", filter=~unfinished & annotated),
        history=Count("pk", filter=~unfinished & ~annotated & history),
    )
    return PrunePlan(to_delete=counts.pop("old") - sum(counts.values()), **counts)


def prunable(project: Project, cutoff: datetime) -> QuerySet[Invocation]:
    """Newest first, so that an interrupted prune leaves no run without its history."""
    kept = Q(state__in=UNFINISHED) | is_annotated() | _is_history(cutoff)
    return _older(project, cutoff).exclude(kept).order_by("-created_at", "-id")


def prune(cutoff: datetime, *, by: Caller, only: Collection[UUID] | None = None) -> Iterator[list[UUID]]:
    """Delete in short transactions, so that answers are not blocked. Yields the ids that each deleted.

    With `only`, it stops at a run that is not among them, since the older ones may be that run's history.
    """
    by.require(ADMINS, "prune runs")
    to_delete = prunable(by.project, cutoff)
    remaining = to_delete
    while batch := list(remaining.values_list("pk", "session", "created_at")[:BATCH]):
        remaining = to_delete.filter(created_at__lte=batch[-1][2])
        with transaction.atomic():
            # A follow-up or a retry takes its session's lock, so check again once that is held.
            sessions = Session.objects.filter(pk__in=[row[1] for row in batch]).order_by("pk")
            list(sessions.select_for_update(no_key=True))
            runs = list(to_delete.filter(pk__in=[row[0] for row in batch]))
            if only is not None and any(run.pk not in only for run in runs):
                raise ListChanged
            if runs:
                audit("runs.pruned", f"{len(runs)} runs", by=by, before=cutoff.isoformat(), runs=_ids(runs))
                _delete_trees(runs, by)
        yield [run.pk for run in runs]


def _older(project: Project, cutoff: datetime) -> QuerySet[Invocation]:
    runs = Invocation.objects.filter(project=project, parent=None, created_at__lt=cutoff)
    # An import or a trace is dated by its own times, which may be old. `active_at` is its last change.
    return runs.exclude(ended_at__gte=cutoff).exclude(driver__in=RECORDED, active_at__gte=cutoff)


def is_annotated() -> Q:
    paths = [(model, path) for model, name in ANNOTATED_BY for path in (name, f"{name}__root")]
    found = [Exists(model._default_manager.filter(**{path: OuterRef("pk")})) for model, path in paths]
    return Q(*found, _connector=Q.OR) if found else Q(pk=None)


def _reads_history() -> Q:
    """Runs that read their session's earlier messages: a worker's, and imports with model calls."""
    has_calls = Exists(ModelCall.objects.filter(invocation=OuterRef("pk")))
    return Q(driver__in=(Driver.HOSTED, Driver.AGUI)) | (Q(has_calls) & ~Q(driver=Driver.TRACED))


def _is_history(cutoff: datetime) -> Q:
    """Runs whose messages are read by a later run of the session that is not being pruned."""
    stays = Q(state__in=UNFINISHED) | Q(created_at__gte=cutoff) | Q(ended_at__gte=cutoff) | is_annotated()
    stays |= Q(driver__in=RECORDED, active_at__gte=cutoff)
    later = Invocation.objects.filter(session=OuterRef("session"), created_at__gt=OuterRef("created_at"))
    return Q(Exists(later.filter(stays, _reads_history())))


def _lock_session(session_id: UUID) -> Session:
    if session := Session.objects.select_for_update(no_key=True).filter(pk=session_id).first():
        return session
    raise NotFound("The session has been deleted.")


def _delete_listed(runs: list[Invocation], listed: str, by: Caller) -> int:
    if (listed or len(runs) > 1) and listed != digest_of(run.pk for run in runs):
        raise ListChanged
    runs = [lock(run) for run in runs]
    for run in runs:
        if not run.has_ended:
            raise Conflict(f"The run {run} is still {run.get_state_display().lower()}. Abort it first.")
        audit("run.deleted", run.agent, by=by, run=run.pk)
    _delete_trees(runs, by)
    return len(runs)


def _delete_trees(runs: list[Invocation], by: Caller) -> None:
    # A candidate's turn answers its original's prompt, and may quote it.
    forks = Invocation.objects.filter(forked_from__in=_trees_of(runs))
    runs = [*runs, *forks.filter(source_digest__startswith=EVAL_CANDIDATE)]
    trees = _trees_of(runs)
    prompts = set(ModelCall.objects.filter(invocation__in=trees).values_list("prompt", flat=True))
    keep_keys(trees)
    _keep_repeated_secrets(trees)
    trees.delete()
    Prompt.objects.filter(pk__in=prompts, calls=None).delete()
    Session.objects.filter(pk__in={run.session_id for run in runs}, invocations=None).delete()
    transaction.on_commit(lambda: hooks.runs_deleted(), robust=True)
    for run in runs:
        announce_run(run)
    announce(by.project.pk, "runs")
    announce(by.project.pk, "requests")


def _trees_of(runs: list[Invocation]) -> QuerySet[Invocation]:
    return Invocation.objects.filter(Q(pk__in=_ids(runs)) | Q(root__in=_ids(runs)))


def _ids(runs: list[Invocation]) -> list[str]:
    return [str(run.pk) for run in runs]


def _keep_repeated_secrets(to_delete: QuerySet[Invocation]) -> None:
    """Save on each session the secrets that its remaining runs repeat, so that those stay masked.

    Call it before deleting the runs, with their sessions locked.
    """
    others = Invocation.objects.filter(session__in=to_delete.values("session")).exclude(
        pk__in=to_delete.values("pk")
    )
    one_of_each = dict(others.values_list("session", "pk"))
    finder = SecretFinder()
    finder.read(one_of_each.values())
    for session_id, run_id in one_of_each.items():
        masker = finder.masker_of(run_id)
        if masker and masker.size:
            unseen = {secret: Masker([secret], credentials=False) for secret in masker.secrets}
            for text in _texts_of(others.filter(session=session_id)):
                unseen = {secret: own for secret, own in unseen.items() if not own.spans(text)}
            schemas = [[tool, schema] for tool, own in masker.schemas.items() for schema in own]
            kept = {"values": sorted(masker.secrets - unseen.keys()), "schemas": schemas}
            Session.objects.filter(pk=session_id).update(kept_secrets=kept)


def _texts_of(runs: QuerySet[Invocation]) -> Iterator[str]:
    for model in apps.get_models():
        # Events are read as their blocks, in which a streamed secret is whole.
        if issubclass(model, Masked) and model is not Event and (path := _path_to_run(model)):
            rows: Any = model._default_manager.filter(**{f"{path}__in": runs})
            for row in with_data(rows) if model is Block else rows:
                yield strict_json.dumps([getattr(row, name) for name in model.masked_columns])


def _path_to_run(model: type[Masked]) -> str | None:
    if model is Invocation:
        return "pk"
    names = {field.name for field in model._meta.fields}
    paths = ("invocation", "request__invocation", "annotation__invocation")
    return next((path for path in paths if path.partition("__")[0] in names), None)
