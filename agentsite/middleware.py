from collections.abc import Callable

from django.conf import settings
from django.http import HttpRequest, HttpResponse

from runs.masking.readers import Reader
from runs.protocol.errors import Refused
from runs.views.errors import refusal

POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; base-uri 'none'; form-action 'self'; "
    "frame-ancestors 'none'"
)

View = Callable[[HttpRequest], HttpResponse]


def content_security_policy(get_response: View) -> View:
    """Forbid inline scripts and styles and other hosts' content, whatever an agent's text contains."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if not (settings.DEBUG and response.status_code in (404, 500)):  # Django's debug pages are inline.
            response.headers.setdefault("Content-Security-Policy", POLICY)
        return response

    return middleware


def mask_secrets(get_response: View) -> View:
    """Every view reads masked rows. Pages and the API then set a reader for their caller."""

    def middleware(request: HttpRequest) -> HttpResponse:
        with Reader().reading():
            return get_response(request)

    return middleware


class WrongMethod(Refused):
    status = 405
    code = "method_not_allowed"


def explain_wrong_methods(get_response: View) -> View:
    """Django's 405 is empty and django-ninja's is plain text. Show either like any other error."""

    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        if response.status_code != 405:
            return response
        allowed = response.headers.get("Allow", "")
        explained = refusal(request, WrongMethod(f"This address takes {allowed}, not {request.method}."))
        explained["Allow"] = allowed
        return explained

    return middleware
