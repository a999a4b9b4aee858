from dataclasses import asdict
from datetime import datetime
from typing import Any
from uuid import UUID

from ninja import Field, Query, Router, Schema, Status

from reviews.api.batches import BatchOut, show_batches
from reviews.evals import actions
from reviews.evals.comparisons import queue_changed
from reviews.evals.results import results_of, usage_of
from reviews.evals.selection import Job, NewEval, estimate
from reviews.labelling.visibility import runs_being_rated
from reviews.models.evals import Eval, Outcome
from runs.api.base import ApiRequest, Page, Paging, paginate
from runs.api.idempotency import before_write, checks_first
from runs.models.access import ADMINS
from runs.protocol.strict_json import Json

router = Router(tags=["Evals"])


class SelectionOut(Schema):
    cases: int
    bad_cases: int = Field(description="Turns that people denied, edited or labelled bad.")
    model_calls: int
    input_tokens: int = Field(description="An estimate, for all trials.")
    inferred_tools: int = Field(description="Cases whose runs recorded no tool definitions.")
    left_out: dict[str, int] = Field(description="Counts by reason.")


class RateOut(Schema):
    outcome: str
    cases: int = Field(description="Those whose worst trial had this outcome.")
    rate: float = Field(description="The share of trials.")
    low: float = Field(description="With `high`, a 95% interval in which each case counts once.")
    high: float


class EvalOut(Schema):
    id: int
    model: str
    base_url: str
    instructions: str
    temperature: float | None
    trials: int
    filters: Json
    snapshot: str
    split: str
    state: str = Field(description="`running`, `stopped` or `done`.")
    error: str
    selection: SelectionOut
    counts: dict[str, int] = Field(description="Finished cases by outcome, and `cases`, their sum.")
    pending: int = Field(description="Cases that still lack a trial.")
    rates: list[RateOut]
    usage: Json
    created_by: str
    created_at: datetime


class TrialOut(Schema):
    outcome: str
    reply: Json | None
    error: str


class CaseOut(Schema):
    id: int
    key: str = Field(description="The same in every eval that has this case.")
    invocation_id: UUID | None
    message_index: int | None
    outcome: str = Field(description="Empty until all of its trials have ended.")
    judged: Json = Field(
        description="The original `turn`, its `label`, `wanted` turns, `reasons` and `judges`."
    )
    trials: list[TrialOut]


class CaseQuery(Paging):
    outcome: Outcome | None = None


def show_eval(evaluation: Eval) -> Json:
    results = results_of(evaluation)
    return {name: getattr(evaluation, name, None) for name in EvalOut.model_fields} | {
        "state": "stopped" if evaluation.is_interrupted else evaluation.state,
        "counts": results.counts | {"cases": results.finished},
        "pending": results.pending,
        "rates": [asdict(each) for each in results.rates],
        "usage": usage_of(evaluation),
    }


@router.post("/evals/estimate", response=SelectionOut, summary="Count an eval's cases")
@checks_first
def estimate_eval(request: ApiRequest, body: Job) -> Json:
    """Asks no model, and stores nothing. Admins only."""
    return estimate(body, by=request.auth)


@router.post("/evals", response={201: EvalOut}, summary="Start an eval")
@checks_first
def start_eval(request: ApiRequest, body: NewEval) -> Any:
    """A worker asks the model about each turn that people judged. No tool runs. Admins only."""
    return Status(
        201, show_eval(actions.start_eval(body, by=request.auth, before_write=before_write(request)))
    )


@router.get("/evals", response=Page[EvalOut], summary="List evals")
def list_evals(request: ApiRequest, query: Query[Paging]) -> Json:
    """Newest first. Admins only."""
    request.auth.require(ADMINS, "read evals")
    evals = actions.evals_of(request.auth.project)
    return paginate(evals, query, ("-id",), lambda found: [show_eval(each) for each in found])


@router.get("/evals/{int:eval_id}", response=EvalOut, summary="Read an eval")
def read_eval(request: ApiRequest, eval_id: int) -> Json:
    """Its counts so far. Admins only."""
    return show_eval(actions.find_eval(eval_id, by=request.auth))


@router.delete("/evals/{int:eval_id}", response={204: None}, summary="Delete an eval")
def delete_eval(request: ApiRequest, eval_id: int) -> Status[None]:
    """Comparisons that were queued from it stay. Admins only."""
    actions.delete_eval(actions.find_eval(eval_id, by=request.auth), by=request.auth)
    return Status(204, None)


@router.get("/evals/{int:eval_id}/cases", response=Page[CaseOut], summary="List an eval's cases")
def list_cases(request: ApiRequest, eval_id: int, query: Query[CaseQuery]) -> Json:
    """With the candidate's turns, masked. Runs that you are rating are left out. Admins only."""
    cases = actions.find_eval(eval_id, by=request.auth).cases.filter(**query.filters())
    cases = cases.exclude(invocation__in=runs_being_rated(request.auth)).prefetch_related("trials")
    return paginate(cases, query, ("id",), list)


@router.post("/evals/{int:eval_id}/stop", response=EvalOut, summary="Stop an eval")
def stop_eval(request: ApiRequest, eval_id: int) -> Json:
    """The replies so far are kept. Admins only."""
    return show_eval(actions.stop_eval(actions.find_eval(eval_id, by=request.auth), by=request.auth))


@router.post("/evals/{int:eval_id}/resume", response=EvalOut, summary="Resume an eval")
def resume_eval(request: ApiRequest, eval_id: int) -> Json:
    """Asks only the trials that are missing or failed. Admins only."""
    return show_eval(actions.resume_eval(actions.find_eval(eval_id, by=request.auth), by=request.auth))


@router.post("/evals/{int:eval_id}/comparisons", response={201: BatchOut}, summary="Queue the changed turns")
@checks_first
def queue_comparisons(request: ApiRequest, eval_id: int) -> Any:
    """Makes a batch in which annotators compare each changed turn with its original. Admins only."""
    evaluation = actions.find_eval(eval_id, by=request.auth)
    batch = queue_changed(evaluation, by=request.auth, before_write=before_write(request))
    return Status(201, show_batches([batch], request.auth)[0])
