"""Detects that Ollama has silently truncated a prompt longer than its context."""

from typing import TYPE_CHECKING

from runs.hosted.providers.sizes import TOKENS_PER_BYTE, message_bytes, text_bytes
from runs.hosted.providers.types import PromptTooLong, Reply
from runs.protocol.strict_json import Json

if TYPE_CHECKING:
    from openai import AsyncOpenAI

FINGERPRINT = "fp_ollama"
SMALLEST_DEFAULT_CONTEXT = 4096
# A prompt that was counted at exactly such a length was cut to it.
_USUAL_CONTEXTS = {2**power for power in range(12, 19)}


async def context_length(client: "AsyncOpenAI", model: str) -> int | None:
    """Call this just after a reply: Ollama reports the length only while the model is loaded."""
    import openai

    address = f"{str(client.base_url).rstrip('/').removesuffix('/v1')}/api/ps"
    try:
        listed = await client.get(address, cast_to=object, options={"timeout": 5})
    except (openai.APIError, ValueError):
        return None  # A proxy may pass only /v1.
    names = (model.lower(), f"{model.lower()}:latest")
    for loaded in (listed.get("models") if isinstance(listed, dict) else None) or ():
        match loaded:
            case {"name": str(name), "context_length": int(length)} if length and name.lower() in names:
                return length
    return None


def check_prompt_was_whole(reply: Reply, messages: list[Json], tools: list[Json]) -> None:
    """Raise if the prompt was truncated. The dropped part may have held a reviewer's refusal."""
    estimate = int((message_bytes(messages) + text_bytes(tools)) * TOKENS_PER_BYTE)
    read, limit = reply.input_tokens or 0, reply.context_tokens
    if limit is None:
        if estimate < SMALLEST_DEFAULT_CONTEXT or not read:
            return
        if read not in _USUAL_CONTEXTS and estimate < 2 * read:
            return
        limit = max(read, SMALLEST_DEFAULT_CONTEXT)
    elif max(estimate, read + 1) < limit:
        return
    raise PromptTooLong(
        f"The prompt has about {max(estimate, read):,} tokens, and Ollama cuts it to a context length of "
        f"{limit:,}, so its reply was not used. Start Ollama with a larger OLLAMA_CONTEXT_LENGTH, such as "
        "64000, then retry the run.",
        limit,
    )
