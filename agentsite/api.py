"""The root of the HTTP API. Each app's `urls.py` lists its routers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.http import Http404, HttpRequest, HttpResponse
from ninja.errors import AuthenticationError, HttpError, ValidationError

import reviews.urls
import runs.urls
from runs.api.base import BearerToken, ExactParser, ExactRenderer, error_response, no_valid_token
from runs.api.idempotency import idempotent, watch_effect
from runs.api.reference import DescribedAPI, ReferencePage
from runs.masking.readers import reading_api
from runs.models import Caller
from runs.protocol import limits
from runs.protocol.errors import Invalid, NotFound, Refused, TooLarge
from runs.protocol.paths import format_path


def _read_as_caller(route: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(route)
    def respond(request: HttpRequest, **parameters: Any) -> Any:
        caller = getattr(request, "auth", None)
        with reading_api(caller if isinstance(caller, Caller) else None):
            return route(request, **parameters)

    return respond


api = DescribedAPI(
    title="Sayso",
    version="1",
    auth=BearerToken(),
    parser=ExactParser(),
    renderer=ExactRenderer(),
    docs=ReferencePage(),
)
api.add_decorator(_read_as_caller, mode="operation")
api.add_decorator(idempotent, mode="view")
api.add_decorator(watch_effect, mode="operation")
for router in (*runs.urls.routers, *reviews.urls.routers):
    api.add_router("", router)


def _refusal(request: HttpRequest, error: BaseException) -> Refused:
    match error:
        case Refused():
            return error
        case AuthenticationError():
            return no_valid_token(request)
        case ValidationError(errors=[first, *_]):
            location = first["loc"][2:] if first["loc"][0] == "body" else first["loc"][1:]
            return Invalid(first["msg"], field=format_path(location) or "body")
        case RequestDataTooBig():
            return TooLarge(f"is larger than {limits.BODY_BYTES // 2**20} MiB", field="body")
        case Http404():
            return NotFound("There is no such thing in this project.")
        case HttpError() if isinstance(error.__cause__, Refused):
            return error.__cause__
    return Refused(str(error))


def _handle_error(request: HttpRequest, error: Exception | type[Exception]) -> HttpResponse:
    assert isinstance(error, Exception)
    return error_response(_refusal(request, error))


for kind in (Refused, AuthenticationError, ValidationError, RequestDataTooBig, Http404, HttpError):
    api.add_exception_handler(kind, _handle_error)
