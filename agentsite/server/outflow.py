"""Writing to Daphne's connections: never faster than the reader, and cheaply when many get the same frame."""

import asyncio
import time
from functools import lru_cache
from typing import Any

from autobahn.websocket.protocol import PreparedMessage

UNSENT_BYTES = 2**20
STALLED_SECONDS = 30


async def wait_for_reader(transport: Any) -> bool:
    """False if it took nothing for too long, and was dropped."""
    least, moved_at = float("inf"), time.monotonic()
    while (unsent := _unsent(transport)) > UNSENT_BYTES:
        if unsent < least:
            least, moved_at = unsent, time.monotonic()
        elif time.monotonic() - moved_at > STALLED_SECONDS:
            transport.abortConnection()
            return False
        await asyncio.sleep(0.02)
    return True


def send_text(transport: Any, text: str) -> None:
    """On an open websocket. Twisted first asks the loop if it may write, which costs more than writing."""
    frame = _framed(text)
    sent = transport.writeSomeData(frame) if transport.connected and not _unsent(transport) else 0
    transport.write(frame[sent:] if isinstance(sent, int) else frame)  # It reports a broken socket.


@lru_cache(maxsize=4)
def _framed(text: str) -> bytes:
    return PreparedMessage(text.encode(), isBinary=False, applyMask=False, doNotCompress=True).payloadHybi


def _unsent(transport: Any) -> int:
    if not getattr(transport, "connected", False):
        return 0
    return len(transport.dataBuffer) - transport.offset + transport._tempDataLen
