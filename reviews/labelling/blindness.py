"""Who may see whose labels."""

from typing import TypeVar
from uuid import UUID

from django.db.models import Count, F, Q, QuerySet

from reviews.models.annotations import Annotation, Comparison
from reviews.models.batches import BatchTask, Progress
from runs.models import Caller, Invocation

Judgement = TypeVar("Judgement", Annotation, Comparison)


def visible_to(caller: Caller, model: type[Judgement]) -> QuerySet[Judgement]:
    return model.objects.filter(may_see(caller, model), project=caller.project)


def open_tasks(caller: Caller) -> QuerySet[BatchTask]:
    """What the caller is rating.

    An expired lease counts, since its submission still would. So does a skipped item that lacks raters,
    since it comes back.
    """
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
    """Raters see their own. Admins see all, but for the runs that they are rating."""
    own = Q(rater=caller.name)
    if not caller.is_admin:
        return own
    held = open_tasks(caller)
    firsts, seconds = held.values("item__invocation"), held.exclude(item__other=None).values("item__other")
    run = "invocation" if model is Annotation else "a"
    return own | ~(Q(**{f"{run}__in": firsts}) | Q(**{f"{run}__in": seconds}))
