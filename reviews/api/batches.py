from datetime import datetime
from typing import Any
from uuid import UUID

from ninja import Field, Query, Router, Schema, Status

from reviews.labelling import batches as actions
from reviews.labelling.batches import progress_of
from reviews.labelling.quality import Quality
from reviews.models.batches import Batch, BatchTask
from runs.api.base import ApiRequest, Page, Paging, paginate
from runs.api.idempotency import before_write, checks_first
from runs.models import Caller
from runs.models.access import ADMINS, PEOPLE
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json

router = Router(tags=["Annotations"])


class BatchOut(Schema):
    id: int
    key: UUID = Field(description="Names its answers in an annotation's `batch_scores`.")
    name: str
    kind: str
    guidelines: str
    rubric: list[Json]
    raters: int
    size: int = Field(description="The number of items.")
    done: int = Field(description="Ratings given, of `size` times `raters`.")
    closed_at: datetime | None


class TaskOut(Schema):
    id: int
    invocation_id: UUID
    other_id: UUID | None = Field(description="The second run, in a batch of comparisons.")
    state: str
    lease_until: datetime


class NextOut(Schema):
    task: TaskOut | None = Field(description="Null once nothing is left for you.")


class QualityOut(Schema):
    alpha: list[Json] = Field(description="Krippendorff's alpha per question; null where it is undefined.")
    kappa: list[Json] = Field(description="Cohen's kappa per question and pair of raters.")
    gold: list[Json] = Field(description="Each rater's accuracy on gold items.")
    disagreements: list[Json]


def show_batches(batches: list[Batch], caller: Caller) -> list[Json]:
    names = ("id", "key", "name", "kind", "guidelines", "rubric", "raters", "closed_at")
    return [
        {name: getattr(each.batch, name) for name in names} | {"size": each.items, "done": each.done}
        for each in progress_of(batches, caller.name)
    ]


def show_task(task: BatchTask) -> Json:
    runs = {"invocation_id": task.item.invocation_id, "other_id": task.item.other_id}
    return {"id": task.pk, **runs, "state": task.state, "lease_until": task.lease_until}


def _find_batch(caller: Caller, batch_id: int) -> Batch:
    caller.require(PEOPLE, "annotate")
    if batch := caller.project.batches.filter(pk=batch_id).first():
        return batch
    raise NotFound("There is no such batch in this project.")


def _find_task(caller: Caller, task_id: int) -> BatchTask:
    caller.require(PEOPLE, "annotate")
    if task := BatchTask.objects.filter(pk=task_id, item__batch__project=caller.project).first():
        return task
    raise NotFound("There is no such task in this project.")


@router.post("/batches", response={201: BatchOut}, summary="Make a batch")
@checks_first
def create_batch(request: ApiRequest, body: actions.NewBatch) -> Any:
    """Queue runs, or pairs of runs, for raters. Admins only."""
    batch = actions.create_batch(body, by=request.auth, before_write=before_write(request))
    return Status(201, show_batches([batch], request.auth)[0])


@router.get("/batches", response=Page[BatchOut], summary="List batches")
def list_batches(request: ApiRequest, query: Query[Paging]) -> Json:
    """Newest first, with their progress."""
    caller = request.auth
    caller.require(PEOPLE, "annotate")
    return paginate(caller.project.batches.all(), query, ("-id",), lambda found: show_batches(found, caller))


@router.post("/batches/{int:batch_id}/next", response=NextOut, summary="Take the next item")
def next_task(request: ApiRequest, batch_id: int, skipped: bool = True) -> Json:
    """Leases an item to you for 30 minutes. Asking again renews the lease on the same item.

    Items that you skipped come back last, unless `skipped` is false.
    """
    task = actions.next_task(_find_batch(request.auth, batch_id), by=request.auth, with_skipped=skipped)
    return {"task": task and show_task(task)}


@router.get("/batches/{int:batch_id}/quality", response=QualityOut, summary="Measure agreement")
def quality(request: ApiRequest, batch_id: int) -> Json:
    """How far the batch's raters agree, and where they do not. Admins only."""
    request.auth.require(ADMINS, "see others' labels")
    return Quality(request.auth, _find_batch(request.auth, batch_id)).as_json()


@router.post("/tasks/{int:task_id}/submit", response=TaskOut, summary="Submit an item")
def submit_task(request: ApiRequest, task_id: int) -> Json:
    """Says that your annotations of the item are complete."""
    task = _find_task(request.auth, task_id)
    actions.submit(task, by=request.auth)
    return show_task(task)


@router.post("/tasks/{int:task_id}/skip", response=TaskOut, summary="Skip an item")
def skip_task(request: ApiRequest, task_id: int) -> Json:
    """Frees the item for another rater, or for later."""
    task = _find_task(request.auth, task_id)
    actions.skip(task, by=request.auth)
    return show_task(task)
