"""`Idempotency-Key`, for every POST of the API."""

import hashlib
from collections.abc import Callable
from functools import wraps
from inspect import iscoroutinefunction
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.db import IntegrityError, transaction
from django.http import HttpRequest, HttpResponse, HttpResponseBase

from runs.api.base import BearerToken, error_response
from runs.models import Caller, direct
from runs.models.replies import StoredReply
from runs.protocol import exact
from runs.protocol.errors import Conflict

Operation = Callable[..., Any]


def idempotent(run: Operation) -> Operation:
    """Store a successful reply in the transaction of its effect, so that neither exists without the other."""
    if iscoroutinefunction(run):  # Only routes that stream are async, and a stream cannot be replayed.
        return run

    @wraps(run)
    def run_once(request: HttpRequest, **route: Any) -> HttpResponseBase:
        key = request.headers.get("Idempotency-Key")
        if request.method != "POST" or not key:
            return run(request, **route)
        try:
            fingerprint = _digest(request.get_full_path().encode(), request.body)
        except RequestDataTooBig:
            return run(request, **route)
        # A revoked token gets no replay. Where the path itself is the credential, it scopes the key.
        caller = request.known_caller = BearerToken()(request)  # type: ignore[attr-defined]
        scope = _scope(caller) if caller else request.get_full_path()
        # Homes of the first release hold agents' replies under each token's own digest.
        own_key = caller and caller.token_name and _digest(caller.token.digest.encode(), key.encode())
        if own_key and (earlier := direct.row(StoredReply, key=own_key)):
            return _replay(earlier, fingerprint)
        with transaction.atomic():
            # A twin that is still under way holds this row, and the insert waits for its outcome.
            stored = StoredReply(key=_digest(scope.encode(), key.encode()), fingerprint=fingerprint)
            try:
                with transaction.atomic():
                    stored.save(force_insert=True)
            except IntegrityError:
                return _replay(StoredReply.objects.get(key=stored.key), fingerprint)
            response = run(request, **route)
            if isinstance(response, HttpResponse) and response.status_code < 300:
                stored.status, stored.body = response.status_code, response.content
                stored.content_type = response.headers.get("Content-Type", "")
                stored.save(update_fields=["status", "body", "content_type"])
            else:
                stored.delete()
            return response

    return run_once


def _scope(caller: Caller) -> str:
    """Agent tokens of one name share their keys, so that a retry with a replaced token repeats nothing."""
    assert caller.token
    return (
        f"{caller.project.pk} {exact.dumps(caller.token_name)}" if caller.token_name else caller.token.digest
    )


def _digest(first: bytes, second: bytes) -> str:
    return hashlib.sha256(first + b"\n" + second).hexdigest()


def _replay(stored: StoredReply, fingerprint: str) -> HttpResponse:
    if stored.fingerprint != fingerprint:
        cause = "was already used for another path or body"
        return error_response(Conflict(cause, field="Idempotency-Key", code="key_reused"))
    headers = {"Idempotent-Replayed": "true"}
    return HttpResponse(bytes(stored.body), stored.content_type, stored.status, headers=headers)
