"""Batches: creating them, leasing their items to raters, and counting their progress."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import Count, Exists, OuterRef, Q
from django.utils import timezone
from pydantic import BaseModel, ConfigDict, Field, field_validator

from reviews.labelling.annotations import Change, annotate
from reviews.labelling.candidates import MAX_ITEMS, candidates
from reviews.labelling.rubric import RubricQuestion, ShortText, questions_in
from reviews.labelling.transcripts import load_transcript
from reviews.models.annotations import SETTLED, Annotation, Comparison, Label
from reviews.models.batches import PAIR_UNITS, Batch, BatchItem, BatchTask, Kind, Progress
from runs.actions.audit import audit
from runs.actions.locks import announce
from runs.actions.replies import BeforeWrite, nothing
from runs.models import Caller, Invocation
from runs.models.access import ADMINS, PEOPLE
from runs.protocol.errors import Conflict, Invalid, NotFound
from runs.search.filters import NAMES, chosen_filters, filter_runs

LEASE = timedelta(minutes=30)

_NOTHING_MATCHES = {
    Kind.RUNS: "no run with an assistant's turn matches them",
    Kind.CORRECTIONS: "no matching run has a turn that a person denied or replied to",
    Kind.RUN_PAIRS: "the matching runs hold no forks, or trials of one task, that differ",
    Kind.TURN_PAIRS: "the matching runs hold no two turns that answer the same prompt",
}


class NewBatch(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: ShortText
    kind: Kind = Kind.RUNS
    filters: dict[str, str | list[str]] = Field({}, description="The run list's filters, as in its URL.")
    sample: int | None = Field(None, ge=1, le=MAX_ITEMS, description="Take this many items at random.")
    raters: int = Field(1, ge=1, le=20, description="How many people rate each item.")
    guidelines: str = Field("", max_length=50_000, description="In Markdown.")
    rubric: list[RubricQuestion] = Field([], max_length=30)

    @field_validator("rubric")
    @classmethod
    def _has_distinct_names(cls, rubric: list[RubricQuestion]) -> list[RubricQuestion]:
        if len({question.name for question in rubric}) < len(rubric):
            raise ValueError("two questions have the same name")
        return rubric


def create_batch(new: NewBatch, *, by: Caller, before_write: BeforeWrite = nothing) -> Batch:
    by.require(ADMINS, "make a batch")
    if unknown := sorted(new.filters.keys() - set(NAMES)):
        raise Invalid(f"'{unknown[0]}' is not one of: {', '.join(NAMES)}", field="filters")
    if new.rubric and new.kind in PAIR_UNITS:
        raise Invalid("a batch of comparisons has none", field="rubric")
    chosen = candidates(filter_runs(by.project, new.filters, by), new.kind, new.sample)
    if not chosen:
        raise Invalid(_NOTHING_MATCHES[new.kind], field="filters")
    before_write()
    with transaction.atomic():
        batch = Batch.objects.create(
            **new.model_dump(mode="json", exclude={"sample", "filters"}),
            project=by.project,
            filters=chosen_filters(new.filters),
            created_by=by.name,
        )
        BatchItem.objects.bulk_create(BatchItem(batch=batch, invocation_id=a, other_id=b) for a, b in chosen)
        _audit_and_announce("batch.created", batch, by, items=len(chosen))
    return batch


def _audit_and_announce(action: str, batch: Batch, by: Caller, **detail: Any) -> None:
    audit(action, batch.name, by=by, **detail)
    announce(batch.project_id, "batches")


@transaction.atomic
def set_open(batch: Batch, is_open: bool, *, by: Caller) -> None:
    """A closed batch leases no more items."""
    by.require(ADMINS, "close a batch")
    batch.closed_at = None if is_open else timezone.now()
    batch.save(update_fields=["closed_at"])
    _audit_and_announce("batch.reopened" if is_open else "batch.closed", batch, by)


@transaction.atomic
def delete_batch(batch: Batch, *, by: Caller) -> None:
    """Its labels stay: they belong to the runs."""
    by.require(ADMINS, "delete a batch")
    _audit_and_announce("batch.deleted", batch, by)
    batch.delete()


@transaction.atomic
def set_gold(item: BatchItem, is_gold: bool, *, by: Caller) -> None:
    by.require(ADMINS, "choose gold items")
    if is_gold and not _labels_on(item, SETTLED):
        raise Invalid("Settle this item first: its settled labels are what raters are scored against.")
    item.is_gold = is_gold
    item.save(update_fields=["is_gold"])
    _audit_and_announce("batch.gold_changed", item.batch, by, item=item.pk, is_gold=is_gold)


def _labels_on(item: BatchItem, rater: str) -> list[Annotation] | list[Comparison]:
    if item.batch.unit:
        return list(item.invocation.compared_as_a.filter(b=item.other, unit=item.batch.unit, rater=rater))
    return [each for each in item.invocation.annotations.filter(rater=rater) if each.has_content]


@transaction.atomic
def next_task(batch: Batch, *, by: Caller, with_skipped: bool = True) -> BatchTask | None:
    """The task that the caller holds, or else a new lease. None once there is nothing left for them.

    What they skipped comes back last, if it still needs a rater, the longest skipped first.
    """
    by.require(PEOPLE, "annotate")
    # Locked, so that two raters who ask together do not both take an item's last place.
    locked = Batch.objects.select_for_update(no_key=True).filter(pk=batch.pk, project=by.project).first()
    if locked is None or locked.closed_at:
        raise Conflict("This batch is closed.", code="closed")
    now = timezone.now()
    mine = BatchTask.objects.filter(rater=by.name)
    is_leased = Q(tasks__state=Progress.LEASED, tasks__lease_until__gt=now)
    is_taken = Q(tasks__state=Progress.DONE) | is_leased
    items = batch.items.annotate(taken=Count("tasks", filter=is_taken & ~Q(tasks__rater=by.name)))
    items = items.filter(Q(taken__lt=batch.raters) | Q(is_gold=True)).order_by("pk")
    own = mine.filter(item=OuterRef("pk"))
    leased = items.filter(Exists(own.filter(state=Progress.LEASED)))
    item: BatchItem | None = leased.first() or items.filter(~Exists(own)).first()
    if item is None and with_skipped:
        skipped = mine.filter(state=Progress.SKIPPED, item__in=items.values("pk")).order_by("lease_until")
        item = next((task.item for task in skipped[:1]), None)
    if item is None:
        return None
    announce(batch.project_id, "batches")
    lease = {"state": Progress.LEASED, "lease_until": now + LEASE}
    return item.tasks.update_or_create(rater=by.name, defaults=lease)[0]


def check_holder(task: BatchTask, by: Caller) -> None:
    if task.rater != by.name or task.project != by.project:
        raise NotFound("This task is another rater's.")


@transaction.atomic
def renew_leases(run: Invocation, *, by: Caller) -> None:
    """Extend the leases of a rater who is still saving labels on this run."""
    held = BatchTask.objects.filter(item__invocation=run, rater=by.name, state=Progress.LEASED)
    held.update(lease_until=timezone.now() + LEASE)


@transaction.atomic
def skip(task: BatchTask, *, by: Caller) -> None:
    """Frees the item for someone else, or for later. What the rater labelled so far stays."""
    check_holder(task, by)
    if task.state == Progress.LEASED:
        _set_state(task, Progress.SKIPPED)


@transaction.atomic
def submit(task: BatchTask, *, by: Caller) -> None:
    """Accepted even after the lease has expired, since an extra rating is better than lost work."""
    check_holder(task, by)
    item, batch = task.item, task.item.batch
    if batch.unit:
        if not _labels_on(item, by.name):
            raise Invalid("There is nothing to submit yet. Choose a side, or skip this one.")
        _set_state(task, Progress.DONE)
        return
    own = {each.message_index: each for each in item.invocation.annotations.filter(rater=by.name)}
    answers = own[None].answers_to(batch) if None in own else {}
    unanswered = [each for each in questions_in(batch.rubric) if each.name not in answers]
    for question in unanswered:
        if question.answers:
            raise Invalid("answer this before you submit", field=f"scores.{question.name}")
    if batch.kind == Kind.CORRECTIONS:
        _check_corrected(item.invocation, own)
    elif not answers and not any(each.label or each.rating is not None for each in own.values()):
        raise Invalid("There is nothing to submit yet. Give a label or a rating, or skip this one.")
    if unticked := {question.name: False for question in unanswered if question.type == "flag"}:
        annotate(item.invocation, Change(scores=unticked, batch_id=batch.pk), by=by)
    _set_state(task, Progress.DONE)


def _check_corrected(run: Invocation, own: dict[int | None, Annotation]) -> None:
    corrected = {index for index, each in own.items() if each.correction and each.label == Label.BAD}
    labelled_good = {index for index, each in own.items() if each.label == Label.GOOD}
    steps = load_transcript(run).steps.values()
    refused = {step.index: number for number, step in enumerate(steps, 1) if step.was_refused}
    for index, number in refused.items():
        if index not in corrected | labelled_good:
            raise Invalid(
                f"Step {number} has no correction yet. Correct it, label it good if the reviewer was wrong, "
                "or skip this one."
            )
    if not refused and not corrected:
        raise Invalid("There is no correction to submit yet. Correct a step, or skip this one.")


def _set_state(task: BatchTask, state: Progress) -> None:
    task.state = state
    task.save(update_fields=["state"])
    announce(task.item.batch.project_id, "batches")


@dataclass(frozen=True)
class BatchProgress:
    batch: Batch
    items: int
    done: int  # Ratings given, but no more for an item than it needs.
    mine: int
    skipped: int

    @property
    def needed(self) -> int:
        return self.items * self.batch.raters


def progress_of(batches: Sequence[Batch], rater: str) -> list[BatchProgress]:
    items = BatchItem.objects.filter(batch__in=batches)
    sizes = Counter(dict(items.values_list("batch").annotate(Count("pk"))))
    tasks = BatchTask.objects.filter(item__batch__in=batches)
    own = tasks.filter(rater=rater).values_list("item__batch", flat=True)
    mine, skipped = (Counter(own.filter(state=state)) for state in (Progress.DONE, Progress.SKIPPED))
    wanted = {batch.pk: batch.raters for batch in batches}
    done: Counter[int] = Counter()
    finished = tasks.filter(state=Progress.DONE).values_list("item__batch", "item")
    for batch_id, _, count in finished.annotate(Count("pk")):
        done[batch_id] += min(count, wanted[batch_id])
    return [BatchProgress(b, sizes[b.pk], done[b.pk], mine[b.pk], skipped[b.pk]) for b in batches]
