"""Adding the hooks to an agent's settings, and removing them."""

import json
import math
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sayso_client.encoding import Json
from sayso_client.errors import SaysoError, Unreachable
from sayso_client.hooks.credentials import (
    credentials_path,
    find_credentials,
    release_credentials,
    save_credentials,
)
from sayso_client.hooks.events import BLOCKING_STATUS, REPORT_SECONDS
from sayso_client.hooks.files import replace_file
from sayso_client.hooks.protocols import Protocol
from sayso_client.hooks.server import require_agent_token

MARGIN_SECONDS = 30  # Between the hook's own deadline and the agent's.
# Covers what the hook cannot catch: a broken installation, or being killed. The user's shell may be any.
OR_BLOCK = f" || /bin/sh -c 'echo Not run: sayso-hook gave no answer. >&2; exit {BLOCKING_STATUS}'"


def install(protocol: Protocol, project: Path | None, wait: float) -> Iterator[str]:
    credentials, path = find_credentials(), protocol.settings_path(project)
    settings = protocol.required_settings | read_settings(path)
    hooks = settings.setdefault("hooks", {})
    for event, kind in protocol.events.items():
        handler = _handler(protocol, wait if kind == "call" else None)
        entries = hooks.get(event, [])
        # In its old place: Codex ties its trust in a hook to the hook's position.
        place = next((at for at, entry in enumerate(entries) if own_handlers(protocol, entry)), len(entries))
        others = _without_own(protocol, entries)
        hooks[event] = [*others[:place], protocol.settings_entry(handler), *others[place:]]
    try:
        require_agent_token(credentials)
    except Unreachable as error:
        yield f"The token was not tested. {error} Until it can be, every call is denied."
    save_credentials(credentials, path)
    _write_settings(path, settings)
    yield f"Added Sayso's hooks to {path}."
    yield f"Saved the token for {credentials.url} in {credentials_path()}, which only you can read."
    if protocol.name == "codex":
        yield "Codex skips these hooks until you trust them: start Codex and enter /hooks."
    yield f"Restart {protocol.title}, and test the set-up with: sayso-hook check {protocol.name}"


def uninstall(protocol: Protocol, project: Path | None) -> Iterator[str]:
    path = protocol.settings_path(project)
    settings = read_settings(path)
    hooks = settings.get("hooks", {})
    events = [
        event
        for event in protocol.events
        if any(own_handlers(protocol, entry) for entry in hooks.get(event, ()))
    ]
    for event in events:
        hooks[event] = _without_own(protocol, hooks[event])
        if not hooks[event]:
            del hooks[event]
    if not events:
        yield f"{path} has none of Sayso's hooks."
    else:
        if not hooks:
            del settings["hooks"]
        if settings == protocol.required_settings and not path.is_symlink():
            path.unlink()
        else:
            _write_settings(path, settings)
        yield f"Removed Sayso's hooks from {path}."
    if release_credentials(path):
        yield "Deleted the saved token, since no other hooks use it."


def read_settings(path: Path) -> Json:
    """Refuses a file that could not be written back whole."""
    try:
        settings = json.loads(path.read_bytes().strip() or b"{}")
    except FileNotFoundError:
        return {}
    except ValueError as error:
        raise SaysoError(f"{path} must be plain JSON, without comments: {error}. It is unchanged.") from None
    hooks = settings.get("hooks", {}) if isinstance(settings, dict) else None
    if not isinstance(hooks, dict):
        raise SaysoError(f'{path} and its "hooks" must be JSON objects. It is unchanged.')
    for event, entries in hooks.items():
        if not isinstance(entries, list | bool):  # Older Gemini CLI settings have `"enabled": true` here.
            raise SaysoError(f"hooks.{event} in {path} must be a list. The file is unchanged.")
    return dict(settings)


def own_handlers(protocol: Protocol, entry: Any) -> list[Json]:
    """Sayso's handlers in an item of an event's list, which is a handler or a group of them."""
    own = re.compile(rf"(?:^|[/\s'\"])(?:sayso-hook|sayso_client\.hooks)['\"]? {protocol.name}(?:\s|$)")
    handlers = entry.get("hooks", [entry]) if isinstance(entry, dict) else []
    if not isinstance(handlers, list):
        return []
    return [each for each in handlers if isinstance(each, dict) and own.search(str(each.get("command")))]


def _without_own(protocol: Protocol, entries: list[Any]) -> list[Any]:
    kept = []
    for entry in entries:
        if not (own := own_handlers(protocol, entry)):
            kept.append(entry)
        elif others := [each for each in entry.get("hooks", ()) if each not in own]:
            kept.append(entry | {"hooks": others})
    return kept


def _handler(protocol: Protocol, wait: float | None) -> Json:
    """`wait` is None for an event that only reports, and so must never block the agent."""
    command = shlex.join([*_program(), protocol.name])
    timeout = (math.ceil(wait or REPORT_SECONDS) + MARGIN_SECONDS) * protocol.timeout_units
    if wait is None:
        return {"command": f"{command} || true", "timeout": timeout}
    return {"command": f"{command} --wait {wait:g}{OR_BLOCK}", "timeout": timeout} | protocol.fail_closed


def _program() -> list[str]:
    """An absolute path, since the agent's PATH may differ."""
    script = Path(sys.argv[0])
    if script.name == "sayso-hook":
        return [str(script.absolute())]
    # Without -I, a json.py in the agent's working folder would be imported in place of Python's.
    return [sys.executable, "-I", "-m", "sayso_client.hooks"]


def _write_settings(path: Path, settings: Json) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    mode = path.stat().st_mode & 0o777 if path.exists() else 0o644
    replace_file(path, json.dumps(settings, indent=2, ensure_ascii=False) + "\n", mode)
