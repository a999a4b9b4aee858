"""Health checks of the database, the broker and the workers."""

import logging
import time
import uuid
from functools import cache
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import DatabaseError
from django.http import HttpRequest, JsonResponse
from django.utils.crypto import salted_hmac

from runs.models import Project

if TYPE_CHECKING:
    from redis import Redis

logger = logging.getLogger(__name__)

WORKERS_KEY = "sayso:workers"
SILENT_SECONDS = 15

_worker_id = uuid.uuid4().hex
_swept_at = time.monotonic()


def healthz(request: HttpRequest) -> JsonResponse:
    """Answers are still stored without a broker or workers, so that is a failure only with `?strict`."""
    try:
        Project.objects.exists()
        database = "ok"
    except DatabaseError:
        database = "down"
    workers = count_workers()
    status = "down" if database == "down" else "ok" if workers else "degraded"
    report = {
        "status": status,
        "database": database,
        "broker": "down" if workers is None else "ok",
        "workers": workers or 0,
    }
    is_fine = status == "ok" or (status == "degraded" and "strict" not in request.GET)
    return JsonResponse(report, status=200 if is_fine else 503)


def count_workers() -> int | None:
    """The number of workers that ran a sweep recently, or None if the broker is down."""
    if not settings.SAYSO_SCALED:
        return int(time.monotonic() - _swept_at < SILENT_SECONDS)
    from redis import RedisError

    try:
        return _redis().zcount(WORKERS_KEY, _redis().time()[0] - SILENT_SECONDS, "+inf")  # type: ignore[index, return-value]
    except RedisError:
        return None


def report_worker() -> None:
    global _swept_at
    _swept_at = time.monotonic()
    if settings.SAYSO_SCALED:
        from redis import RedisError

        try:
            now = _redis().time()[0]  # type: ignore[index]
            _redis().zadd(WORKERS_KEY, {_worker_id: now})
            _redis().zremrangebyscore(WORKERS_KEY, 0, now - SILENT_SECONDS)
        except RedisError as error:
            logger.debug("The broker did not accept this worker's heartbeat: %r", error)


def warn_of_differing_keys() -> None:
    """Each home generates its own secret key, and processes with different keys cannot share sessions."""
    from redis import RedisError

    mine = salted_hmac("sayso.fingerprint", "", algorithm="sha256").hexdigest()[:16].encode()
    try:
        last = _redis().set("sayso:key-fingerprint", mine, get=True)
    except RedisError as error:
        logger.warning("REDIS_URL cannot be reached (%s). Runs wait until it can.", error)
        return
    if last not in (None, mine):
        logger.warning(
            "The last process to start had another secret key. Give all the same SAYSO_SECRET_KEY."
        )


@cache
def _redis() -> "Redis":
    from redis import Redis
    from redis.backoff import NoBackoff
    from redis.retry import Retry

    return Redis.from_url(
        settings.REDIS_URL, socket_timeout=2, socket_connect_timeout=2, retry=Retry(NoBackoff(), 1)
    )
