"""What a message shows of a request, and which answers it may therefore take.

Both the buttons and the check of a click come from here, so they cannot disagree.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from reviews.inbox.request_text import RequestText
from reviews.notifications.slack import block_kit
from reviews.notifications.slack.escaping import exact_lines, has_hidden_characters, prose
from runs.masking.readers import masked
from runs.models import Driver, HitlRequest
from runs.models.masking import unmasked
from runs.models.requests import Risk
from runs.protocol import strict_json
from runs.protocol.answers import Decision, RequestType

PART_LINES = 60
ALL_PARTS_CHARACTERS = 8000  # Slack also limits a whole message, without saying to what.
MAX_OPTIONS = 10
MAX_CALLS = 5

_INBOX_ONLY: dict[str, str] = {
    RequestType.PLAN: "It is a plan.",
    RequestType.TOOL_OUTCOME: "The call may already have run.",
    RequestType.EXTERNAL_AUTH: "It needs a sign-in.",
}


class Action(StrEnum):
    APPROVE = "approve"
    OPTION = "option"
    REPLY = "reply"
    DENY = "deny"


@dataclass(frozen=True)
class Part:
    heading: str  # Sayso's own words.
    text: str

    @property
    def fits(self) -> bool:
        return block_kit.length(self.text) <= block_kit.SECTION and self.text.count("\n") < PART_LINES

    @property
    def start(self) -> str:
        start = "\n".join(self.text[:400].split("\n")[:12])
        return start if start == self.text else f"{start}… (cut short)"


class Offer:
    def __init__(self, hitl_request: HitlRequest) -> None:
        self.request = hitl_request
        with unmasked():
            stored = _judged(hitl_request)
        with masked():
            self._text = text = RequestText(hitl_request)
            self.options = text.options
            self.parts = self._parts()
            total = sum(block_kit.length(part.text) for part in self.parts)
            self.fits = total <= ALL_PARTS_CHARACTERS and all(part.fits for part in self.parts)
            self.obstacle = self._obstacle(stored)

    @property
    def actions(self) -> list[Action]:
        """A denial is safe whatever is shown. Any other answer may let the agent act."""
        decisions, is_open = self.request.decisions, not self.obstacle
        is_question = Decision.RESPOND in decisions and Decision.APPROVE not in decisions
        is_offered = {
            Action.APPROVE: is_open and Decision.APPROVE in decisions,
            Action.OPTION: is_open and bool(self.options),
            Action.REPLY: is_open and is_question and not self._has_form,
            Action.DENY: Decision.DENY in decisions,
        }
        return [action for action in Action if is_offered[action]]

    @property
    def _has_form(self) -> bool:
        is_reply = self.request.arguments is None and Decision.RESPOND in self.request.decisions
        return is_reply and bool(self.request.schema)

    def _parts(self) -> list[Part]:
        hitl_request, text, parts = self.request, self._text, []
        if text.text.strip():
            parts.append(Part("The agent says", prose(_bounded(text.text))))
        if hitl_request.arguments is not None or hitl_request.tool_name:
            heading = "What will run" if hitl_request.is_pending else "The call"
            parts.append(Part(heading, _call(hitl_request.tool_name, hitl_request.arguments)))
        for number, call in enumerate(text.calls[:MAX_CALLS], 1):
            heading = f"Call {number} of {len(text.calls)}"
            parts.append(Part(heading, _call(str(call.get("name")), call.get("arguments"))))
        parts += [Part(key.capitalize(), prose(_bounded(detail))) for key, detail in text.background]
        if text.other_data and hitl_request.hitl_type != RequestType.EXTERNAL_AUTH:
            parts.append(Part("Sent with it", exact_lines(_bounded(text.other_data))))
        if self.options:
            # On one line each, so that no label can pose as another option.
            lines = (": ".join(filter(None, (each.label, each.description))) for each in self.options)
            numbered = (f"{n}. {_bounded(line)}".replace("\n", " ") for n, line in enumerate(lines, 1))
            parts.append(Part("Options", prose("\n".join(numbered))))
        return parts

    def _obstacle(self, stored: list[Any]) -> str:
        """Why only the inbox may approve or answer the request. Empty if Slack may too."""
        hitl_request, text = self.request, self._text
        is_hosted = hitl_request.invocation.driver == Driver.HOSTED
        if hitl_request.risk >= Risk.CRITICAL:
            return "Its risk is critical."
        if hitl_request.type_as_asked:
            return "Sayso was restored from a backup, so this may already have been done."
        if hitl_request.hitl_type in _INBOX_ONLY:
            return _INBOX_ONLY[hitl_request.hitl_type]
        if text.calls:
            return "One answer covers several calls."
        if hitl_request.shows_changes:
            return "Only the inbox shows the changes that it would apply."
        if is_hosted and text.data.get("template"):
            return "Its tool has a view of its own, which Slack cannot show."
        if not strict_json.same(stored, _judged(hitl_request)):
            return "A secret in it is masked here."
        if len(self.options) > MAX_OPTIONS or not self.fits:
            return "It is too long to show in full here."
        if has_hidden_characters([hitl_request.tool_name, *stored]):
            return "It holds invisible characters."
        if self._has_form and not self.options:
            return "It has a form to fill in."
        return ""


def _judged(hitl_request: HitlRequest) -> list[Any]:
    """What an answer is about. The agent's purpose is only context, and a callback's id is never shown."""
    data = {key: item for key, item in hitl_request.data.items() if key not in ("purpose", "callback_id")}
    return [hitl_request.arguments, data]


def _call(tool_name: str, arguments: Any) -> str:
    lines = exact_lines(_bounded(arguments)) if arguments else "It takes no arguments."
    name = prose(tool_name).replace("\n", "[U+000A]")
    return f"{name}\n{lines}" if name else lines


def _bounded(value: Any) -> Any:
    """Drop what lies far past a section's limit, to save escaping it. What is left is still too long."""
    if isinstance(value, str):
        return value[: block_kit.SECTION + 1]
    if isinstance(value, dict):
        return {key: _bounded(item) for key, item in list(value.items())[: block_kit.SECTION]}
    return [_bounded(item) for item in value[: block_kit.SECTION]] if isinstance(value, list) else value
