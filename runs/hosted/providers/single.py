"""One question to a model outside any run, on a server that a project's admin may have chosen."""

import os
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from runs.hosted.providers.asking import DEFAULT_BASE_URL, ask_model
from runs.hosted.providers.types import ModelError, ModelSettings, Piece, Reply
from runs.protocol import strict_json
from runs.protocol.addresses import check_address
from runs.protocol.errors import Invalid
from runs.protocol.strict_json import Json


def check_model_choice(model: str, base_url: str = "", api_key: str = "") -> None:
    """Refuse what an admin typed, if it cannot work. An empty `base_url` is the site's model server."""
    strict_json.check_name(model, "model")
    if base_url:
        example = "http://localhost:11434/v1"
        check_address(base_url, field="base_url", example=example, credentials_go_in="the API key")
        if "?" in base_url or "#" in base_url:
            raise Invalid("may not hold a query, because paths are added to its end", field="base_url")
        if base_url.rstrip("/").endswith("/chat/completions"):
            raise Invalid("must end before /chat/completions, which is added to it", field="base_url")
    if not re.fullmatch(r"[!-~]{0,4000}", api_key):
        raise Invalid("must be at most 4,000 ASCII characters, with no spaces", field="api_key")


def chosen_model(
    model: str, base_url: str = "", api_key: str = "", sampling: Mapping[str, Any] | None = None
) -> ModelSettings:
    """Settings for a model that an admin named. The site's key goes only to the site's model server."""
    own = os.environ.get("OPENAI_BASE_URL") or DEFAULT_BASE_URL
    is_own = base_url.rstrip("/") in ("", own.rstrip("/"))
    key = None if is_own and not api_key else api_key
    return ModelSettings(model, base_url=None if is_own else base_url, api_key=key, sampling=sampling or {})


def ask_once(
    settings: ModelSettings,
    messages: list[Json],
    tools: Sequence[Json] = (),
    *,
    timeout: float | None = None,
    stop: threading.Event | None = None,
    on_retry: Callable[[], object] = lambda: None,
) -> Reply:
    """Block until the whole reply is there, or raise `ModelError`. No tool runs, and nothing is stored.

    `timeout` covers the retries too. Setting `stop` hangs up and raises `Stopped`. Hold no lock.
    """

    def on_piece(piece: Piece) -> None:
        if piece.kind == "retry":
            on_retry()

    stop = stop or threading.Event()
    try:
        return ask_model(settings, messages, list(tools), on_piece=on_piece, stop=stop, timeout=timeout)
    except TimeoutError:
        raise ModelError(f"The model gave no whole reply within {timeout:g} s.") from None
