"""The screening policy, and its backtest."""

from datetime import datetime

from ninja import Router, Schema, Status
from pydantic import Field

from reviews.models.screening import Screening
from reviews.screening.backtests import report_backtest, start_backtest
from reviews.screening.policy import ScreeningDraft, require_screening, set_screening, turn_off_screening
from runs.api.base import ApiRequest
from runs.api.idempotency import checks_first
from runs.models import Project
from runs.models.access import ANSWERERS
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json

router = Router(tags=["Screening"])


class ScreeningOut(Schema):
    model: str
    policy: str
    base_url: str | None
    has_api_key: bool
    changed_by: str
    changed_at: datetime


class ScreeningBacktestOut(Schema):
    started_at: datetime
    stale: bool = Field(description="The policy or the model has changed since.")
    cases: int
    waiting: int = Field(description="It has finished when this is 0.")
    failed: int = Field(description="The model gave no usable reply. They count in no rate.")
    out_of_reach: int = Field(description="High risk or another rule decides them. They count in no rate.")
    refused: int = Field(description="The other cases that people refused.")
    wrongly_allowed: list[str] = Field(
        description="The `hitl_id` of each of those that the model calls safe."
    )
    upper_bound: float = Field(description="On their share of refused calls, at 95% confidence.")
    approved: int = Field(description="The other cases that people approved.")
    saved: int = Field(description="How many of those the model calls safe.")


@router.put("/screening", response=ScreeningOut, summary="Turn screening on, or change it")
def put_screening(request: ApiRequest, body: ScreeningDraft) -> Json:
    """For admins. From now on, the model gives its verdict on each permission that waits for a person."""
    return _show_screening(set_screening(body, by=request.auth))


@router.get("/screening", response=ScreeningOut, summary="Read the screening policy")
def get_screening(request: ApiRequest) -> Json:
    """For admins and reviewers. 404 while screening is off."""
    request.auth.require(ANSWERERS, "read the screening policy")
    return _show_screening(require_screening(request.auth.project))


@router.delete("/screening", response={204: None}, summary="Turn screening off")
def delete_screening(request: ApiRequest) -> Status[None]:
    """For admins. Screened rules then allow nothing."""
    turn_off_screening(by=request.auth)
    return Status(204, None)


@router.post("/screening/backtest", response={202: ScreeningBacktestOut}, summary="Start a backtest")
@checks_first
def post_backtest(request: ApiRequest) -> Status[Json]:
    """For admins. It makes one model call for each past decision that this policy has not judged yet."""
    start_backtest(by=request.auth)
    return Status(202, _show_backtest(request.auth.project))


@router.get("/screening/backtest", response=ScreeningBacktestOut, summary="Read the backtest")
def get_backtest(request: ApiRequest) -> Json:
    """For admins and reviewers. The figures are for a screened rule that covers every call."""
    request.auth.require(ANSWERERS, "read the backtest")
    return _show_backtest(request.auth.project)


def _show_screening(screening: Screening) -> Json:
    return vars(screening) | {
        "base_url": screening.base_url or None,
        "has_api_key": bool(screening.sealed_key),
        "changed_by": screening.changed_by_name,
    }


def _show_backtest(project: Project) -> Json:
    screening = require_screening(project)
    if screening.backtest_started_at is None:
        raise NotFound("No backtest has been run.")
    report = report_backtest(screening)
    return vars(report) | {
        "started_at": screening.backtest_started_at,
        "stale": report.is_stale,
        "wrongly_allowed": [past.request.hitl_id for past in report.wrongly_allowed.calls],
        "upper_bound": report.upper_bound,
        "saved": len(report.saved),
    }
