"""The base of pages' WebSockets: it checks the origin and the user, and closes when access ends."""

import asyncio
import logging
import random
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from channels.generic.websocket import AsyncWebsocketConsumer
from django.conf import settings
from django.contrib.auth import get_user
from django.contrib.auth.models import User
from django.db import DatabaseError

from runs.live import bus
from runs.live.database import in_thread
from runs.models import Caller, Project

logger = logging.getLogger(__name__)

TRY_AGAIN, NO_ACCESS = 4000, 4403
CHECK_SECONDS, CHECKS_PER_SECOND = 15, 10

_open_sockets: set["PageSocket"] = set()


def _seconds_to_next_check() -> float:
    """Random and rate-limited, so that the checks of many sockets do not delay frames."""
    return random.uniform(0.5, 1) * max(CHECK_SECONDS, len(_open_sockets) / CHECKS_PER_SECOND)


def user_of_session(key: str | None) -> User | None:
    """The user of a session cookie, for code that runs before or without Django's middleware."""
    session = import_module(settings.SESSION_ENGINE).SessionStore(key)
    user = get_user(SimpleNamespace(session=session))  # type: ignore[arg-type]
    return user if isinstance(user, User) else None


class PageSocket(AsyncWebsocketConsumer):
    """A subclass names its `project` and sends from `stream`. This class itself refuses everyone."""

    channel_layer_alias = "none"  # Notices come through `bus`, which shares one channel among readers.
    caller: Caller
    _serving: "asyncio.Task[None] | None" = None

    def project(self, **route: Any) -> Project | None:
        """Runs in a thread, with the arguments of the URL."""
        return None

    async def stream(self) -> None:
        """Send until cancelled."""

    async def dispatch(self, message: dict[str, Any]) -> None:
        # The stock method hops to a thread for every message, to close connections that we never hold.
        await getattr(self, message["type"].replace(".", "_"))(message)

    async def connect(self) -> None:
        caller = await in_thread(self._authenticate) if self._is_same_origin() else None
        if caller is None:
            await self.close()
            return
        self.caller = caller
        await self.accept()
        self._serving = asyncio.create_task(self._serve())

    async def disconnect(self, code: int) -> None:
        if self._serving:
            self._serving.cancel()

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await self.disconnect(0)  # The server may cancel a consumer without a disconnect message.

    def _is_same_origin(self) -> bool:
        headers = {name: value.decode("latin-1") for name, value in self.scope["headers"]}
        origin = headers.get(b"origin", "")
        is_http = urlsplit(origin).scheme in ("http", "https")
        return (
            is_http and origin.partition("://")[2] == headers.get(b"host")
        ) or origin in settings.CSRF_TRUSTED_ORIGINS

    def _authenticate(self) -> Caller | None:
        user = user_of_session(self.scope["cookies"].get(settings.SESSION_COOKIE_NAME))
        if user is None:
            return None
        project = self.project(**self.scope["url_route"]["kwargs"])
        return Caller.for_user(user, project) if project else None

    async def _serve(self) -> None:
        _open_sockets.add(self)
        tasks = [asyncio.create_task(self.stream()), asyncio.create_task(self._until_access_changes())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            error = done.pop().exception()
            if error and not isinstance(error, DatabaseError):
                logger.error("A socket failed", exc_info=error)
            await self.close(TRY_AGAIN if error else NO_ACCESS)
        finally:
            _open_sockets.discard(self)
            for task in tasks:
                task.cancel()

    async def _until_access_changes(self) -> None:
        assert self.caller.user
        topics = bus.access_topic(self.caller.project.pk), bus.user_topic(self.caller.user.pk)
        async with bus.subscribe(*topics) as changes:
            # A notice may be lost, and a session that expires sends none.
            while True:
                await changes.take(_seconds_to_next_check())
                caller = await in_thread(self._authenticate)
                if caller is None:
                    return
                self.caller = caller
