"""Rendering the inbox, whole or as an htmx pane, and choosing each reviewer's next request."""

import secrets
from collections.abc import Iterator
from typing import Any
from uuid import UUID

from django.db.models import Exists, OuterRef, QuerySet
from django.http import HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone

from reviews.actions.claims import claim, live_claims, release
from reviews.actions.quorum import approvable_by
from reviews.actions.routing import assigned_to
from reviews.inbox.answer_form import AnswerForm
from reviews.inbox.context import Context
from reviews.inbox.filters import OUTCOMES, RISKS, Filters
from reviews.inbox.listing import Listing
from reviews.inbox.request_status import RequestStatus
from reviews.inbox.request_text import RequestText
from reviews.models.groups import Assignment, Queue
from reviews.models.screening import ScreeningJob
from runs.models import Caller, HitlRequest
from runs.protocol.strict_json import Json
from runs.views.pages import PageRequest

SKIPS_REMEMBERED = 200
CANDIDATES = 25  # Several, since other reviewers may claim some of them at the same moment.


class InboxPage:
    def __init__(self, request: PageRequest) -> None:
        self.request, self.caller = request, request.caller
        self.is_panel = "panel" in request.GET
        self.filters = Filters.read(request.GET)
        self.tab = request.headers.get("X-Sayso-Tab", "")[:40] or secrets.token_hex(8)

    def context(self, hitl_request: HitlRequest | None = None, **more: object) -> Json:
        query = "?panel=1" if self.is_panel else self.filters.query
        context: Json = {"filters": self.filters, "query": query, "is_panel": self.is_panel}
        if hitl_request:
            context |= {
                "hitl_request": hitl_request,
                "text": RequestText(hitl_request),
                "context": Context(hitl_request),
                "form": AnswerForm(hitl_request),
                "request_status": RequestStatus(hitl_request, self.caller),
            }
        return context | more

    def show(self, hitl_request: HitlRequest | None, *, status: int = 200, **more: object) -> HttpResponse:
        if self.is_panel:
            return render(self.request, "inbox/panel.html", self.context(hitl_request, **more), status=status)
        if hitl_request is None:
            more["is_screening"] = _deferred_jobs().filter(screening=self.caller.project.pk).exists()
        template = "inbox/request.html" if hitl_request else "inbox/nothing.html"
        return self.pane(template, self.context(hitl_request, **more), status=status)

    def pane(self, template: str, context: Json, *, status: int = 200) -> HttpResponse:
        context = {"listing": Listing(self.filters, self.caller), **context}
        if self.request.htmx:
            return render(self.request, template, context, status=status)
        context |= {"pane": template, "tab": self.tab, "risks": RISKS, "outcomes": OUTCOMES}
        context["queues"] = Queue.objects.filter(project=self.caller.project)
        context["other_view"] = self.filters.but(view="" if self.filters.view else "history", outcome="")
        return render(self.request, "inbox/page.html", context, status=status)

    def next_request(self) -> HitlRequest | None:
        skipped = self.request.session.get("skipped", [])
        return claim_next(self.filters.but(view=""), self.tab, skipped, by=self.caller)

    def show_next(self, **more: Any) -> HttpResponse:
        hitl_request = self.next_request()
        response = self.show(hitl_request, **more)
        url = hitl_request.get_absolute_url() if hitl_request else reverse("inbox")
        response["HX-Push-Url"] = url + self.filters.query
        return response

    def skip(self, hitl_request: HitlRequest) -> None:
        others = [each for each in self.request.session.get("skipped", []) if each != str(hitl_request.id)]
        self.request.session["skipped"] = [*others, str(hitl_request.id)][-SKIPS_REMEMBERED:]


def claim_next(filters: Filters, tab: str, skipped: list[str], *, by: Caller) -> HitlRequest | None:
    """Claim the most urgent request that nobody else has open and that this person could approve."""
    for request_id in _candidates(filters.apply(by), skipped, by):
        hitl_request = HitlRequest.objects.filter(id=request_id).first()
        if hitl_request and claim(hitl_request, tab, by=by):
            # Another reviewer may have answered it, and released its claim, since it was read.
            hitl_request.refresh_from_db()
            if hitl_request.is_pending:
                return hitl_request
    release(tab, by=by)
    return None


def _candidates(waiting: QuerySet[HitlRequest], skipped: list[str], by: Caller) -> Iterator[UUID]:
    """The reviewer's own and unassigned requests, then other groups', then skipped ones, oldest first."""
    assert by.user
    free = waiting.filter(approvable_by(by)).exclude(expires_at__lte=timezone.now())
    free = _without(free, live_claims().exclude(user=by.user))
    # Opening a request claims it, which would keep a screened rule from allowing it a moment later.
    free = _without(free, _deferred_jobs())
    unskipped, to_people = free.exclude(id__in=skipped), Assignment.objects.exclude(user=None)
    to_others = Assignment.objects.exclude(user=None, group=None).exclude(assigned_to(by.user, via=""))
    for assignments in (to_others, to_people):
        yield from _without(unskipped, assignments).values_list("id", flat=True)[:CANDIDATES]
    still_free = free.filter(id__in=skipped).values_list("id", flat=True)
    yield from sorted(still_free, key=lambda each: skipped.index(str(each)))


def _without(requests: QuerySet[HitlRequest], rows: QuerySet[Any]) -> QuerySet[HitlRequest]:
    """With NOT IN or an outer join, PostgreSQL expects few to be left, and sorts them all."""
    return requests.filter(~Exists(rows.filter(request=OuterRef("pk"))))


def _deferred_jobs() -> QuerySet[ScreeningJob]:
    return ScreeningJob.objects.filter(deferred_until__gt=timezone.now())
