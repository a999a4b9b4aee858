from datetime import datetime
from typing import Any, Literal
from uuid import UUID

from django.db.models import BigIntegerField, OuterRef, Subquery, Sum
from django.db.models.functions import Coalesce
from ninja import Field, Query, Router, Schema, Status
from pydantic import ConfigDict

from reviews.labelling import annotations as actions
from reviews.labelling.visibility import visible_to
from reviews.models.annotations import SETTLED, Annotation, AnnotationChange, Comparison
from runs.api.base import ApiRequest, Page, Paging, find_invocation, paginate
from runs.models.access import PEOPLE
from runs.models.sizes import Bytes, stored_bytes
from runs.protocol.strict_json import Json

router = Router(tags=["Annotations"])


class AnnotationIn(actions.Change):
    invocation_id: str


class AnnotationOut(Schema):
    id: int
    invocation_id: UUID
    message_index: int | None
    by: str
    settled: bool
    label: str | None
    first_mistake: bool
    rating: float | None
    scores: Json = Field(description="The latest answer to each question.")
    batch_scores: Json = Field(description="The answers to each batch's rubric, by the batch's `key`.")
    note: str
    correction: Json | None
    history: list[Json] = Field(
        description="Each save, oldest first: `by`, `at` and the fields it `changed`."
    )
    created_at: datetime
    updated_at: datetime


class ComparisonIn(Schema):
    model_config = ConfigDict(extra="forbid")

    a: str = Field(description="The id of one run.")
    b: str = Field(description="The id of a run that shares its prompt.")
    choice: Literal["a", "b", "tie", "both_bad"]
    unit: Literal["run", "turn"] = Field("run", description="`turn`: only the first turns that differ.")
    settled: bool = False


class ComparisonOut(Schema):
    id: int
    a: UUID = Field(description="The older run.")
    b: UUID
    unit: str
    choice: str
    by: str
    settled: bool
    history: list[Json]


class OfRun(Paging):
    invocation_id: str | None = None


def show_annotation(row: Annotation) -> Json:
    keys = ("id", "invocation_id", "message_index")
    same = (*keys, *Annotation.CONTENT, "batch_scores", "created_at", "updated_at")
    history = [{"by": each.author, "at": each.at, "changed": each.changed} for each in row.history.all()]
    derived = {"label": row.label or None, "by": row.author, "settled": row.is_settled, "history": history}
    return {name: getattr(row, name) for name in same} | derived


def show_comparison(row: Comparison) -> Json:
    same = {name: getattr(row, name) for name in ("id", "unit", "choice", "history")}
    return same | {"a": row.a_id, "b": row.b_id, "by": row.author, "settled": row.rater == SETTLED}


@router.post("/annotations", response={201: AnnotationOut})
def annotate(request: ApiRequest, body: AnnotationIn) -> Any:
    """Label a step or rate a run. You have one annotation on each, and only the fields you send change."""
    request.auth.require(PEOPLE, "annotate")
    run = find_invocation(request.auth, body.invocation_id)
    return Status(201, show_annotation(actions.annotate(run, body, by=request.auth)))


@router.get("/annotations", response=Page[AnnotationOut])
def list_annotations(request: ApiRequest, query: Query[OfRun]) -> Json:
    """Your own annotations. An admin gets everyone's."""
    request.auth.require(PEOPLE, "read annotations")
    rows = visible_to(request.auth, Annotation).prefetch_related("history")
    if query.invocation_id:
        rows = rows.filter(invocation=find_invocation(request.auth, query.invocation_id))
    saves = AnnotationChange.objects.filter(annotation=OuterRef("pk")).values("annotation")
    history = saves.annotate(total=Sum(Bytes("changed") + Bytes("before"))).values("total")
    size = stored_bytes(Annotation) + Coalesce(Subquery(history), 0, output_field=BigIntegerField())
    return paginate(rows, query, ("id",), lambda found: list(map(show_annotation, found)), size=size)


@router.post("/comparisons", response={201: ComparisonOut})
def compare(request: ApiRequest, body: ComparisonIn) -> Any:
    """Say which of two runs that share a prompt did better."""
    request.auth.require(PEOPLE, "annotate")
    a, b = find_invocation(request.auth, body.a), find_invocation(request.auth, body.b)
    made = actions.compare(a, b, body.choice, unit=body.unit, by=request.auth, settled=body.settled)
    return Status(201, show_comparison(made))


@router.get("/comparisons", response=Page[ComparisonOut])
def list_comparisons(request: ApiRequest, query: Query[Paging]) -> Json:
    """Your own comparisons. An admin gets everyone's."""
    request.auth.require(PEOPLE, "read comparisons")
    rows = visible_to(request.auth, Comparison)
    return paginate(rows, query, ("id",), lambda found: list(map(show_comparison, found)))
