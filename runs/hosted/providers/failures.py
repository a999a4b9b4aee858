"""What a failed model call means: its cause in plain words, and whether to ask again."""

import json
import math
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from urllib.parse import urlsplit

import httpx2
import openai
from django.utils import timezone

from runs.hosted.providers.types import BrokenStream, ModelSettings
from runs.hosted.providers.workarounds import Workaround, asked_for
from runs.protocol.strict_json import Json

LONGEST_WAIT_SECONDS = 120
# What a server or the network can cause. The SDK lets the errors of decoding an event through as they are.
SERVER_FAULTS = (openai.APIError, httpx2.HTTPError, BrokenStream, json.JSONDecodeError, UnicodeDecodeError)

_SAFETY_STOP = re.compile(r"policy|content.?filter|safety|moderation|guardrail|invalid_prompt", re.I)
_TRANSIENT = re.compile(
    r"server.?error|internal|api_error|overload|rate.?limit|time.?out|unavailable|^(408|409|429|5\d\d)$", re.I
)
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|(prompt|input) is [\w ,]{0,30}too long|too many tokens", re.I
)


@dataclass(frozen=True)
class Failure:
    cause: str
    is_transient: bool = False
    wait: float | None = None
    is_too_long: bool = False
    workaround: Workaround | None = None


def explain(error: Exception, settings: ModelSettings, base_url: str) -> Failure:
    """For one of `SERVER_FAULTS`."""
    address = public_address(base_url)
    if isinstance(error, openai.APITimeoutError):
        return Failure(f"The model at {address} stopped answering.", is_transient=True)
    if isinstance(error, openai.APIConnectionError):
        return Failure(
            f"The model at {address} cannot be reached, or hung up ({error.__cause__ or error}). "
            "Check that it is running, and OPENAI_BASE_URL or the agent's base_url.",
            is_transient=True,
        )
    words, codes = _words(error, settings), _codes(error)
    # Asking again could get a reply past the stop, and its calls would run.
    if stop := next(filter(_SAFETY_STOP.search, codes), None):
        return Failure(
            f"The provider at {address} stopped this conversation ({stop[:100]}): {words} "
            "It was not tried again. Review what the agent has done before you go on."
        )
    if isinstance(error, openai.APIStatusError):
        said = f"The model at {address} answered {error.status_code}: {words}"
    else:
        said = f"The reply from {address} broke off: {words}"
    if "insufficient_quota" in codes:
        return Failure(f"{said} The account is out of credit; add some, then retry the run.")
    if _TOO_LONG.search(" ".join([words, *codes])) and getattr(error, "status_code", None) != 429:
        return Failure(said, is_too_long=True)
    if isinstance(error, openai.APIStatusError):
        return _explain_status(error, settings, said, words)
    # Within a stream, an error that has a code is tried again only if that code is known to be temporary.
    return Failure(
        said, is_transient=bool(_TRANSIENT.search(codes[0]) if codes else not _SAFETY_STOP.search(words))
    )


def public_address(base_url: str) -> str:
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def _explain_status(error: openai.APIStatusError, settings: ModelSettings, said: str, words: str) -> Failure:
    status = error.status_code
    if status in (401, 403):
        return Failure(f"{said} Set {settings.api_key_env} to a key that it accepts.")
    workaround = asked_for(words) if status in (400, 404, 422) else None
    if workaround == Workaround.RESPONSES_API and settings.api == "chat":
        said += ' This model takes tools only through the Responses API: give the agent api="responses".'
        return Failure(said, workaround=workaround)
    if status == 404:
        return Failure(
            f"{said} Check the model's name ('{settings.model}'), and the address, which often ends in /v1."
        )
    wait = _retry_after(error.response.headers.get("retry-after", ""))
    if wait and wait > LONGEST_WAIT_SECONDS:
        return Failure(f"{said} It asks for a wait of {wait:.0f} s; retry the run after that.")
    return Failure(
        said, is_transient=status in (408, 409, 429) or status >= 500, wait=wait, workaround=workaround
    )


def _body(error: Exception) -> Json:
    body = getattr(error, "body", None)
    return body if isinstance(body, dict) else {}


def _upstream(error: Exception) -> str:
    """A gateway such as OpenRouter passes on what the model's own provider said."""
    metadata = _body(error).get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    return raw if isinstance(raw, str) else json.dumps(raw) if raw else ""


def _codes(error: Exception) -> list[str]:
    """The error's code and type, the more specific first, and then those of the error that it wraps."""
    own = [str(value) for key in ("code", "type") if (value := _body(error).get(key))]
    return own + re.findall(r'"(?:code|type)":\s*"([\w.-]+)"', _upstream(error)[:10_000])


def _words(error: Exception, settings: ModelSettings) -> str:
    body = getattr(error, "body", None)
    words = str(body.get("message") or body if isinstance(body, dict) else body or error)
    if upstream := _upstream(error):
        words = f"{words.rstrip('. ')}: {upstream}"
    if len(key := os.environ.get(settings.api_key_env, "")) > 8:
        words = words.replace(key, "[the key]")  # Some servers repeat the key that they refuse.
    return words[:600].rstrip(". ") + "."


def _retry_after(header: str) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(header)) if math.isfinite(float(header)) else None
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(header) - timezone.now()).total_seconds())
    return None
