"""The inbox: its list, and moving through it."""

from uuid import UUID

from django.http import HttpResponse
from django.shortcuts import render

from reviews.actions import claims
from reviews.inbox.listing import PAGE, Listing
from reviews.inbox.page import InboxPage
from runs.models import HitlRequest
from runs.models.access import ANSWERERS
from runs.protocol.errors import Invalid
from runs.views.pages import PageRequest, page


@page(ANSWERERS)
def inbox(request: PageRequest) -> HttpResponse:
    inbox_page = InboxPage(request)
    if inbox_page.filters.view or inbox_page.filters.page:
        rows = Listing(inbox_page.filters, request.caller).rows
        hitl_request = rows[0].request if rows else None
        if hitl_request:
            claims.claim(hitl_request, inbox_page.tab, by=request.caller)
    else:
        hitl_request = inbox_page.next_request()
    # A phone shows one pane at a time, and starts with the list.
    return inbox_page.show(hitl_request, is_unchosen=True)


@page(ANSWERERS)
def listing(request: PageRequest) -> HttpResponse:
    inbox_page = InboxPage(request)
    try:  # The page names its rows while the mouse is over them.
        pinned = [UUID(each) for each in request.headers.get("X-Sayso-Rows", "").split(",") if each]
    except ValueError:
        raise Invalid("must list the ids of requests", field="X-Sayso-Rows") from None
    rows = Listing(inbox_page.filters, request.caller, pinned[: 2 * PAGE])
    return render(request, "inbox/list.html", inbox_page.context(listing=rows))


@page(ANSWERERS, model=HitlRequest)
def detail(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    inbox_page = InboxPage(request)
    claims.claim(hitl_request, inbox_page.tab, by=request.caller)
    return inbox_page.show(hitl_request)


@page(ANSWERERS, methods=("POST",), idempotent=True)
def next_request(request: PageRequest) -> HttpResponse:
    return InboxPage(request).show_next()


@page(ANSWERERS, model=HitlRequest, methods=("POST",), idempotent=True)
def skip(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    inbox_page = InboxPage(request)
    inbox_page.skip(hitl_request)
    return inbox_page.show_next(skipped=hitl_request)


@page(ANSWERERS, model=HitlRequest, methods=("POST",), idempotent=True)
def claim(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    tab = InboxPage(request).tab
    if "take_over" in request.GET:
        claims.take_over(hitl_request, tab, by=request.caller)
    claims.renew(hitl_request, tab, by=request.caller)
    return HttpResponse(status=204)


@page(ANSWERERS, methods=("POST",), idempotent=True)
def release(request: PageRequest) -> HttpResponse:
    claims.release(InboxPage(request).tab, by=request.caller)
    return HttpResponse(status=204)
