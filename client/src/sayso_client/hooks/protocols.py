"""What each coding agent sends to a hook, what it accepts in reply, and where its settings are."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

from sayso_client.encoding import Json, as_text
from sayso_client.errors import SaysoError

Kind = Literal["prompt", "call", "result", "failure", "reply", "stop", "exit"]


class ToolUse(NamedTuple):
    name: str
    arguments: Json
    call_id: str | None  # Gemini CLI has none.


class Verdict(NamedTuple):
    """The answer to a call. `text` is for the model, and `edited` holds every argument of an edited call."""

    is_allowed: bool
    text: str = ""
    edited: Json | None = None
    ends_turn: bool = False


class Protocol:
    """Claude Code's protocol, from which the others differ in parts."""

    name = "claude-code"
    title = "Claude Code"
    folder = ".claude"
    folder_variable: str | None = "CLAUDE_CONFIG_DIR"
    file = "settings.json"
    events: dict[str, Kind] = {
        "UserPromptSubmit": "prompt",
        "PreToolUse": "call",
        "PostToolUse": "result",
        "PostToolUseFailure": "failure",
        "Stop": "stop",
        "SessionEnd": "exit",
    }
    required_settings: Json = {}
    fail_closed: Json = {"onFailure": "block"}
    default_timeout = 600  # The agent's own, in seconds.
    timeout_units = 1  # In a second.
    conversation_field = "session_id"
    reply_field = "last_assistant_message"
    approval_carries_text = True

    @property
    def call_event(self) -> str:
        return next(name for name, kind in self.events.items() if kind == "call")

    @property
    def default_wait(self) -> float:
        """For a hook that was set up by hand, to which the agent's default timeout may apply."""
        return self.default_timeout * 0.8

    def settings_path(self, project: Path | None) -> Path:
        return (project / self.folder if project else self.user_folder()) / self.file

    def user_folder(self) -> Path:
        moved = self.folder_variable and os.environ.get(self.folder_variable)
        return Path(moved).absolute() if moved else Path.home() / self.folder

    def settings_entry(self, handler: Json) -> Json:
        """An item of an event's list. Without a matcher, it applies to every tool."""
        return {"hooks": [{"type": "command"} | handler]}

    def conversation_id(self, event: Json) -> str:
        return required_text(event, self.conversation_field)

    def working_folder(self, event: Json) -> str:
        return required_text(event, "cwd")

    def tool_use(self, event: Json) -> ToolUse:
        arguments = event.get("tool_input")
        if isinstance(arguments, str):  # The arguments of an MCP tool may come as JSON text.
            with suppress(ValueError):
                arguments = json.loads(arguments)
        if not isinstance(arguments, dict):
            raise SaysoError("The event's tool_input is not a JSON object.")
        return ToolUse(required_text(event, "tool_name"), arguments, event.get("tool_use_id") or None)

    def result(self, event: Json) -> tuple[Any, bool]:
        """What the tool returned, and whether it failed."""
        if self.events[event["hook_event_name"]] == "failure":
            return event.get("error"), True
        return event.get("tool_response"), False

    def check_edit(self, use: ToolUse, edited: Json) -> None:
        """An agent may ignore an edit that it cannot use, and run the original call."""
        if isinstance(use.arguments.get("command"), str) and not isinstance(edited.get("command"), str):
            raise SaysoError("The reviewer's edit left the call without the text of its command.")

    def answer_call(self, verdict: Verdict) -> Json | None:
        if not verdict.is_allowed:
            denial = self._specific(permissionDecision="deny", permissionDecisionReason=verdict.text)
            return denial | self._stop(verdict)
        return self._specific(
            permissionDecision="allow", updatedInput=verdict.edited, additionalContext=verdict.text or None
        )

    def answer_report(self, kind: Kind, text: str = "") -> Json | None:
        """The reply to any other event. `text` is what the call's approval could not carry."""
        return None

    def _specific(self, **fields: Any) -> Json:
        given = {name: value for name, value in fields.items() if value is not None}
        return {"hookSpecificOutput": {"hookEventName": self.call_event} | given}

    def _stop(self, verdict: Verdict) -> Json:
        return {"continue": False, "stopReason": verdict.text} if verdict.ends_turn else {}


class Codex(Protocol):
    """Strict: a reply with an unknown field, or `allow` without an edit, counts as a failed hook."""

    name = "codex"
    title = "Codex"
    folder = ".codex"
    folder_variable = "CODEX_HOME"
    file = "hooks.json"
    events = {"UserPromptSubmit": "prompt", "PreToolUse": "call", "PostToolUse": "result", "Stop": "stop"}

    def answer_call(self, verdict: Verdict) -> Json | None:
        if verdict.is_allowed and verdict.edited is None:
            return self._specific(additionalContext=verdict.text) if verdict.text else None
        return super().answer_call(verdict._replace(ends_turn=False))


class Gemini(Protocol):
    name = "gemini"
    title = "Gemini CLI"
    folder = ".gemini"
    events = {
        "BeforeAgent": "prompt",
        "BeforeTool": "call",
        "AfterTool": "result",
        "AfterAgent": "stop",
        "SessionEnd": "exit",
    }
    fail_closed = {}
    default_timeout = 60
    timeout_units = 1000
    reply_field = "prompt_response"
    approval_carries_text = False

    def user_folder(self) -> Path:
        return Path(os.environ.get("GEMINI_CLI_HOME") or Path.home()).absolute() / self.folder

    def result(self, event: Json) -> tuple[Any, bool]:
        response = event.get("tool_response")
        if not isinstance(response, dict):
            return response, False
        return response.get("llmContent", response), bool(response.get("error"))

    def answer_call(self, verdict: Verdict) -> Json | None:
        if not verdict.is_allowed:
            return {"decision": "deny", "reason": verdict.text} | self._stop(verdict)
        edit = {} if verdict.edited is None else self._specific(tool_input=verdict.edited)
        return {"decision": "allow"} | edit

    def answer_report(self, kind: Kind, text: str = "") -> Json | None:
        context = {"hookEventName": "AfterTool", "additionalContext": text}
        return {"hookSpecificOutput": context} if text else None


class Cursor(Protocol):
    name = "cursor"
    title = "Cursor"
    folder = ".cursor"
    folder_variable = None
    file = "hooks.json"
    events = {
        "beforeSubmitPrompt": "prompt",
        "preToolUse": "call",
        "postToolUse": "result",
        "postToolUseFailure": "failure",
        "afterAgentResponse": "reply",
        "stop": "stop",
        "sessionEnd": "exit",
    }
    required_settings = {"version": 1}
    fail_closed = {"failClosed": True}
    default_timeout = 30  # Not documented, so a low guess.
    conversation_field = "conversation_id"
    reply_field = "text"
    approval_carries_text = False

    def settings_entry(self, handler: Json) -> Json:
        return handler

    def working_folder(self, event: Json) -> str:
        roots = event.get("workspace_roots")
        return as_text(event.get("cwd") or (roots[0] if isinstance(roots, list) and roots else ""))

    def result(self, event: Json) -> tuple[Any, bool]:
        if self.events[event["hook_event_name"]] == "failure":
            return event.get("error_message"), True
        return event.get("tool_output"), False

    def answer_call(self, verdict: Verdict) -> Json | None:
        if not verdict.is_allowed:
            return {"permission": "deny", "agent_message": verdict.text, "user_message": verdict.text}
        return {"permission": "allow"} | ({} if verdict.edited is None else {"updated_input": verdict.edited})

    def answer_report(self, kind: Kind, text: str = "") -> Json | None:
        if kind == "prompt":
            return {"continue": True}
        return {"additional_context": text} if text else {}


PROTOCOLS = {protocol.name: protocol for protocol in (Protocol(), Codex(), Gemini(), Cursor())}


def required_text(event: Json, field: str) -> str:
    value = event.get(field)
    if not isinstance(value, str) or not value:
        raise SaysoError(f"The event has no {field}.")
    return value
