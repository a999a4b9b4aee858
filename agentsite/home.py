"""The folder that holds an installation's database and secret key."""

import os
import secrets
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import platformdirs
from django.core.exceptions import ImproperlyConfigured

DATABASE_FILE = "sayso.sqlite3"
SECRET_KEY_FILE = "secret_key"
PACKAGE_MARKER = b"SAYSO_PACKAGE = True"

CHECKOUT = Path(__file__).resolve().parent.parent
IS_CHECKOUT = (CHECKOUT / "manage.py").exists()  # False for an installed wheel.


def locate() -> Path:
    chosen = os.environ.get("SAYSO_HOME")
    return Path(chosen).expanduser().resolve() if chosen else platformdirs.user_data_path("sayso")


def prepare() -> Path:
    home = locate()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (home / SECRET_KEY_FILE).exists():
            _create_secret_key(home)
    except OSError as error:
        raise ImproperlyConfigured(
            f"cannot use {home} as the home ({error.strerror}). Set SAYSO_HOME to a writable folder."
        ) from None
    return home


def _create_secret_key(home: Path) -> None:
    # Linked into place once complete, so that processes that start together all read the same key.
    with tempfile.NamedTemporaryFile("w", dir=home) as draft:
        draft.write(secrets.token_urlsafe(50))
        draft.flush()
        os.fsync(draft.fileno())
        with suppress(FileExistsError):
            os.link(draft.name, home / SECRET_KEY_FILE)


def check_packages() -> None:
    """Fail if an unrelated PyPI package overwrote or shadows one of our apps, without importing it."""
    for name in ("runs", "reviews"):
        spec = find_spec(name)
        found = Path(spec.origin) if spec and spec.origin else None
        if found is None or PACKAGE_MARKER not in found.read_bytes():
            raise ImproperlyConfigured(
                f"the package '{name}' at {found} is not Sayso's: another project uses that name. "
                "Install Sayso in an environment of its own, for example with `uv tool install`."
            )
