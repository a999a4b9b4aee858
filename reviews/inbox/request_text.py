"""The text shown for a request. An agent's `data` may hold anything, so its shape is always checked."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from reviews.inbox.changes import ProposedChanges
from runs.masking.readers import masked
from runs.models import Driver, HitlRequest
from runs.models.requests import Risk
from runs.protocol.answers import Decision, RequestType
from runs.protocol.rules import working_folder
from runs.protocol.shell.effects import Effect, effects_of_call, riskiest
from runs.protocol.strict_json import Json
from runs.schema_forms.summary import shorten, summarize_call
from runs.text import plain

KINDS = {"ask_user": "question", "external_auth": "sign-in", "workflow_human": "workflow step"}
KINDS |= {"tool_outcome": "outcome unknown"}
VERBS = {"approve": "Approve", "deny": "Deny", "respond": "Reply instead"}
VERBS_BY_TYPE = {
    "ask_user": {"deny": "Decline"},
    "tool_outcome": {
        "approve": "Run it again",
        "deny": "Do not run it again",
        "respond": "Tell the agent what happened",
    },
}
MAX_OPTIONS = 200
MAX_PARTS = 20


@dataclass(frozen=True)
class Option:
    label: str
    value: Any
    description: str = ""


class RequestText:
    def __init__(self, hitl_request: HitlRequest) -> None:
        self.request, self.data = hitl_request, hitl_request.data

    @property
    def kind(self) -> str:
        return KINDS.get(self.request.hitl_type, self.request.hitl_type)

    @property
    def verbs(self) -> dict[str, str]:
        return VERBS | VERBS_BY_TYPE.get(self.request.hitl_type, {})

    @property
    def risk(self) -> str:
        return Risk(self.request.risk).name.lower() if self.request.risk else ""

    @property
    def is_call(self) -> bool:
        return bool(self.request.tool_name) and self.request.hitl_type == RequestType.PERMISSION

    @cached_property
    def changes(self) -> ProposedChanges | None:
        return ProposedChanges(self.request) if self.request.shows_changes else None

    @property
    def text(self) -> str:
        """What the agent says or asks."""
        return plain(self.data.get(self._text_key))

    @property
    def _text_key(self) -> str:
        is_confirmation = self.request.hitl_type == RequestType.CONFIRM
        keys = ("action", "message") if is_confirmation else ("message", "question")
        return next((key for key in keys if self.data.get(key)), "")

    @property
    def summary(self) -> str:
        """One line. It is masked for reviewers too, since lists and browser notifications show it."""
        with masked():
            return RequestText(self.request)._summary()

    def _summary(self) -> str:
        hitl_request = self.request
        if hitl_request.hitl_type == RequestType.TOOL_OUTCOME and hitl_request.tool_name:
            return f"{self.title} {summarize_call(hitl_request.tool_name, hitl_request.arguments)}"
        if hitl_request.shows_changes:
            return f"Apply changes: {shorten(' '.join(hitl_request.arguments['summary'][:400].split()), 120)}"
        if self.is_call and len(self._effects) > 1:
            # The start of a long command says little about its end.
            part = shorten(" ".join(riskiest(self._effects).text[:400].split()), 100)
            return f"{hitl_request.tool_name}: {part} (1 of {len(self._effects)} parts)"
        if self.is_call or (hitl_request.tool_name and not self.text):
            return summarize_call(hitl_request.tool_name, hitl_request.arguments)
        line = shorten(" ".join(self.text[:400].split()), 140)
        if hitl_request.hitl_type == RequestType.CONFIRM:
            return f"Confirm: {line}" if line else "Confirm"
        return line or self.kind.replace("_", " ").capitalize()

    @cached_property
    def _effects(self) -> tuple[Effect, ...]:
        """Masked for reviewers too, since nothing folds a secret away in the list of parts."""
        with masked():
            hitl_request = self.request
            return effects_of_call(
                hitl_request.tool_name, hitl_request.arguments, working_folder(hitl_request.data)
            )

    @property
    def command_kind(self) -> str:
        """What a shell command's riskiest part does."""
        return riskiest(self._effects).kind if self.is_call and self._effects else ""

    @property
    def command_parts(self) -> list[Effect]:
        """In their order. Of too many, the riskiest are kept. The command itself is shown in full above."""
        effects = self._effects
        ranked = sorted(range(len(effects)), key=lambda at: effects[at].rank, reverse=True)
        return [
            replace(effects[at], text=shorten(effects[at].text, 300)) for at in sorted(ranked[:MAX_PARTS])
        ]

    @property
    def unlisted_parts(self) -> int:
        return max(len(self._effects) - MAX_PARTS, 0)

    @property
    def opens_shell(self) -> bool:
        return any(effect.is_interactive for effect in self._effects)

    @property
    def title(self) -> str:
        if self.request.hitl_type == RequestType.TOOL_OUTCOME and self.request.tool_name:
            return f"Did {self.request.tool_name} take effect?"
        if not self.is_call:
            return self.summary
        name = self.request.tool_name.replace("_", " ")
        return name[0].upper() + name[1:]

    @property
    def message(self) -> str:
        """The text, unless the title already says all of it."""
        return "" if self.title.endswith(self.text) else self.text

    @property
    def has_long_message(self) -> bool:
        return len(self.message) > 300 or self.message.count("\n") > 2

    @property
    def options(self) -> list[Option]:
        listed: Any = self.data.get("options")
        is_usable = isinstance(listed, list) and len(listed) <= MAX_OPTIONS
        return list(map(_option, listed)) if is_usable and Decision.RESPOND in self.request.decisions else []

    @property
    def auth_url(self) -> str:
        url = self.data.get("auth_url")
        return url if isinstance(url, str) and url.lower().startswith(("https://", "http://")) else ""

    @property
    def auth_host(self) -> str:
        """The link's destination. Only a hosted tool may state it, since its link redirects through Sayso."""
        if self.auth_url and self.data.get("auth_host") and self.request.invocation.driver == Driver.HOSTED:
            return plain(self.data["auth_host"])
        try:
            return urlsplit(self.auth_url.replace("\\", "/")).hostname or ""
        except ValueError:
            return ""

    @property
    def calls(self) -> list[Json]:
        """The calls that one answer to a remote agent covers, if there are several."""
        is_remote = self.request.invocation.driver == Driver.AGUI
        return self.data["calls"] if is_remote and self.request.metadata.get("covers_calls") else []

    @property
    def warning(self) -> str:
        return self.data["warning"] if self.calls else ""

    @property
    def background(self) -> list[tuple[str, str]]:
        keys = [key for key in ("details", "context") if isinstance(self.data.get(key), str)]
        return [(key, self.data[key]) for key in keys if self.data[key]]

    @property
    def other_data(self) -> Json:
        """Whatever no other part of the page shows."""
        shown = {self._text_key, "purpose", "template", "callback_id", *dict(self.background)}
        usable = {"options": self.options, "calls": self.calls, "warning": self.warning}
        link_and_risk = {"auth_url": self.auth_host, "auth_host": self.auth_host, "risk_level": self.risk}
        shown |= {key for key, is_shown in (usable | link_and_risk).items() if is_shown}
        given = {key: item for key, item in self.data.items() if item not in (None, "", [])}
        return {key: item for key, item in given.items() if key not in shown}


def _option(given: Any) -> Option:
    if not isinstance(given, dict):
        return Option(plain(given), given)
    label = given.get("label", given.get("value", given))
    return Option(plain(label), given.get("value", label), plain(given.get("description")))
