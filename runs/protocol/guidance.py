"""How guidance is worded for models and on pages. Only a person's may be called human."""

import re

from runs.protocol import strict_json

HUMAN_PREFIX = "Human guidance: "
TOKEN_PREFIX = "Automated guidance, not from a person "
PREFIXES = (HUMAN_PREFIX, TOKEN_PREFIX)

# Sayso gives these ids to the guidance that it stores itself, so no agent may report one.
BLOCK_ID = re.compile(r"guidance-\d+")

_HUMAN_LABEL = re.compile(r"human\s+guidance\s*:", re.IGNORECASE)


def for_model(text: str, token_name: str) -> str:
    """`token_name` is empty for a person's guidance."""
    if not token_name:
        return HUMAN_PREFIX + text
    return f"{_token_label(token_name)} {relabel(text, token_name)}"


def relabel(text: str, token_name: str) -> str:
    """Replace the label of human guidance in an agent token's text, so that it cannot pose as a person."""
    return _HUMAN_LABEL.sub(lambda _: _token_label(token_name), text) if token_name else text


def heading(block_id: str, data: strict_json.Json) -> str:
    """The heading of a guidance block. The author of a block that an agent reported cannot be verified."""
    if not BLOCK_ID.fullmatch(block_id):
        return "Guidance, as the agent reports it"
    author = strict_json.storable(str(data.get("by")))[:60]
    if data.get("is_from_token"):
        return f"Automated guidance from the token “{author}”"
    return f"Guidance from {author}"


def _token_label(token_name: str) -> str:
    return f"{TOKEN_PREFIX}(token {strict_json.dumps(token_name)}):"
