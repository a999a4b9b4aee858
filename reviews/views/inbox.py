"""The inbox: its list, and moving through it."""

from uuid import UUID

from django.http import HttpResponse
from django.shortcuts import render

from reviews.actions import claims
from reviews.inbox.listing import PAGE, Listing
from reviews.inbox.page import Screen
from runs.models import HitlRequest
from runs.models.access import ANSWERERS
from runs.protocol.errors import Invalid
from runs.views.pages import PageRequest, page


@page(ANSWERERS)
def inbox(request: PageRequest) -> HttpResponse:
    screen = Screen(request)
    if screen.filters.view or screen.filters.page:
        rows = Listing(screen.filters, request.caller).rows
        asked = rows[0].request if rows else None
        if asked:
            claims.claim(asked, screen.tab, by=request.caller)
    else:
        asked = screen.next_request()
    # On a phone, which shows one pane at a time, nobody has chosen it yet.
    return screen.show(asked, is_unchosen=True)


@page(ANSWERERS)
def listing(request: PageRequest) -> HttpResponse:
    screen = Screen(request)
    try:  # The page names its rows while the mouse is over them.
        pinned = [UUID(each) for each in request.headers.get("X-Sayso-Rows", "").split(",") if each]
    except ValueError:
        raise Invalid("must list the ids of requests", field="X-Sayso-Rows") from None
    rows = Listing(screen.filters, request.caller, pinned[: 2 * PAGE])
    return render(request, "inbox/list.html", screen.context(listing=rows))


@page(ANSWERERS, model=HitlRequest)
def detail(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    screen = Screen(request)
    claims.claim(hitl_request, screen.tab, by=request.caller)
    return screen.show(hitl_request)


@page(ANSWERERS, methods=("POST",), idempotent=True)
def next_request(request: PageRequest) -> HttpResponse:
    return Screen(request).show_next()


@page(ANSWERERS, model=HitlRequest, methods=("POST",), idempotent=True)
def skip(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    screen = Screen(request)
    screen.skip(hitl_request)
    return screen.show_next(skipped=hitl_request)


@page(ANSWERERS, model=HitlRequest, methods=("POST",), idempotent=True)
def claim(request: PageRequest, hitl_request: HitlRequest) -> HttpResponse:
    tab = Screen(request).tab
    if "take_over" in request.GET:
        claims.take_over(hitl_request, tab, by=request.caller)
    claims.renew(hitl_request, tab, by=request.caller)
    return HttpResponse(status=204)


@page(ANSWERERS, methods=("POST",), idempotent=True)
def release(request: PageRequest) -> HttpResponse:
    claims.release(Screen(request).tab, by=request.caller)
    return HttpResponse(status=204)
