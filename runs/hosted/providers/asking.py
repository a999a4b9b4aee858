"""One model call, with its retries.

All calls share one event loop. Unlike a blocked read, a task there can be cancelled at any moment, which also
closes its connection so that the server stops generating.
"""

import asyncio
import json
import logging
import os
import random
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

from runs.hosted.providers import chat, ollama, responses, workarounds
from runs.hosted.providers.draft import Draft
from runs.hosted.providers.types import ModelError, ModelSettings, Piece, PromptTooLong, Reply, Stopped
from runs.protocol import strict_json
from runs.protocol.strict_json import Json

if TYPE_CHECKING:
    from openai import AsyncOpenAI

logger = logging.getLogger(__name__)

DEFAULT_BASE_URL = "https://api.openai.com/v1"
ATTEMPTS = 4
FIRST_WAIT_SECONDS = 0.5
SILENCE_SECONDS = 600

_setup_lock = threading.Lock()


def ask_model(
    settings: ModelSettings,
    messages: list[Json],
    tools: list[Json],
    *,
    on_piece: Callable[[Piece], None],
    stop: threading.Event,
    timeout: float | None = None,
) -> Reply:
    """Block until the reply is complete. `on_piece` is called on this thread. May raise `TimeoutError`."""
    with _setup_lock:
        client, loop = _client_for(settings), _loop()
    # The SDK sends UTF-8, which has no lone surrogates.
    messages = json.loads(strict_json.storable(json.dumps(messages, ensure_ascii=False)))
    pieces: SimpleQueue[Piece | None] = SimpleQueue()
    asking = asyncio.wait_for(_ask(client, settings, messages, tools, pieces.put), timeout)
    future = asyncio.run_coroutine_threadsafe(asking, loop)
    future.add_done_callback(lambda _: pieces.put(None))
    try:
        while not stop.is_set():
            try:
                piece = pieces.get(timeout=0.1)
            except Empty:
                continue
            if piece is None:
                reply, cached_tokens = future.result()
                return replace(reply, cost=list_price(reply, cached_tokens, str(client.base_url)))
            on_piece(piece)
        raise Stopped
    finally:
        future.cancel()


async def _ask(
    client: "AsyncOpenAI",
    settings: ModelSettings,
    messages: list[Json],
    tools: list[Json],
    on_piece: Callable[[Piece], None],
) -> tuple[Reply, int]:
    from runs.hosted.providers.failures import SERVER_FAULTS, explain, public_address

    address = str(client.base_url)
    # Remember a workaround only once it has worked, so that a misread error cannot break later calls.
    needed = set(workarounds.learnt[address, settings.model])
    attempt = 1
    while True:
        request = workarounds.prepare(settings, messages, tools, needed)
        try:
            result = await _ask_once(client, request, tools, on_piece)
            workarounds.learnt[address, settings.model] |= needed
            return result
        except SERVER_FAULTS as error:
            failure = explain(error, request.settings, address)
        except ModelError:
            raise
        except Exception as error:
            # Do not retry: the same reply would fail again, and each attempt costs money.
            logger.exception("Could not read the reply of %s", settings.model)
            raise ModelError(
                f"Sayso could not read the reply from {public_address(address)} ({type(error).__name__}). "
                "The server's log has the traceback."
            ) from None
        if failure.workaround:
            needed.add(failure.workaround)
            if workarounds.prepare(settings, messages, tools, needed) != request:
                continue
        if failure.is_too_long:
            raise PromptTooLong(failure.cause)
        if not failure.is_transient or attempt >= ATTEMPTS:
            raise ModelError(failure.cause + (f" It was tried {attempt} times." if attempt > 1 else ""))
        on_piece(Piece("retry", failure.cause))
        backoff = FIRST_WAIT_SECONDS * 2 ** (attempt - 1) * random.uniform(1, 1.5)
        await asyncio.sleep(backoff if failure.wait is None else failure.wait)
        attempt += 1


async def _ask_once(
    client: "AsyncOpenAI", request: workarounds.Request, tools: list[Json], on_piece: Callable[[Piece], None]
) -> tuple[Reply, int]:
    settings, messages = request.settings, request.messages
    draft = Draft(messages, on_piece)
    draft.model = settings.model
    stream = responses.stream if settings.api == "responses" else chat.stream
    await stream(client, settings, messages, tools, draft)
    reply = draft.finish()
    if draft.fingerprint == ollama.FINGERPRINT:
        reply.context_tokens = await ollama.context_length(client, settings.model)
        ollama.check_prompt_was_whole(reply, messages, tools)
    return reply, draft.cached_tokens


def _client_for(settings: ModelSettings) -> "AsyncOpenAI":
    if not settings.model:
        raise ModelError("No model is named. Set SAYSO_MODEL, or give the agent a `model`.")
    base_url = settings.base_url or os.environ.get("OPENAI_BASE_URL") or None
    if settings.api_key is not None:
        return _isolated_client(base_url or DEFAULT_BASE_URL, settings.api_key or "none")
    key = os.environ.get(settings.api_key_env, "").strip()
    # A self-hosted server often needs no key, and returns an error if it does.
    if not key and (base_url is None or settings.api_key_env != "OPENAI_API_KEY"):
        raise ModelError(
            f"{settings.api_key_env} is not set. Set it to your provider's key, or set OPENAI_BASE_URL to a "
            "server that needs none, and restart Sayso."
        )
    if base_url and not base_url.startswith(("http://", "https://")):
        raise ModelError(
            f"The model's address '{base_url}' must start with http:// or https://. Check OPENAI_BASE_URL."
        )
    return _client(base_url or DEFAULT_BASE_URL, key or "none")


@cache
def _client(base_url: str, key: str) -> "AsyncOpenAI":
    import openai

    timeout = openai.Timeout(SILENCE_SECONDS, connect=10)
    return openai.AsyncOpenAI(base_url=base_url, api_key=key, max_retries=0, timeout=timeout)


def _isolated_client(base_url: str, key: str) -> "AsyncOpenAI":
    """A client without the headers that the SDK takes from the environment, which may hold credentials."""
    import openai

    custom = [
        line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")
    ]
    names = ["OpenAI-Organization", "OpenAI-Project", *custom]
    headers: Json = {name: openai.omit for name in names if name and name.lower() != "authorization"}
    return _client(base_url, key).with_options(default_headers=headers | {"Authorization": f"Bearer {key}"})


@cache
def _loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="models", daemon=True).start()
    return loop


def list_price(reply: Reply, cached_tokens: int, base_url: str) -> float | None:
    """The list price, looked up by provider URL: the same model on a self-hosted server has none."""
    if reply.input_tokens is None or reply.output_tokens is None or not base_url.startswith("https://"):
        return None
    from genai_prices import Usage, calc_price

    try:
        usage = Usage(
            input_tokens=reply.input_tokens,
            output_tokens=reply.output_tokens,
            cache_read_tokens=cached_tokens,
        )
        return float(calc_price(usage, reply.model, provider_api_url=base_url).total_price)
    except (LookupError, ValueError):
        return None
