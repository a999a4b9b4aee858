"""`POST /api/v1/agui/{agent}`. Django checks the request, and the response is then streamed outside Django.

Django would hold a thread for as long as the response lasts.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import cache
from typing import Any

from django.core.handlers.asgi import ASGIHandler

from runs.consumers.long_poll import Send

HAND_OVER = "sayso.hand_over"  # In the ASGI scope: a function that takes the body to stream outside Django.

_django = cache(ASGIHandler)


async def agui(scope: Any, receive: Any, send: Send) -> None:
    bodies: list[AsyncGenerator[bytes, None]] = []
    started = False

    async def empty_body() -> AsyncIterator[bytes]:
        yield b""

    def hand_over(body: AsyncGenerator[bytes, None]) -> AsyncIterator[bytes]:
        bodies.append(body)
        return empty_body()

    async def send_all_but_the_body(message: Any) -> None:
        nonlocal started
        if not started:
            started = bool(bodies) and message.get("status") == 200
            await send(message)

    await _django()(scope | {HAND_OVER: hand_over}, receive, send_all_but_the_body)
    if started:
        # The body has been read, so the next message can only say that the client disconnected.
        tasks = [asyncio.create_task(_relay(bodies[0], send)), asyncio.ensure_future(receive())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        finally:
            for task in tasks:
                task.cancel()


async def _relay(body: AsyncGenerator[bytes, None], send: Send) -> Any:
    async with aclosing(body):
        async for chunk in body:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
    await send({"type": "http.response.body"})
