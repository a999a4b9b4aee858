"""What all routes share: authentication, JSON parsing, error bodies, look-ups and pagination."""

import base64
import json
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from typing import Any, Generic, TypeVar
from uuid import UUID

from django.core.exceptions import ValidationError
from django.db.models import Model, Q, QuerySet
from django.db.models.expressions import Combinable
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from ninja import Field, Schema
from ninja.parser import Parser
from ninja.renderers import BaseRenderer
from ninja.responses import NinjaJSONEncoder
from ninja.security import HttpBearer

from runs.models import Caller, HitlRequest, Invocation, Token, fast_sql
from runs.models.sizes import stored_bytes
from runs.protocol import limits
from runs.protocol.errors import Forbidden, Invalid, NotFound, Refused, Unauthenticated
from runs.protocol.strict_json import Json

M = TypeVar("M", bound=Model)
T = TypeVar("T")


class ApiRequest(HttpRequest):
    auth: Caller


class BearerToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Caller | None:
        # `idempotent` has looked the token up already.
        return getattr(request, "known_caller", None) or Caller.for_token(token)


def api_root() -> str:
    """The path under which the API is mounted, without a final slash."""
    return reverse("api-1:api-root").removesuffix("/")


def no_valid_token(request: HttpRequest) -> Refused:
    secret = request.headers.get("Authorization", "").rpartition(" ")[2]
    token = fast_sql.row(Token, digest=Token.digest_of(secret))
    if token and token.has_run_out:
        return Unauthenticated(
            "This token has stopped, because its user, owner or maker has not signed in to Sayso for too "
            "long. It works again once they do."
        )
    if token and token.is_auditor:
        return Forbidden("An auditor's token may only read GET /audit.")
    return Unauthenticated("Send a valid token as `Authorization: Bearer TOKEN`.")


class ExactParser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        try:
            return json.loads(request.body)
        except RecursionError:
            raise Invalid(f"nests deeper than {limits.JSON_DEPTH} levels", field="body") from None
        except ValueError as error:
            raise Refused(f"is not JSON: {error}", field="body") from None


class ExactRenderer(BaseRenderer):
    media_type = "application/json"

    def render(self, request: HttpRequest, data: Any, *, response_status: int) -> str:
        return json.dumps(data, cls=NinjaJSONEncoder, separators=(",", ":"))


def error_response(error: Refused) -> HttpResponse:
    body = json.dumps({"error": {"code": error.code, "message": str(error)}})
    return HttpResponse(body, status=error.status, content_type="application/json")


def find_invocation(caller: Caller, invocation_id: UUID | str) -> Invocation:
    with suppress(ValidationError):
        if run := fast_sql.row(Invocation, id=invocation_id, **caller.reach()):
            return run
    raise _not_found("invocation", caller)


def find_request(caller: Caller, hitl_id: str) -> HitlRequest:
    hitl_request = fast_sql.row(HitlRequest, project=caller.project.pk, hitl_id=hitl_id)
    if hitl_request and (run := fast_sql.row(Invocation, id=hitl_request.invocation_id, **caller.reach())):
        hitl_request.invocation = run
        return hitl_request
    raise _not_found("request", caller)


def _not_found(what: str, caller: Caller) -> NotFound:
    """The same error whether the row is missing or belongs to another token, so that nothing leaks."""
    own = f" among those that tokens named '{caller.token_name}' opened" if caller.token_name else ""
    return NotFound(f"There is no such {what} in this project{own}.")


class Paging(Schema):
    cursor: str | None = None
    limit: int = Field(100, ge=1, le=limits.PAGE_ITEMS)

    def filters(self) -> Json:
        """The fields that a subclass adds, where the query gave them."""
        return self.model_dump(exclude={"cursor", "limit"}, exclude_none=True)


class Page(Schema, Generic[T]):
    items: list[T]
    next: str | None


def paginate(
    rows: QuerySet[M],
    paging: Paging,
    order: tuple[str, ...],
    show: Callable[[list[M]], list[Any]],
    *,
    size: Combinable | None = None,
    unfiltered: QuerySet[M] | None = None,
) -> Json:
    """One page by key, so that rows added meanwhile shift nothing. `order` must be unique.

    A page ends early at `limits.PAGE_BYTES`. Give `size` if `show` loads more or less than each row's text.
    Give `unfiltered` if the filter is costly: the chosen rows are then loaded from that.
    """
    rows = rows.order_by(*order)
    try:
        if paging.cursor:
            rows = rows.filter(_after(order, json.loads(base64.urlsafe_b64decode(paging.cursor))))
        chosen, has_more = _choose(
            rows, paging.limit, order, stored_bytes(rows.model) if size is None else size
        )
    except (ValueError, TypeError, OverflowError, RecursionError, ValidationError):
        raise Invalid("is not the `next` of an earlier page", field="cursor") from None
    source = rows if unfiltered is None else unfiltered.order_by(*order)
    page, cursor = list(source.filter(pk__in=[each[0] for each in chosen])), None
    if has_more:
        keys = chosen[-1][1:]
        text = json.dumps([key.isoformat() if isinstance(key, datetime) else str(key) for key in keys])
        cursor = base64.urlsafe_b64encode(text.encode()).decode()
    return {"items": show(page), "next": cursor}


def _choose(
    rows: QuerySet[M], limit: int, order: tuple[str, ...], size: Combinable
) -> tuple[list[tuple[Any, ...]], bool]:
    """The primary and sorting keys of the rows that fit, at least one, and whether more follow."""
    chosen: list[tuple[Any, ...]] = []
    bytes_left = limits.PAGE_BYTES
    sized = rows.prefetch_related(None).values_list(size, "pk", *(name.lstrip("-") for name in order))
    # In small chunks, because SQLite reads a text to measure it.
    for row_bytes, *keys in sized[: limit + 1].iterator(chunk_size=5):
        bytes_left -= row_bytes
        if len(chosen) == limit or (chosen and bytes_left < 0):
            return chosen, True
        chosen.append(tuple(keys))
    return chosen, False


def _after(order: tuple[str, ...], keys: list[str]) -> Q:
    later, tied = Q(), Q()
    for name, key in zip(order, keys, strict=True):
        column = name.lstrip("-")
        later |= tied & Q(**{f"{column}__{'lt' if name.startswith('-') else 'gt'}": str(key)})
        tied &= Q(**{column: str(key)})
    # It repeats the first key as a plain bound, which an index can start from.
    bound = f"{order[0].lstrip('-')}__{'lte' if order[0].startswith('-') else 'gte'}"
    return Q(**{bound: str(keys[0])}) & later
