"""`GET /api/v1/requests/{hitl_id}?wait=`. It waits on the loop, with no thread and no database connection."""

import asyncio
import io
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any
from uuid import UUID

import pydantic
from django.core.exceptions import SuspiciousOperation
from django.core.handlers.asgi import ASGIRequest
from django.db import DatabaseError
from django.http import HttpRequest, HttpResponse
from django.urls import Resolver404

from runs.api.base import BearerToken, ExactRenderer, error_response, find_request, no_valid_token
from runs.api.requests import Waiting, read_request
from runs.live import bus
from runs.live.database import in_thread
from runs.masking.readers import reading_api
from runs.models import Caller, HitlRequest, Status
from runs.protocol import limits
from runs.protocol.errors import Refused

logger = logging.getLogger(__name__)

Receive = Callable[[], Awaitable[dict[str, Any]]]
Send = Callable[[dict[str, Any]], Awaitable[None]]


class Unavailable(Refused):
    status = 503
    code = "unavailable"


class _Watcher:
    """Checks all of a project's awaited requests in one query, so an idle poll makes no query of its own."""

    def __init__(self, project_id: int) -> None:
        self.waiters: dict[UUID, set[asyncio.Future[None]]] = defaultdict(set)
        self.listening = asyncio.Event()
        self.task = asyncio.create_task(self._watch(project_id))

    async def _watch(self, project_id: int) -> None:
        clock = asyncio.get_running_loop().time
        async with bus.subscribe(bus.project_topic(project_id)) as notices:
            self.listening.set()
            due = clock() + bus.HEARTBEAT_SECONDS
            while True:
                received = await notices.take(due - clock())
                named = {UUID(each["request"]) for each in received if "request" in each}
                if clock() >= due:  # A notice may have been lost.
                    named, due = set(self.waiters), clock() + bus.HEARTBEAT_SECONDS
                try:
                    if awaited := [each for each in named if each in self.waiters]:
                        await self.check(awaited)
                except DatabaseError as error:
                    logger.warning("Long polls could not read the database, and keep waiting: %r", error)

    async def check(self, ids: list[UUID]) -> None:
        for request_id in await in_thread(_no_longer_pending, ids):
            for waiter in self.waiters.get(request_id, ()):
                if not waiter.done():
                    waiter.set_result(None)


def _no_longer_pending(ids: list[UUID]) -> set[UUID]:
    resolved = set(ids)
    for start in range(0, len(ids), 900):
        found = HitlRequest.objects.filter(id__in=ids[start : start + 900]).values_list("id", "status")
        resolved -= {request_id for request_id, status in found if status == Status.PENDING}
    return resolved


_watchers: dict[int, _Watcher] = {}


@asynccontextmanager
async def _watching(hitl_request: HitlRequest) -> AsyncIterator["asyncio.Future[None]"]:
    if hitl_request.project_id not in _watchers:
        _watchers[hitl_request.project_id] = _Watcher(hitl_request.project_id)
    watcher = _watchers[hitl_request.project_id]
    resolved = asyncio.get_running_loop().create_future()
    watcher.waiters[hitl_request.id].add(resolved)
    try:
        await watcher.listening.wait()
        await watcher.check([hitl_request.id])  # The answer may have come before anyone listened.
        yield resolved
    finally:
        watcher.waiters[hitl_request.id].discard(resolved)
        if not watcher.waiters[hitl_request.id]:
            del watcher.waiters[hitl_request.id]
        if not watcher.waiters:
            _watchers.pop(hitl_request.project_id).task.cancel()


async def long_poll(scope: dict[str, Any], receive: Receive, send: Send) -> None:
    try:
        http = ASGIRequest(scope, io.BytesIO())
        seconds = _seconds_to_wait(http)
    except (SuspiciousOperation, UnicodeDecodeError, pydantic.ValidationError):
        seconds = 0
    if not seconds:
        raise Resolver404({})  # The router passes it to Django, which replies at once.
    hitl_id = scope["url_route"]["kwargs"]["hitl_id"]
    disconnected = asyncio.create_task(_until_disconnect(receive))
    try:
        hitl_request = await in_thread(lambda: find_request(_caller(http), hitl_id))
        if hitl_request.is_pending:
            async with _watching(hitl_request) as resolved:
                await asyncio.wait(
                    [resolved, disconnected], timeout=seconds, return_when=asyncio.FIRST_COMPLETED
                )
        if disconnected.done():
            return
        response = await in_thread(_reply, http, hitl_id)
    except Refused as error:
        response = error_response(error)
    except DatabaseError:
        logger.exception("A long poll could not read the database")
        response = error_response(Unavailable("The database cannot be reached. Try again."))
    finally:
        disconnected.cancel()
    headers = [
        (b"content-type", b"application/json"),
        (b"content-length", b"%d" % len(response.content)),
        (b"cache-control", b"no-store"),
        (b"x-content-type-options", b"nosniff"),
    ]
    await send({"type": "http.response.start", "status": response.status_code, "headers": headers})
    await send({"type": "http.response.body", "body": response.content})


def _seconds_to_wait(http: HttpRequest) -> float:
    http.get_host()
    wanted = Waiting.model_validate(http.GET.dict()).wait if http.method == "GET" else 0
    return min(wanted, limits.WAIT_SECONDS)


def _caller(http: HttpRequest) -> Caller:
    if caller := BearerToken()(http):
        return caller
    raise no_valid_token(http)


def _reply(http: HttpRequest, hitl_id: str) -> HttpResponse:
    # The token is looked up again: it may have been revoked during the wait.
    caller = _caller(http)
    with reading_api(caller):
        shown = read_request(caller, hitl_id)
    return HttpResponse(ExactRenderer().render(http, shown, response_status=200))


async def _until_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
