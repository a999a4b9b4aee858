"""What the hook remembers between events. Each event is a new process, and several may run at once."""

import fcntl
import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypedDict

from sayso_client.encoding import Json
from sayso_client.hooks.files import open_private, user_folder

KEPT_SECONDS = 30 * 86_400
HISTORY_MESSAGES = 20


class Call(TypedDict):
    """A tool call that has no result yet."""

    id: str  # Of its request, its block and its entry in the transcript.
    agent_call_id: str | None
    name: str
    arguments: Json
    cwd: str
    approved: Json | None  # The arguments that run, once the approval is spent.
    note: str  # What the model is told about the approval.


class Turn(TypedDict, total=False):
    """One prompt of a conversation, and the work on it."""

    history: list[Json]  # The earlier turns' prompts and final replies, as chat messages.
    prompt: str
    start_key: str
    run_id: str
    calls: dict[str, Call]
    reply: str


def _folder() -> Path:
    return user_folder("XDG_STATE_HOME", ".local/state")


@contextmanager
def locked_turn(key: str) -> Iterator[Turn]:
    """A conversation's current turn. Changes are saved on leaving, also after an error."""
    _folder().mkdir(mode=0o700, parents=True, exist_ok=True)
    path = _folder() / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
    with open(path, "a+", encoding="ascii", opener=open_private) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        turn: Turn = {}
        with suppress(ValueError):  # A new file, or one whose writer was killed.
            turn = json.load(file)
        try:
            yield turn
        finally:
            text = json.dumps(turn)
            file.truncate(0)
            file.write(text)


def clear_turn(turn: Turn) -> None:
    """Keep only the history, with this turn added to it."""
    said = {"user": turn.get("prompt"), "assistant": turn.get("reply")}
    messages = [{"role": role, "content": text} for role, text in said.items() if text]
    history = [*turn.get("history", ()), *messages][-HISTORY_MESSAGES:]
    while history and history[0]["role"] != "user":
        del history[0]
    turn.clear()  # type: ignore[attr-defined]  # Every key is optional.
    turn["history"] = history


def delete_old_turns() -> None:
    for path in _folder().glob("*.json"):
        with suppress(FileNotFoundError):
            if path.stat().st_mtime < time.time() - KEPT_SECONDS:
                path.unlink()
