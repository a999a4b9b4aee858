"""How much of a model's context a request takes, before any server has counted it."""

from typing import Any

from runs.protocol import strict_json
from runs.protocol.strict_json import Json

TOKENS_PER_BYTE = 0.25
# An image costs about 1,500 tokens, however long its base64 is.
_IMAGE_BYTES = 6_000
# Documents and audio cost more as they grow, but far less than their base64 would as text.
_ENCODED_BYTES_PER_BYTE = 50


def text_bytes(value: Any) -> int:
    return len(strict_json.dumps(value).encode())


def message_bytes(messages: list[Json]) -> int:
    """Their size as JSON, with each attachment counted as the text that would cost as many tokens."""
    return sum(map(_message_bytes, messages))


def _message_bytes(message: Json) -> int:
    if not isinstance(parts := message.get("content"), list):
        return text_bytes(message)
    return text_bytes(message | {"content": None}) + sum(map(_part_bytes, parts))


def _part_bytes(part: Any) -> int:
    match part:
        case {"type": "image_url"}:
            return _IMAGE_BYTES
        case {"type": "file" | "input_audio"}:
            return max(_IMAGE_BYTES, text_bytes(part) // _ENCODED_BYTES_PER_BYTE)
    return text_bytes(part)
