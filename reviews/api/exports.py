from datetime import datetime
from typing import Any

from django.http import StreamingHttpResponse
from ninja import Field, Query, Router, Schema, Status

from reviews.datasets import snapshots as actions
from reviews.datasets.export import Export
from reviews.datasets.options import Options
from reviews.views.downloads import download, download_export
from runs.api.base import ApiRequest, Page, Paging, paginate
from runs.api.idempotency import before_write, checks_first
from runs.models.access import ADMINS
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json

router = Router(tags=["Datasets"])

_FILE_TYPES: Json = {"application/x-ndjson": {}, "text/markdown": {}}
_FILE = {"responses": {200: {"description": "The file.", "content": _FILE_TYPES}}}


class ReportOut(Schema):
    format: str
    rows: int
    runs: int = Field(description="The runs that were read.")
    sources: dict[str, int]
    agents: dict[str, int]
    left_out: dict[str, int] = Field(description="Counts by reason.")
    characters: dict[str, int] = Field(description="Row lengths: min, median, p95 and max.")
    long_rows: int = Field(description="Rows that may pass 1,024 tokens.")
    advice: str | None = Field(description="If there are no rows: what would make some.")


class SnapshotOut(Schema):
    name: str
    format: str
    recipe: Json
    files: Json
    report: ReportOut
    created_by: str
    created_at: datetime


@router.get("/exports/{format}", summary="Export a dataset", openapi_extra=_FILE)
def export(request: ApiRequest, format: str, options: Query[Options]) -> StreamingHttpResponse:
    """Streams JSON Lines in one of the formats `sft`, `dpo`, `kto`, `reward`, `steps`, `openai-sft`,
    `openai-dpo` and `trajectories`. Admins only."""
    _check_project(request)
    return download_export(request, format, options, by=request.auth)


@router.get("/exports/{format}/origins", summary="Trace an export's rows", openapi_extra=_FILE)
def origins(request: ApiRequest, format: str, options: Query[Options]) -> StreamingHttpResponse:
    """For each row of the export: its SHA-256, its run, and its judges' reasons. Admins only."""
    _check_project(request)
    return download_export(request, format, options, by=request.auth, origins=True)


@router.get("/exports/{format}/report", response=ReportOut, summary="Report on an export")
def report(request: ApiRequest, format: str, options: Query[Options]) -> Json:
    """What the export would hold, and what it would leave out and why. Admins only."""
    request.auth.require(ADMINS, "export data")
    _check_project(request)
    counted = Export(request.auth.project, format, options)
    for _ in counted:
        pass
    return counted.report.as_json()


def _check_project(request: ApiRequest) -> None:
    if request.GET.get("project") not in (None, "", request.auth.project.slug):
        raise NotFound(f"this token is for the project '{request.auth.project}'", field="project")


@router.post("/snapshots", response={201: SnapshotOut}, summary="Make a snapshot")
@checks_first
def create_snapshot(request: ApiRequest, body: actions.Recipe) -> Any:
    """Freezes an export under a name, split by session. Admins only."""
    return Status(201, actions.create_snapshot(body, by=request.auth, before_write=before_write(request)))


@router.get("/snapshots", response=Page[SnapshotOut], summary="List snapshots")
def list_snapshots(request: ApiRequest, query: Query[Paging]) -> Json:
    """Newest first. Admins only."""
    request.auth.require(ADMINS, "read snapshots")
    return paginate(request.auth.project.snapshots.all(), query, ("-id",), list)


@router.get("/snapshots/{name}/{file}", summary="Download a snapshot's file", openapi_extra=_FILE)
def read_snapshot(request: ApiRequest, name: str, file: str) -> StreamingHttpResponse:
    """`train.jsonl`, `test.jsonl` or the dataset card, `README.md`. Always the same bytes. Admins only."""
    snapshot = actions.find_snapshot(name, by=request.auth)
    chunks = actions.read_snapshot(snapshot, file, by=request.auth)
    return download(request, chunks, file, actions.SNAPSHOT_FILES[file])
