"""OTLP/HTTP. It is at the site's root and has its own replies, so it is a plain view outside the API."""

import logging
import re

from django.core.exceptions import RequestDataTooBig
from django.db import Error as DatabaseFailure
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from django.views.decorators.http import require_POST

from runs.api.base import no_valid_token
from runs.importers.traces import otlp
from runs.importers.traces.building import receive
from runs.models import Caller
from runs.models.access import REPORTERS
from runs.protocol import limits
from runs.protocol.errors import Invalid, NotFound, Refused, TooLarge

logger = logging.getLogger(__name__)

PATH = "/v1/traces"

_SIGNAL_PATH = re.compile(r"/v1/(traces?|logs|metrics)/*$")


class Unavailable(Refused):
    """Exporters send a batch again after a 503, but drop it after a 500."""

    status = 503
    code = "unavailable"


@csrf_exempt
@require_POST
def export(request: HttpRequest) -> HttpResponse:
    content_type = otlp.reply_type(request.content_type or "")
    try:
        return HttpResponse(otlp.success_body(_receive(request), content_type), content_type)
    except DatabaseFailure as error:
        logger.warning("A batch of spans could not be stored, and its exporter will retry: %s", error)
        return refusal(Unavailable("Sayso could not reach its database. Send this again."), content_type)
    except RequestDataTooBig:
        return refusal(
            TooLarge(f"is larger than {limits.BODY_BYTES // 2**20} MiB", field="body"), content_type
        )
    except Refused as error:
        return refusal(error, content_type)


def refusal(error: Refused, request_type: str) -> HttpResponse:
    content_type = otlp.reply_type(request_type)
    status = 400 if isinstance(error, Invalid) else error.status  # In OTLP, bad data is a 400.
    headers = {401: {"WWW-Authenticate": "Bearer"}, 503: {"Retry-After": "1"}}
    return HttpResponse(
        otlp.refusal_body(error, content_type), content_type, status, headers=headers.get(status)
    )


def is_from_exporter(request: HttpRequest) -> bool:
    """At any address. An exporter cannot show a page, so its errors must be in OTLP's form."""
    return request.method == "POST" and (
        request.content_type == otlp.PROTOBUF
        or "otlp" in request.headers.get("User-Agent", "").lower()
        or bool(_SIGNAL_PATH.search(request.path))
    )


def wrong_address(request: HttpRequest) -> NotFound:
    found = _SIGNAL_PATH.search(request.path)
    if found and (signal := found[1]) in ("logs", "metrics"):
        return NotFound(f"Sayso takes traces, and no {signal}. Set OTEL_{signal.upper()}_EXPORTER=none.")
    return NotFound(
        f"Sayso takes traces only at {PATH}. Set OTEL_EXPORTER_OTLP_ENDPOINT to the site's root, "
        f"with no path. An endpoint that is only for traces must end in {PATH}."
    )


def _receive(request: HttpRequest) -> list[str]:
    scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
    caller = Caller.for_token(secret.strip()) if scheme.lower() == "bearer" else None
    if caller is None:
        raise no_valid_token(request)
    caller.require(REPORTERS, "send traces")  # Before the work of reading the body.
    encoding = request.headers.get("Content-Encoding", "")
    return receive(otlp.read_body(request.body, request.content_type or "", encoding), by=caller)
