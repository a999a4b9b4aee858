"""The routes by which an outside service answers a request."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from ninja import Router, Schema

from runs.actions.callbacks import complete_callback
from runs.api.base import ExactParser
from runs.protocol.answers import Decision
from runs.protocol.errors import Invalid, Refused, TooLarge
from runs.protocol.strict_json import Json

router = Router(tags=["Callbacks"], auth=None)

PAYLOAD_BYTES = 2**20


class Receipt(Schema):
    status: str


@router.get(
    "/callbacks/{callback_id}",
    response=Receipt,
    url_name="callback",
    summary="Complete a waiting tool with a query",
)
def by_query(request: HttpRequest, callback_id: str) -> Any:
    """The id is the credential, so no token is needed. It works once. An `error` fails the checkpoint."""
    return _complete(request, callback_id)


@router.post(
    "/callbacks/{callback_id}",
    response=Receipt,
    url_name="callback",
    summary="Complete a waiting tool with a body",
)
def by_body(request: HttpRequest, callback_id: str) -> Any:
    """The tool is given the query together with the body, which is a JSON object or a form."""
    return _complete(request, callback_id)


@router.get("/callbacks", response=Receipt, summary="OAuth's redirect address", url_name="oauth_redirect")
def by_state_in_query(request: HttpRequest, state: str) -> Any:
    """`state` is the callback's id."""
    return _complete(request, state)


@router.post(
    "/callbacks",
    response=Receipt,
    summary="OAuth's redirect address, for form_post",
    url_name="oauth_redirect",
)
def by_state_in_body(request: HttpRequest) -> Any:
    """`state`, in the query or the body, is the callback's id."""
    state = _payload(request).get("state")
    if not isinstance(state, str):
        raise Invalid("must be the callback's id", field="state")
    return _complete(request, state)


def _complete(request: HttpRequest, callback_id: str) -> Json | HttpResponse:
    is_browser = "text/html" in request.headers.get("Accept", "")
    try:
        payload = {key: value for key, value in _payload(request).items() if value != callback_id}
        failed = complete_callback(callback_id, payload).decision == Decision.DENY
    except Refused as error:
        if not is_browser:
            raise
        return _page(request, "That did not work", str(error), error.status)
    if not is_browser:
        return {"status": "failed" if failed else "completed"}
    if failed:
        return _page(request, "Not authorised", "The service refused, and the agent has been told.")
    return _page(request, "Done", "The agent is going on. You can close this tab.")


def _payload(request: HttpRequest) -> Json:
    if len(request.body) > PAYLOAD_BYTES:
        raise TooLarge("is larger than 1 MiB", field="body")
    is_form = request.content_type in ("application/x-www-form-urlencoded", "multipart/form-data")
    if is_form or not request.body:
        return request.GET.dict() | request.POST.dict()
    body = ExactParser().parse_body(request)
    if not isinstance(body, dict):
        raise Invalid("must be a JSON object or a form", field="body")
    return request.GET.dict() | body


def _page(request: HttpRequest, title: str, message: str, status: int = 200) -> HttpResponse:
    response = render(request, "calls/callback.html", {"title": title, "message": message}, status=status)
    # The page's own address holds the service's secrets.
    response["Referrer-Policy"], response["Cache-Control"] = "no-referrer", "no-store"
    return response
