"""The diff of an `apply_changes` request, for a program that shows it to a reviewer."""

from ninja import Router, Schema
from pydantic import Field

from reviews.inbox.changes import ProposedChanges
from runs.api.base import ApiRequest, find_request
from runs.models.access import PEOPLE
from runs.protocol.errors import NotFound
from runs.protocol.strict_json import Json
from runs.workspace.diffs import Line

router = Router(tags=["Requests"])


class ChangedFileOut(Schema):
    path: str = Field(description="As `leave_out` takes it.")
    change: str = Field(description="`added`, `changed` or `deleted`.")
    marks: list[str] = Field(description="What deserves a second look, such as `executable` or `binary`.")
    notes: list[str] = Field(description="What the diff cannot show, such as a link's target or a new mode.")
    diff: str = Field(
        description="Each line starts with `+`, `-` or a space. `@@` stands for unchanged lines."
    )
    is_left_out: bool


class ChangesOut(Schema):
    folder: str
    files: list[ChangedFileOut]


@router.get("/requests/{hitl_id}/changes", response=ChangesOut, summary="Read a workspace's diff")
def read_changes(request: ApiRequest, hitl_id: str) -> Json:
    """What approving a request of `apply_changes` writes. Any other request gives 404."""
    hitl_request = find_request(request.auth, hitl_id)
    request.auth.require(PEOPLE, "read a workspace's files")
    if not hitl_request.shows_changes:
        raise NotFound("This request is not about a workspace's changes.")
    changes = ProposedChanges(hitl_request)
    files = [
        {
            "path": file.diff.name,
            "change": file.diff.verb,
            "marks": file.diff.marks,
            "notes": file.diff.notes,
            "diff": "".join(map(_as_text, file.diff.lines)),
            "is_left_out": file.position in changes.left_out,
        }
        for file in changes.files
    ]
    return {"folder": changes.snapshot.folder, "files": files}


def _as_text(line: Line) -> str:
    if line.sign == "@":
        return "@@\n"
    return line.sign + line.text + ("" if line.text.endswith("\n") else "\n\\ No newline at end of file\n")
