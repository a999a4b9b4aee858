"""Other people's software, installed apart from Sayso and kept between test runs."""

import hashlib
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from tests.support.processes import ROOT, check_is_slow, missing

CLIENT = ROOT / "client"
UV = [sys.executable, "-m", "uv", "--quiet", "--no-python-downloads"]
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "NO_UPDATE_NOTIFIER": "1",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "SCARF_ANALYTICS": "false",
}


def quiet_environment():
    # Without cached bytecode, each start of a framework takes many seconds.
    return os.environ | NO_TELEMETRY | {"PYTHONDONTWRITEBYTECODE": ""}


def run_in(folder, *command):
    arguments = [str(part) for part in command]
    return subprocess.run(arguments, cwd=folder, env=quiet_environment(), capture_output=True, text=True)


def installed(key, *commands):
    """A folder in which `commands` have run, once for each `key`."""
    check_is_slow("to install other software")
    folder = user_cache_path("sayso-tests") / hashlib.sha256(repr(key).encode()).hexdigest()[:12]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "ready").exists():
            for command in commands:
                if (done := run_in(folder, *command)).returncode:
                    missing(f"{key} could not be installed: {done.stderr[-500:]}")
            (folder / "ready").touch()
    return folder


def find_python(version):
    if version is None or sys.version.startswith(f"{version}."):
        return sys.executable
    # uv does not look past pyenv's shims, which fail for a version that is not selected.
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = next(pyenv.glob(f"versions/{version}.*/bin/python"), None)
    found = found or run_in(ROOT, *UV, "python", "find", "--no-project", version).stdout.strip()
    return found or missing(f"there is no Python {version}")


def python_with(*requirements, version=None):
    """An interpreter that has these packages and no others. The default `version` is the suite's."""
    python = str(find_python(version))
    folder = installed(
        [*requirements, version or sys.version],
        [*UV, "venv", "--clear", "--python", python, "venv"],
        [*UV, "pip", "install", "--python", "venv", *requirements],
    )
    return folder / "venv" / "bin" / "python"


def python_for_adapter(extra, version, *more_extras, also=()):
    """Has what that extra of the client requires. The client itself comes through `client_environment`."""
    project = tomllib.loads((CLIENT / "pyproject.toml").read_text())["project"]
    extras = [each for name in (extra, *more_extras) for each in project["optional-dependencies"][name]]
    return python_with(*project["dependencies"], *extras, *also, version=version)


def client_environment(url, member, **more):
    own = {"SAYSO_URL": url, "SAYSO_TOKEN": member.token, "PYTHONPATH": str(CLIENT / "src")}
    return quiet_environment() | own | {"PYTHONUNBUFFERED": "1"} | more
