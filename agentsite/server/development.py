"""`sayso serve --develop`: reloading and Django's debug pages, for work on Sayso itself."""

import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from django.conf import settings
from django.core.management import CommandError
from django.core.signals import request_started
from django.template.autoreload import reset_loaders

from agentsite import home

LOOPBACK = ("127.0.0.1", "::1", "localhost")
POLL_SECONDS = 0.5


def refuse_in_deployment(host: str) -> None:
    """Debug pages show secrets to anyone who can reach them, so any sign of a deployment is an error."""
    is_public = urlsplit(settings.SAYSO_URL).hostname not in LOOPBACK
    signs = {
        "Sayso is installed, not a source checkout": not home.IS_CHECKOUT,
        f"--host is {host}": host not in LOOPBACK,
        "DATABASE_URL is set": settings.SAYSO_SCALED,
        f"SAYSO_URL is {settings.SAYSO_URL}": is_public,
        "SAYSO_ALLOWED_HOSTS is set": settings.SAYSO_ALLOWED_HOSTS,
        "SAYSO_CLIENT_IP_HEADER is set": settings.SAYSO_CLIENT_IP_HEADER,
    }
    if found := [sign for sign, is_present in signs.items() if is_present]:
        raise CommandError(f"--develop shows secrets, so it is for local work only: {'; '.join(found)}.")


def enable_debugging() -> None:
    """Call before the middleware loads: with DEBUG, WhiteNoise serves static files without caching."""
    settings.DEBUG = True
    request_started.connect(lambda **_: reset_loaders(), weak=False)


def restart_on_change(arguments: list[str]) -> None:
    """Run `sayso ARGUMENTS` as a child, and restart it whenever a Python file changes.

    Django's reloader would not do: it runs the server outside the main thread, where signals cannot stop it.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        while True:
            before = _modification_times()
            with subprocess.Popen([sys.executable, home.CHECKOUT / "manage.py", *arguments]) as server:
                try:
                    while _modification_times() == before:  # A server that crashed waits for the fix.
                        time.sleep(POLL_SECONDS)
                finally:
                    server.terminate()
            print("A file changed. Restarting.", flush=True)


def _modification_times() -> dict[Path, int]:
    paths = [path for app in ("agentsite", "reviews", "runs") for path in (home.CHECKOUT / app).rglob("*.py")]
    for source in settings.SAYSO_AGENTS:
        if source.endswith(".py"):
            paths.append(Path(source).expanduser())
        else:  # A module or package under the working folder.
            module = source.replace(".", "/")
            paths += [Path(f"{module}.py"), *Path(module).rglob("*.py")]
    times = {}
    for path in paths:
        with suppress(OSError):
            times[path] = path.stat().st_mtime_ns
    return times
