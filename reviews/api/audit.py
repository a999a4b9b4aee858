"""The audit feed, for log collectors."""

import re
from datetime import date, datetime
from uuid import UUID

from django.http import HttpRequest
from ninja import Field, Query, Router, Schema

from reviews.actions.audit_feed import last_position, number_new_entries
from reviews.reports.audit import AuditFilter, as_row
from runs.api.base import ApiRequest, BearerToken, Page, Paging, paginate
from runs.masking.readers import masked
from runs.models import Caller, Project
from runs.models.access import AUDITOR, Role
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json
from runs.views.form_base import cleaned


class AdminOrAuditorToken(BearerToken):
    def authenticate(self, request: HttpRequest, token: str) -> Caller | None:
        return Caller.for_token(token, allow_auditor=True)


router = Router(tags=["Audit"], auth=AdminOrAuditorToken())


class EntryOut(Schema):
    id: int
    at: datetime
    actor: str
    role: str
    action: str
    subject: str
    invocation_id: UUID | None
    detail: Json | None


class Feed(Page[EntryOut]):
    cursor: str = Field(description="Where to go on from later. Unlike `next`, every page has it.")


class FeedQuery(Paging):
    action: str | None = Field(
        None, description="An action such as `request.voted`, or a kind such as `rule`."
    )
    actor: str | None = None
    q: str | None = Field(None, description="Text in the subject or the detail.")
    run: UUID | None = None
    since: date | None = Field(None, description="A day in UTC, which is included.")
    until: date | None = Field(None, description="A day in UTC, which is included.")


@router.get("/audit", response=Feed, summary="Follow the audit log")
def feed(request: ApiRequest, query: Query[FeedQuery]) -> Json:
    """Oldest first. Send the last page's `cursor` to get what has been added since; no entry is skipped.
    It takes an admin's or an auditor's token."""
    request.auth.require((Role.ADMIN, AUDITOR), "read the audit log")
    project, form = request.auth.project, AuditFilter(query.filters())
    cleaned(form)
    after = _read_cursor(query.cursor, project)
    has_backlog = number_new_entries(project)
    last = last_position(project)
    entries = form.entries(project).filter(position__gt=after, position__lte=last)
    with masked():
        page = paginate(entries, Paging(limit=query.limit), ("position",), list)
        items = [as_row(entry) for entry in page["items"]]
    # On the last page the cursor passes what the filters left out, so that it is not searched again.
    reached = page["items"][-1].position if page["next"] else max(after, last)
    cursor = f"{project.pk}-{reached}"
    return {"items": items, "next": cursor if page["next"] or has_backlog else None, "cursor": cursor}


def _read_cursor(cursor: str | None, project: Project) -> int:
    if not cursor:
        return 0
    if found := re.fullmatch(rf"{project.pk}-([0-9]{{1,16}})", cursor):
        return int(found[1])
    raise Invalid("is not the `cursor` of an earlier page of this project", field="cursor")
