"""Classifies a failed model call: a readable cause, and whether to retry."""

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
from runs.hosted.providers.workarounds import Workaround, workaround_for
from runs.protocol.strict_json import Json

LONGEST_WAIT_SECONDS = 120
# Errors of the server or the network. The SDK does not wrap the errors from decoding an event.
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
    """Classify one of `SERVER_FAULTS`."""
    address = public_address(base_url)
    if isinstance(error, openai.APITimeoutError):
        return Failure(f"The model at {address} stopped answering.", is_transient=True)
    if isinstance(error, openai.APIConnectionError):
        setting = "OPENAI_BASE_URL or the agent's base_url" if settings.api_key is None else "the base URL"
        return Failure(
            f"The model at {address} cannot be reached, or hung up ({error.__cause__ or error}). "
            f"Check that it is running, and {setting}.",
            is_transient=True,
        )
    text, codes = _error_text(error, settings), _codes(error)
    # Never retry a safety stop: a retry could get past it, and the reply's calls would run.
    if stop := next(filter(_SAFETY_STOP.search, codes), None):
        return Failure(
            f"The provider at {address} stopped this conversation ({stop[:100]}): {text} "
            "It was not tried again. Review what the agent has done before you go on."
        )
    if isinstance(error, openai.APIStatusError):
        cause = f"The model at {address} answered {error.status_code}: {text}"
    else:
        cause = f"The reply from {address} broke off: {text}"
    if "insufficient_quota" in codes:
        return Failure(f"{cause} The account is out of credit; add some, then retry the run.")
    if _TOO_LONG.search(" ".join([text, *codes])) and getattr(error, "status_code", None) != 429:
        return Failure(cause, is_too_long=True)
    if isinstance(error, openai.APIStatusError):
        return _explain_status(error, settings, cause, text)
    # Within a stream, an error that has a code is tried again only if that code is known to be temporary.
    is_transient = bool(_TRANSIENT.search(codes[0]) if codes else not _SAFETY_STOP.search(text))
    return Failure(cause, is_transient=is_transient)


def public_address(base_url: str) -> str:
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}".rstrip("/")


def _explain_status(error: openai.APIStatusError, settings: ModelSettings, cause: str, text: str) -> Failure:
    status = error.status_code
    if status in (401, 403):
        if settings.api_key is not None:
            return Failure(f"{cause} Enter an API key that it accepts.")
        return Failure(f"{cause} Set {settings.api_key_env} to a key that it accepts.")
    workaround = workaround_for(text) if status in (400, 404, 422) else None
    if workaround == Workaround.RESPONSES_API and settings.api == "chat":
        cause += ' This model takes tools only through the Responses API: give the agent api="responses".'
        return Failure(cause, workaround=workaround)
    if status == 404:
        return Failure(
            f"{cause} Check the model's name ('{settings.model}'), and the address, which often ends in /v1."
        )
    wait = _retry_after(error.response.headers.get("retry-after", ""))
    if wait and wait > LONGEST_WAIT_SECONDS:
        return Failure(f"{cause} It asks for a wait of {wait:.0f} s; retry the run after that.")
    is_transient = status in (408, 409, 429) or status >= 500
    return Failure(cause, is_transient=is_transient, wait=wait, workaround=workaround)


def _body(error: Exception) -> Json:
    body = getattr(error, "body", None)
    return body if isinstance(body, dict) else {}


def _upstream(error: Exception) -> str:
    """The provider's own error, as a gateway such as OpenRouter forwards it."""
    metadata = _body(error).get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    return raw if isinstance(raw, str) else json.dumps(raw) if raw else ""


def _codes(error: Exception) -> list[str]:
    """The error's code and type, the more specific first, and then those of the error that it wraps."""
    own = [str(value) for key in ("code", "type") if (value := _body(error).get(key))]
    return own + re.findall(r'"(?:code|type)":\s*"([\w.-]+)"', _upstream(error)[:10_000])


def _error_text(error: Exception, settings: ModelSettings) -> str:
    body = getattr(error, "body", None)
    text = str(body.get("message") or body if isinstance(body, dict) else body or error)
    if upstream := _upstream(error):
        text = f"{text.rstrip('. ')}: {upstream}"
    if len(key := settings.api_key or os.environ.get(settings.api_key_env, "")) > 8:
        text = text.replace(key, "[the key]")  # Some servers repeat the key that they refuse.
    return text[:600].rstrip(". ") + "."


def _retry_after(header: str) -> float | None:
    with suppress(ValueError):
        return max(0.0, float(header)) if math.isfinite(float(header)) else None
    with suppress(ValueError, TypeError):
        return max(0.0, (parsedate_to_datetime(header) - timezone.now()).total_seconds())
    return None
