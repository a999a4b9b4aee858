"""Error responses: a page, plain text for htmx, JSON for the API, or a status for an OTLP exporter."""

from typing import Any

from django.core.exceptions import DisallowedHost
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.template.loader import render_to_string

from runs.api import traces
from runs.api.base import error_response
from runs.protocol.errors import Forbidden, NotFound, Refused, TooMany

TITLES = {
    403: "Not allowed",
    404: "Not found",
    409: "Too late",
    429: "Too many tries",
    500: "Something broke",
}


class ServerError(Refused):
    status = 500
    code = "server_error"


def refusal(request: HttpRequest, error: Refused) -> HttpResponse:
    if traces.is_from_exporter(request):
        return traces.refusal(error, request.content_type or "")
    if request.path.startswith("/api/"):
        return error_response(error)
    context = {"error": error, "title": TITLES.get(error.status, "That did not work")}
    if request.headers.get("HX-Request"):
        # app.js shows the text as a notice and swaps nothing, so that drafts stay.
        return HttpResponse(str(error), "text/plain; charset=utf-8", error.status)
    if isinstance(error, ServerError):  # The page header reads the database, which may be down.
        return HttpResponse(render_to_string("error.html", context), status=error.status)
    return render(request, "error.html", context, status=error.status)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    hint = "If this is the right address for Sayso, set SAYSO_URL to it."
    is_host = isinstance(exception, DisallowedHost)
    return refusal(request, Refused(f"This host name is not allowed. {hint}" if is_host else str(exception)))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    if traces.is_from_exporter(request):
        return refusal(request, traces.wrong_address(request))
    return refusal(request, NotFound("There is nothing at this address."))


def server_error(request: HttpRequest) -> HttpResponse:
    return refusal(request, ServerError("The server could not finish this request. Its log has the cause."))


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    if traces.is_from_exporter(request):  # It posted to a page, such as the site's root.
        return refusal(request, traces.wrong_address(request))
    error = Forbidden(f"The form could not be verified ({reason}) Reload the page and try again.")
    return refusal(request, error)


def locked_out(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
    return refusal(request, TooMany("There were too many wrong passwords. Try again in five minutes."))
