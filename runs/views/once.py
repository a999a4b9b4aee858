"""A form that is sent twice acts once, and both senders get the same reply. `page` applies this.

Two requests are one submission if they have the same user, address, fields and nonce. forms.js adds the
nonce. Without scripts the CSRF token serves, since Django masks it differently on each page.
"""

import hashlib
import json
import time
from collections.abc import Callable

from django.contrib import messages
from django.db import connection
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.middleware.csrf import CSRF_TOKEN_LENGTH

from runs.actions import submissions
from runs.protocol.errors import Conflict, Refused
from runs.protocol.strict_json import Json

NONCE_FIELD, CSRF_FIELD = "_once", "csrfmiddlewaretoken"
WAIT_SECONDS = 45  # Less than htmx and nginx wait for a reply.
POLL_SECONDS = 0.05
CRASHED = 500


def respond_once(request: HttpRequest, respond: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """Call `respond` unless this submission came before. A refused submission may be sent again."""
    if (submission := _identify(request)) is None:
        return respond()
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        found = submissions.find_reply(submission)
        if found is None and submissions.claim(submission):
            return _respond_and_store(request, submission, respond)
        status, reply = found or (submissions.UNFINISHED, {})
        if status not in (submissions.UNFINISHED, CRASHED):
            return _replay(request, status, reply)
        if status == CRASHED or time.monotonic() > deadline:
            raise Conflict(
                "This form was sent before, and may have taken effect, so it was not sent again. "
                "Reload the page to check.",
                code="already_sent",
            )
        if not connection.in_atomic_block:
            connection.close()  # The first sender may be waiting for one from the pool.
        time.sleep(POLL_SECONDS)


def _identify(request: HttpRequest) -> str | None:
    csrf_token = request.POST.get(CSRF_FIELD, "")
    nonce = request.POST.get(NONCE_FIELD) or (csrf_token if len(csrf_token) == CSRF_TOKEN_LENGTH else "")
    if not nonce:
        return None
    # Parsed fields, since the bytes of a multipart body differ each time. A new sign-in changes the token.
    fields = sorted((name, values) for name, values in request.POST.lists() if name != CSRF_FIELD)
    files = [(name, file.name, file.size) for name, files in request.FILES.lists() for file in files]
    parts = [request.user.pk, request.get_full_path(), nonce, fields, files]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _respond_and_store(
    request: HttpRequest, submission: str, respond: Callable[[], HttpResponseBase]
) -> HttpResponseBase:
    try:
        response = respond()
    except Refused:
        submissions.release(submission)
        raise
    except Exception:
        submissions.store_reply(submission, CRASHED, {})  # The view may have committed before it raised.
        raise
    # Only downloads stream, and they change nothing.
    if response.status_code >= 400 or not isinstance(response, HttpResponse):
        submissions.release(submission)
        return response
    # A browser drops the first reply to a double click, and with it the cookie that holds these notices.
    notices = _keep_notices(request, []) if response.has_header("Location") else []
    body = response.content.decode("latin-1")
    reply = {"headers": dict(response.headers), "body": body, "notices": notices}
    submissions.store_reply(submission, response.status_code, reply)
    return response


def _replay(request: HttpRequest, status: int, reply: Json) -> HttpResponse:
    if reply["notices"]:
        _keep_notices(request, [(level, text) for level, text in reply["notices"]])
    return HttpResponse(reply["body"].encode("latin-1"), status=status, headers=reply["headers"])


def _keep_notices(request: HttpRequest, more: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """The notices for the next page, each once. Reading them uses them up, so they are added again."""
    waiting = [(each.level, str(each.message)) for each in messages.get_messages(request)]
    notices = list(dict.fromkeys([*waiting, *more]))
    for level, text in notices:
        messages.add_message(request, level, text)
    return notices
