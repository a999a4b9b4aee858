"""The server's URL and the agent token: from the environment, or as `sayso-hook install` saved them."""

import json
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from sayso_client.encoding import Json
from sayso_client.errors import SaysoError
from sayso_client.hooks.files import replace_file, user_folder


class Credentials(NamedTuple):
    url: str
    token: str

    def __repr__(self) -> str:
        return f"Credentials({self.url!r})"


def find_credentials() -> Credentials:
    """`SAYSO_URL` and `SAYSO_TOKEN`, or else the saved pair. Raises `SaysoError` if there is neither."""
    url, token = os.environ.get("SAYSO_URL", "").rstrip("/"), os.environ.get("SAYSO_TOKEN", "").strip()
    if not (url and token):
        saved = saved_credentials()
        if saved is None:
            raise SaysoError("Set both SAYSO_URL and SAYSO_TOKEN. `sayso-hook install` then saves them.")
        if url and url != saved.url:  # A token goes only to the server that it was saved for.
            raise SaysoError(f"SAYSO_URL is {url}, but the saved token is for {saved.url}. Set SAYSO_TOKEN.")
        url, token = saved.url, token or saved.token
    if urlsplit(url).scheme not in ("http", "https") or not urlsplit(url).hostname:
        raise SaysoError(f"SAYSO_URL must start with http:// or https:// and name a host, but is {url}.")
    if not (token.isascii() and token.isprintable()):
        raise SaysoError("SAYSO_TOKEN must be one line of ASCII, as `sayso token` prints it.")
    return Credentials(url, token)


def saved_credentials() -> Credentials | None:
    saved = _read()
    return Credentials(saved["url"], saved["token"]) if saved else None


def credentials_path() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "credentials.json"


def save_credentials(credentials: Credentials, settings_path: Path) -> None:
    """Save them for their user alone, and note the agent's settings file that needs them."""
    used_by = sorted({*_read().get("used_by", ()), str(settings_path)})
    _write(credentials._asdict() | {"used_by": used_by})


def release_credentials(settings_path: Path) -> bool:
    """Delete them if no other settings file needs them, and return whether they were deleted."""
    saved = _read()
    if str(settings_path) not in saved.get("used_by", ()):
        return False
    saved["used_by"].remove(str(settings_path))
    if saved["used_by"]:
        _write(saved)
        return False
    credentials_path().unlink()
    return True


def _read() -> Json:
    try:
        saved = json.loads(credentials_path().read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        saved = None
    if not isinstance(saved, dict) or not all(isinstance(saved.get(key), str) for key in Credentials._fields):
        raise SaysoError(f"{credentials_path()} is damaged. Delete it, and run `sayso-hook install` again.")
    return saved


def _write(saved: Json) -> None:
    credentials_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    replace_file(credentials_path(), json.dumps(saved, indent=2) + "\n", 0o600)
