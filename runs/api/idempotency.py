"""`Idempotency-Key`, for every POST of the API.

A successful reply is stored in the transaction of its effect, so that neither exists without the other. That
transaction holds SQLite's write lock, so it opens only once the body has been parsed and checked.
"""

import hashlib
from collections.abc import Callable
from contextlib import ExitStack
from copy import copy
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any, TypeVar

from django.core.exceptions import RequestDataTooBig
from django.db import IntegrityError
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.urls import resolve
from ninja import Status

from runs.actions.replies import BeforeWrite, nothing, store_reply
from runs.api.base import BearerToken, api_root, error_response
from runs.models import Caller, fast_sql
from runs.models.replies import ReplyTransaction, StoredReply
from runs.protocol import strict_json
from runs.protocol.errors import Conflict

Operation = Callable[..., Any]
F = TypeVar("F", bound=Operation)

DIGEST_LENGTH = 32


class _Attempt:
    """One POST with a key, from the opening of its transaction to the storing of its reply."""

    def __init__(self, reply: StoredReply) -> None:
        self.reply = reply
        self.transaction = ExitStack()
        self._has_begun = False

    def begin(self) -> None:
        if not self._has_begun:
            self.transaction.enter_context(ReplyTransaction())
            self._has_begun = True

    def note_result(self, result: Any, route: dict[str, Any]) -> None:
        """Store a request or a run as its path, to be read again on replay.

        A copy is large and holds secrets.
        """
        status, shown = (result.status_code, result.value) if isinstance(result, Status) else (200, result)
        if not isinstance(shown, dict):
            return
        self.reply.invocation_id = shown.get("invocation_id") or route.get("invocation_id")
        if "hitl_id" in shown:
            self.reply.location = f"/requests/{shown['hitl_id']}"
        elif "driver" in shown:  # The key outlives its run, so that a late retry does not start another.
            self.reply.location, self.reply.invocation_id = f"/invocations/{shown['id']}", None
        if self.reply.location:
            self.commit(status)  # Before the reply is rendered, which takes as long as it is large.

    def commit(self, status: int) -> None:
        self.reply.status = status
        with self.transaction:
            self.begin()
            store_reply(self.reply)


def checks_first(route: F) -> F:
    """Mark a route that starts with slow work or users' code, so that no transaction is opened for it.

    It must hand `before_write(request)` to its action, unless that action is safe to repeat by itself.
    """
    route.checks_first = True  # type: ignore[attr-defined]
    return route


def before_write(request: HttpRequest) -> BeforeWrite:
    attempt = _attempt_of(request)
    return attempt.begin if attempt else nothing


def watch_effect(route: Operation) -> Operation:
    """The inner half of `idempotent`, which runs after authentication and validation."""
    if iscoroutinefunction(route):
        return route

    @wraps(route)
    def run(request: HttpRequest, **arguments: Any) -> Any:
        if (attempt := _attempt_of(request)) is None:
            return route(request, **arguments)
        if not getattr(route, "checks_first", False):
            attempt.begin()
        result = route(request, **arguments)
        attempt.note_result(result, arguments)
        return result

    return run


def idempotent(run: Operation) -> Operation:
    if iscoroutinefunction(run):  # Only routes that stream are async, and a stream cannot be replayed.
        return run

    @wraps(run)
    def run_once(request: HttpRequest, **route: Any) -> HttpResponseBase:
        if (reply := _new_reply(request)) is None:
            return run(request, **route)
        if replayed := _replay(request, reply):
            return replayed
        attempt = request.idempotency = _Attempt(reply)  # type: ignore[attr-defined]
        try:
            with attempt.transaction:
                response = run(request, **route)
                if isinstance(response, HttpResponse) and response.status_code < 300 and not reply.status:
                    reply.body, reply.content_type = response.content, response.get("Content-Type", "")
                    attempt.commit(response.status_code)
        except IntegrityError:  # A concurrent duplicate stored its reply first, and this one was rolled back.
            if replayed := _replay(request, reply):
                return replayed
            raise
        # A concurrent duplicate may have caused the refusal, for example by spending the approval.
        return (response.status_code >= 400 and _replay(request, reply)) or response

    return run_once


def _attempt_of(request: HttpRequest) -> _Attempt | None:
    return getattr(request, "idempotency", None) if request.method == "POST" else None


def _new_reply(request: HttpRequest) -> StoredReply | None:
    key = request.headers.get("Idempotency-Key")
    if request.method != "POST" or not key:
        return None
    try:
        fingerprint = _digest(request.get_full_path().encode(), request.body)
    except RequestDataTooBig:
        return None
    # A revoked token gets no replay. Where the path itself is the credential, it scopes the key.
    caller = request.known_caller = BearerToken()(request)  # type: ignore[attr-defined]
    scope = _scope(caller) if caller else request.get_full_path()
    reply = StoredReply(key=_digest(scope.encode(), key.encode()), fingerprint=fingerprint)
    # Homes of the first release hold agents' replies under each token's own digest.
    own_key = caller and caller.token_name and _digest(caller.token.digest.encode(), key.encode())
    if own_key and fast_sql.exists(StoredReply, key=own_key):
        reply.key = own_key
    return reply


def _scope(caller: Caller) -> str:
    """Agent tokens of one name share their keys, so that a retry with a replaced token repeats nothing."""
    assert caller.token
    if caller.token_name:
        return f"{caller.project.pk} {strict_json.dumps(caller.token_name)}"
    return caller.token.digest


def _digest(first: bytes, second: bytes) -> str:
    return hashlib.sha256(first + b"\n" + second).hexdigest()[:DIGEST_LENGTH]


def _replay(request: HttpRequest, wanted: StoredReply) -> HttpResponse | None:
    if (stored := fast_sql.row(StoredReply, key=wanted.key)) is None:
        return None
    if stored.fingerprint != wanted.fingerprint:
        cause = "was already used for another path or body"
        return error_response(Conflict(cause, field="Idempotency-Key", code="key_reused"))
    if stored.location:
        response = _get(request, api_root() + stored.location)
    else:
        response = HttpResponse(bytes(stored.body), stored.content_type)
    if response.status_code == 200:
        response.status_code, response["Idempotent-Replayed"] = stored.status, "true"
    return response


def _get(request: HttpRequest, path: str) -> HttpResponse:
    """GET a path through its route, so that the route's access checks and masking apply."""
    reading, found = copy(request), resolve(path)
    reading.method, reading.GET = "GET", QueryDict()
    return found.func(reading, **found.kwargs)  # type: ignore[no-any-return]
