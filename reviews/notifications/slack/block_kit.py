"""The few Block Kit objects that Sayso sends."""

from runs.protocol.strict_json import Json
from runs.schema_forms.summary import shorten

# Slack's limits, in characters.
SECTION, HEADER, BUTTON, CONFIRMATION, DIALOG_TITLE = 3000, 150, 75, 300, 24


def length(text: str) -> int:
    """The most that Slack could count: UTF-16 units, after it has turned `&`, `<` and `>` into entities."""
    return len(text.encode("utf-16-le")) // 2 + 4 * sum(map(text.count, "&<>"))


def plain_text(text: str, limit: int = SECTION) -> Json:
    text = shorten(text, limit)
    while (excess := length(text) - limit) > 0:
        text = shorten(text, len(text) - max(1, excess // 5))
    return {"type": "plain_text", "text": text if text.strip() else "(blank)", "emoji": False}


def section(text: str) -> Json:
    # Without `expand`, Slack folds a long section behind "See more".
    return {"type": "section", "text": plain_text(text), "expand": True}


def note(text: str) -> Json:
    return {"type": "context", "elements": [plain_text(text)]}


def markup(text: str) -> Json:
    """For Sayso's own words only. An agent's text cannot be bold, so it cannot pose as a heading."""
    return {"type": "context", "elements": [{"type": "mrkdwn", "text": text, "verbatim": True}]}


def button(label: str, action_id: str, **more: object) -> Json:
    return {"type": "button", "text": plain_text(label, BUTTON), "action_id": action_id, **more}


def confirmation(title: str, text: str, verb: str) -> Json:
    return {
        "title": plain_text(title),
        "text": plain_text(text, CONFIRMATION),
        "confirm": plain_text(verb),
        "deny": plain_text("Cancel"),
    }
