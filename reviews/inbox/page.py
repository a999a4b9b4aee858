"""The inbox's responses: the whole page, or for htmx the pane beside the list."""

import secrets
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from reviews.inbox.answer_form import AnswerForm
from reviews.inbox.context import Context
from reviews.inbox.filters import OUTCOMES, RISKS, Filters
from reviews.inbox.listing import Listing
from reviews.inbox.next_request import deal
from reviews.inbox.request_status import Standing
from reviews.inbox.request_text import Wording
from reviews.models.teams import Queue
from runs.models import HitlRequest
from runs.protocol.strict_json import Json
from runs.views.pages import PageRequest

SKIPS_REMEMBERED = 200


class Screen:
    def __init__(self, request: PageRequest) -> None:
        self.request, self.caller = request, request.caller
        self.is_panel = "panel" in request.GET
        self.filters = Filters.read(request.GET)
        self.tab = request.headers.get("X-Sayso-Tab", "")[:40] or secrets.token_hex(8)

    def context(self, hitl_request: HitlRequest | None = None, **more: object) -> Json:
        query = "?panel=1" if self.is_panel else self.filters.query
        context: Json = {
            "filters": self.filters,
            "query": query,
            "is_panel": self.is_panel,
            "asked": hitl_request,
        }
        if hitl_request:
            context |= {
                "words": Wording(hitl_request),
                "about": Context(hitl_request),
                "form": AnswerForm(hitl_request),
            }
            context["standing"] = Standing(hitl_request, self.caller)
        return context | more

    def show(self, hitl_request: HitlRequest | None, *, status: int = 200, **more: object) -> HttpResponse:
        if self.is_panel:
            return render(self.request, "inbox/panel.html", self.context(hitl_request, **more), status=status)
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
        return deal(self.filters.but(view=""), self.tab, skipped, by=self.caller)

    def show_next(self, **more: Any) -> HttpResponse:
        asked = self.next_request()
        response = self.show(asked, **more)
        response["HX-Push-Url"] = f"{asked.get_absolute_url() if asked else '/inbox/'}{self.filters.query}"
        return response

    def skip(self, hitl_request: HitlRequest) -> None:
        others = [each for each in self.request.session.get("skipped", []) if each != str(hitl_request.id)]
        self.request.session["skipped"] = [*others, str(hitl_request.id)][-SKIPS_REMEMBERED:]
