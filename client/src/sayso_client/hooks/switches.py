"""The settings with which an agent silently skips a hook that is installed."""

import json
import os
import shutil
import subprocess
import threading
from pathlib import Path
from typing import Any

from sayso_client.encoding import Json
from sayso_client.errors import SaysoError
from sayso_client.hooks.install import own_handlers, read_settings
from sayso_client.hooks.protocols import Protocol

CODEX_SECONDS = 60


def check_switches(protocol: Protocol, command: str) -> str:
    if protocol.name == "codex":
        _check_codex(protocol, command)
        return "Codex says that it trusts the hooks."
    paths = [protocol.settings_path(None), protocol.settings_path(Path.cwd())]
    if protocol.name == "claude-code":
        for each in (*paths, paths[1].with_name("settings.local.json")):
            if read_settings(each).get("disableAllHooks"):
                raise SaysoError(f"Calls are not gated: {each} sets disableAllHooks.")
    if protocol.name == "gemini":
        for each in paths:
            switches = read_settings(each).get("hooksConfig", {})
            if switches.get("enabled") is False or command in switches.get("disabled", ()):
                raise SaysoError(f"Calls are not gated: hooksConfig in {each} turns the hook off.")
        _check_gemini_trusts_folder(protocol)
    return "Neither your settings nor this folder's turn the hook off."


def _check_gemini_trusts_folder(protocol: Protocol) -> None:
    security = read_settings(protocol.settings_path(None)).get("security", {})
    is_asked = security.get("folderTrust", {}).get("enabled", True)
    if not is_asked or os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
        return
    levels = read_settings(protocol.user_folder() / "trustedFolders.json")
    for folder in sorted(levels, key=len, reverse=True):  # The most specific entry decides.
        root = Path(folder).parent if levels[folder] == "TRUST_PARENT" else Path(folder)
        if Path.cwd().is_relative_to(root.resolve()):
            if levels[folder] != "DO_NOT_TRUST":
                return
            break
    raise SaysoError("Gemini CLI skips hooks in a folder that it does not trust. Start it here and trust it.")


def _check_codex(protocol: Protocol, command: str) -> None:
    hooks = [hook for hook in _ask_codex_for_hooks() if own_handlers(protocol, hook)]
    if not any(hook["command"] == command for hook in hooks):
        raise SaysoError(
            "Calls are not gated: Codex does not load the hook here. "
            "Check that its hooks feature is on, and that it trusts this project."
        )
    if not all(hook.get("enabled") and hook.get("trustStatus") in ("trusted", "managed") for hook in hooks):
        raise SaysoError("Codex skips hooks that are not trusted and enabled. Start Codex and enter /hooks.")


def _ask_codex_for_hooks() -> list[Json]:
    """Codex's trust is a hash in a private format, so only Codex can say whether it still holds."""
    if (program := shutil.which("codex")) is None:
        raise SaysoError("codex is not on the PATH, so there is no telling whether it trusts the hooks.")
    pipe = subprocess.PIPE
    command = [program, "app-server"]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, text=True) as codex:
        watchdog = threading.Timer(CODEX_SECONDS, codex.terminate)
        watchdog.start()
        try:
            _call(codex, "initialize", {"clientInfo": {"name": "sayso-hook", "version": "1"}})
            listing = _call(codex, "hooks/list", {"cwds": [str(Path.cwd())]})
        finally:
            watchdog.cancel()
            codex.terminate()
    return [hook for folder in listing["data"] for hook in folder["hooks"]]


def _call(codex: "subprocess.Popen[str]", method: str, parameters: Json) -> Any:
    assert codex.stdin and codex.stdout
    print(json.dumps({"id": method, "method": method, "params": parameters}), file=codex.stdin, flush=True)
    for line in codex.stdout:
        reply = json.loads(line) if line.startswith("{") else {}
        if reply.get("id") == method:
            if "result" in reply:
                return reply["result"]
            break
    raise SaysoError(f"`codex app-server` did not answer {method}, so its trust in the hooks is unknown.")
