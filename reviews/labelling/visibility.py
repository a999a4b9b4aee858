"""Who may see whose labels, and the label lookups that the run list and pruning use."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet

from reviews.models.annotations import Annotation, Comparison, Label
from reviews.models.batches import BatchItem, BatchTask, Progress
from runs.models import Caller, Invocation

Judgement = TypeVar("Judgement", Annotation, Comparison)


def visible_to(caller: Caller, model: type[Judgement]) -> QuerySet[Judgement]:
    return model.objects.filter(may_see(caller, model), project=caller.project)


def open_tasks(caller: Caller) -> QuerySet[BatchTask]:
    """The tasks that the caller is rating. An expired lease counts, since it can still be submitted."""
    own = BatchTask.objects.filter(rater=caller.name, item__batch__closed_at=None)
    skipped = own.filter(state=Progress.SKIPPED).alias(
        done=Count("item__tasks", filter=Q(item__tasks__state=Progress.DONE))
    )
    returning = skipped.filter(done__lt=F("item__batch__raters"))
    return own.filter(Q(state=Progress.LEASED) | Q(pk__in=returning.values("pk")))


def runs_being_rated(caller: Caller) -> set[UUID]:
    pairs = open_tasks(caller).values_list("item__invocation", "item__other")
    return {run_id for pair in pairs for run_id in pair if run_id}


def task_on(caller: Caller, run: Invocation) -> BatchTask | None:
    """The task that keeps others' labels on this run hidden from the caller, if there is one."""
    return open_tasks(caller).filter(Q(item__invocation=run) | Q(item__other=run)).first()


def may_see(caller: Caller, model: type[Judgement]) -> Q:
    """Raters see their own labels. Admins see all, except on the runs that they are rating."""
    own = Q(rater=caller.name)
    if not caller.is_admin:
        return own
    tasks = open_tasks(caller)
    firsts, seconds = tasks.values("item__invocation"), tasks.exclude(item__other=None).values("item__other")
    run = "invocation" if model is Annotation else "a"
    return own | ~(Q(**{f"{run}__in": firsts}) | Q(**{f"{run}__in": seconds}))


_HAS_CONTENT = (
    ~Q(label="") | ~Q(note="") | ~Q(scores={}) | Q(rating__isnull=False) | Q(correction__isnull=False)
)


def _has(condition: Q, by: Caller | None) -> Exists:
    # Not narrowed by project: SQLite would pick that index, and read it whole for every run.
    visible = may_see(by, Annotation) if by else Q()
    return Exists(Annotation.objects.filter(condition, visible, invocation=OuterRef("pk")))


# The values of the run list's `label` filter, each with its condition on a run.
LABEL_FILTERS: dict[str, Callable[[Caller | None], Any]] = {
    **{label: partial(_has, Q(label=label)) for label in Label.values},
    "any": partial(_has, _HAS_CONTENT),
    "none": lambda by: ~_has(_HAS_CONTENT, by),
}
# Pruning keeps a run that one of these columns refers to.
KEPT_BY = [
    (Annotation, "invocation"),
    (Comparison, "a"),
    (Comparison, "b"),
    (BatchItem, "invocation"),
    (BatchItem, "other"),
]
