"""Streams a follower's events as a response body. While idle it holds no thread and no connection."""

import asyncio
import json
import logging
import time
from collections.abc import AsyncGenerator

from django.contrib.auth.models import User
from django.core.serializers.json import DjangoJSONEncoder
from django.db import DatabaseError

from runs.agui.serving.follower import Follower
from runs.live import bus
from runs.live.database import in_thread
from runs.models import Caller, Token
from runs.protocol.strict_json import Json

logger = logging.getLogger(__name__)

BURST_SECONDS = 0.03
KEEP_ALIVE_SECONDS = 10.0


async def stream(follower: Follower, caller: Caller) -> AsyncGenerator[bytes, None]:
    yield _encode(follower.opening())
    async with bus.subscribe(bus.run_topic(follower.run_id)) as notices:
        sent_at = time.monotonic()
        while True:
            events = await in_thread(read_events, follower, caller)
            if events or time.monotonic() - sent_at > KEEP_ALIVE_SECONDS:
                yield _encode(events) or b": keep-alive\n\n"
                sent_at = time.monotonic()
            if follower.is_done:
                return
            await asyncio.sleep(BURST_SECONDS)
            await notices.take()


def read_events(follower: Follower, caller: Caller) -> list[Json]:
    try:
        if caller.token and not Token.objects.filter(pk=caller.token.pk).exists():
            return follower.failure("unauthenticated", "The token was revoked.")
        if caller.token and caller.token.has_run_out:
            return follower.failure("unauthenticated", "The single sign-on behind the token has run out.")
        if caller.user and caller.token:
            now = Caller.for_user(User.objects.get(pk=caller.user.pk), caller.project)
            if now is None or now.role != caller.role:
                return follower.failure("unauthenticated", "The role of the token's user has changed.")
        return follower.read()
    except DatabaseError:
        logger.exception("An AG-UI stream could not read the database")
        return follower.failure(
            "unavailable", "The database cannot be reached. Post again to follow the run."
        )


def _encode(events: list[Json]) -> bytes:
    lines = (json.dumps(event, cls=DjangoJSONEncoder, separators=(",", ":")) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()
