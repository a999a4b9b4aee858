"""Agents' text in a form that Slack shows as it is: no mention, link, emoji or formatting."""

import json
import re
from typing import Any

from reviews.notifications.content import inert
from runs.protocol import strict_json
from runs.schema_forms.summary import show_number
from runs.text import HIDDEN_CHARACTER

MARGIN = "\n│ "  # Starts each later line of a value, so that no line can pose as another argument.

# Slack should act on none of these in a `plain_text` object. They are changed in case one of its apps does.
_ACTIVE = re.compile(
    r"<(?=[!@#]|[a-z][a-z0-9+.-]{0,30}:)|&(?=#?\w{1,30};)|@(?=here|channel|everyone)|(?<=www)\.|://",
    re.IGNORECASE,
)
_LOOK_ALIKES = {"<": "‹", "&": "＆", "@": "＠", ".": "․", "://": "∶//"}
_SPACES = re.compile("  +|(?<=│ ) ")
_ESCAPE = re.compile(r"\\.")
_NAME = re.compile(r"[A-Za-z0-9_-]+")


def exact(value: Any) -> str:
    """The value as JSON, with escapes for whatever Slack might hide or act on."""
    text = show_number(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)
    text = HIDDEN_CHARACTER.sub(lambda found: json.dumps(found[0])[1:-1], text)
    text = _ACTIVE.sub(lambda found: r":\/\/" if found[0] == "://" else f"\\u{ord(found[0]):04x}", text)
    return _keep_spaces(_ESCAPE.sub(lambda found: found[0] + MARGIN * (found[0] == r"\n"), text))


def exact_lines(values: Any) -> str:
    """One `name: value` for each argument."""
    if not isinstance(values, dict):
        return exact(values)
    names = (name if _NAME.fullmatch(name) else exact(name) for name in values)
    return "\n".join(f"{name}: {exact(value)}" for name, value in zip(names, values.values(), strict=True))


def prose(text: str) -> str:
    """Text for reading, in which look-alikes are easier on the eye than escapes."""
    spelt_out = HIDDEN_CHARACTER.sub(lambda found: f"[U+{ord(found[0]):04X}]", strict_json.storable(text))
    return _keep_spaces(_ACTIVE.sub(lambda found: _LOOK_ALIKES[found[0]], spelt_out))


def fallback(text: str) -> str:
    """One line for a message's `text`, in which Slack does read markup, emoji and bare domain names."""
    line = re.sub(r":(?! )", "∶", inert(text)).replace("#", "＃")
    return re.sub(r"(?<![^\W_])_|_(?![^\W_])", "＿", re.sub(r"\.(?=[^\W\d])", "․", line))


def has_hidden_characters(value: Any) -> bool:
    if isinstance(value, dict):
        return has_hidden_characters([*value, *value.values()])
    if isinstance(value, list):
        return any(map(has_hidden_characters, value))
    return isinstance(value, str) and HIDDEN_CHARACTER.search(value) is not None


def _keep_spaces(text: str) -> str:
    """Slack may collapse spaces. A no-break space of the agent's own has been spelt out by now."""
    return _SPACES.sub(lambda found: "\N{NO-BREAK SPACE}" * len(found[0]), text)
