"""Runs one command under bubblewrap, and ends it at a limit. There is no way to run one without it."""

import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from django.conf import settings

from runs.agent.workspace import MOUNT, Workspace
from runs.workspace.errors import Abandoned, Unusable
from runs.workspace.usage import measure_processes

NOBODY = 65534
TEMPORARY_BYTES = 512 * 2**20
POLL_SECONDS = 0.1
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc/alternatives", "/etc/ld.so.cache")
_ENVIRONMENT = {
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "HOME": "/tmp",
    "USER": "agent",
    "LANG": "C.UTF-8",
    "PYTHONDONTWRITEBYTECODE": "1",  # Or every diff would be full of caches.
}
_HOW_TO_FIX = (
    "Workspaces need Linux with bubblewrap 0.8 or later (`apt-get install bubblewrap`), and permission to "
    "create user namespaces, which Ubuntu 24.04 and Docker withhold by default. See docs/workspaces.md."
)


@dataclass
class Result:
    output: bytes = b""
    status: int | None = None  # None if it was stopped.
    stopped: str = ""  # The limit at which it was stopped. It completes "The command ...".


def sandbox_user() -> int | None:
    """Root's commands run as `nobody`. Root ignores the process limit, and owns the files in /dev."""
    return NOBODY if os.geteuid() == 0 else None


def temporary_folder() -> Path:
    """Where copies are kept. Not the home, which `nobody` cannot enter, nor /tmp, which may be in memory."""
    return Path(os.environ.get("TMPDIR") or "/var/tmp")


def private_folders() -> list[Path]:
    """They hold the database, the secret key and other sessions' copies, so no agent may see them."""
    return [Path(settings.SAYSO_HOME).resolve(), temporary_folder().resolve()]


def check_sandbox(workspace: Workspace) -> None:
    """Raise `Unusable` unless a command can really start. Finding the program would not prove that."""
    result = run_command(workspace, None, ["/bin/bash", "-c", "true"])
    if result.status:
        raise _cannot_start(result.output.decode(errors="replace"))


def run_command(
    workspace: Workspace,
    copy: Path | None,
    command: Sequence[str],
    *,
    stdin: bytes = b"",
    max_output: int | None = None,
    on_output: Callable[[bytes], None] = lambda data: None,
    is_abandoned: Callable[[], bool] = bool,
    check_size: Callable[[int], None] = lambda deleted_bytes: None,
) -> Result:
    """Run `command` in `copy`. Nothing that it started is alive when this returns or raises.

    `check_size` is called regularly with the size of deleted files that are still open, and raises to end
    the command.
    """
    output, stopped, max_output = bytearray(), "", max_output or workspace.max_output_bytes
    deadline, next_check = time.monotonic() + workspace.timeout, time.monotonic() + POLL_SECONDS
    with _started(workspace, copy, command, stdin) as (pipe, reports, init_id):
        while not stopped:
            if _wait_for(pipe.fileno(), POLL_SECONDS):
                # Bubblewrap holds the pipe too, so the pipe ends only when the command has.
                if not (data := os.read(pipe.fileno(), 65536)):
                    break
                on_output(data[: max_output - len(output)])
                output += data
            if is_abandoned():
                raise Abandoned
            if len(output) > max_output:
                stopped = f"wrote more than the limit of {max_output:,} bytes of output"
            elif (now := time.monotonic()) >= deadline:
                stopped = f"ran for the limit of {workspace.timeout:g} seconds"
            elif now >= next_check and init_id:
                stopped = _check_usage(workspace, init_id, check_size)
                # Measuring a large copy takes a while, and may use at most a fifth of the time.
                next_check = time.monotonic() + max(POLL_SECONDS, 4 * (time.monotonic() - now))
        if stopped:
            return Result(bytes(output[:max_output]), None, stopped)
        # Bubblewrap reports a status only if the sandbox was set up.
        if (status := _read_report(reports).get("exit-code")) is None:
            raise _cannot_start(output[-1000:].decode(errors="replace"))
        return Result(bytes(output), status)


def _check_usage(workspace: Workspace, init_id: int, check_size: Callable[[int], None]) -> str:
    usage = measure_processes(init_id)
    check_size(usage.deleted_bytes)
    if usage.threads >= workspace.max_processes:
        return f"reached the limit of {workspace.max_processes:,} processes and threads"
    if usage.memory_bytes > workspace.max_memory_bytes:
        return f"used more than the limit of {workspace.max_memory_bytes:,} bytes of memory"
    return ""


@contextmanager
def _started(
    workspace: Workspace, copy: Path | None, command: Sequence[str], stdin: bytes
) -> Iterator[tuple[IO[bytes], IO[bytes], int | None]]:
    """Yields the output, bubblewrap's reports, and the id of the sandbox's first process."""
    program = shutil.which("bwrap") if sys.platform == "linux" else None
    if program is None:
        raise _cannot_start("bwrap is not installed")
    user = sandbox_user()
    identity: dict[str, Any] = {"user": user, "group": user, "extra_groups": []} if user else {}
    limits = [f"--nproc={workspace.max_processes}", f"--fsize={workspace.max_file_bytes}", "--core=0"]
    with ExitStack() as stack:
        read_end, write_end = os.pipe()
        reports = stack.enter_context(os.fdopen(read_end, "rb"))
        with os.fdopen(write_end, "wb"), os.fdopen(os.memfd_create("stdin"), "w+b") as given:
            given.write(stdin)
            given.seek(0)
            options = [*_options(workspace, copy), "--json-status-fd", str(write_end)]
            try:
                process = subprocess.Popen(
                    [program, *options, "--", "/usr/bin/prlimit", *limits, "--", *command],
                    stdin=given,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[write_end],
                    # Not --clearenv: commands can read bubblewrap's own environment in /proc.
                    env=_ENVIRONMENT | dict(workspace.env),
                    cwd="/",
                    start_new_session=True,  # Ctrl-C is for the server, which lets steps finish.
                    **identity,
                )
            except OSError as error:
                raise _cannot_start(str(error)) from None
        stack.enter_context(process)
        stack.callback(process.kill)
        if init_id := _read_report(reports).get("child-pid"):
            with suppress(ProcessLookupError):
                stack.callback(_end_sandbox, os.pidfd_open(init_id))
        assert process.stdout
        yield process.stdout, reports, init_id


def _read_report(reports: IO[bytes]) -> dict[str, int]:
    return json.loads(reports.readline() or "{}")


def _end_sandbox(init: int) -> None:
    """Kill the sandbox's first process. The kernel lets it end only after all the others have."""
    with suppress(ProcessLookupError):
        signal.pidfd_send_signal(init, signal.SIGKILL)
    _wait_for(init, None)
    os.close(init)


def _wait_for(descriptor: int, seconds: float | None) -> bool:
    """Wait until it can be read. `select` would fail in a server with over 1,024 open sockets."""
    readable = select.poll()
    readable.register(descriptor, select.POLLIN)
    return bool(readable.poll(seconds and seconds * 1000))


def _options(workspace: Workspace, copy: Path | None) -> list[str]:
    options = ["--unshare-all", "--unshare-user", "--disable-userns", "--die-with-parent", "--new-session"]
    options += ["--cap-drop", "ALL", "--hostname", "sandbox", "--proc", "/proc", "--dev", "/dev"]
    for temporary in ("/tmp", "/dev/shm"):
        options += ["--size", str(TEMPORARY_BYTES), "--tmpfs", temporary]
    for folder in workspace.read_only_folders:
        if not Path(folder).exists():
            raise Unusable(
                f"The workspace's read_only folder {folder} does not exist. Correct it, then retry."
            )
    private, hidden = private_folders(), []
    for folder in [*filter(os.path.exists, _SYSTEM), *workspace.read_only_folders]:
        options += ["--ro-bind", folder, folder]
        real = Path(folder).resolve()
        hidden += [str(folder / each.relative_to(real)) for each in private if each.is_relative_to(real)]
    for folder in sorted(hidden, reverse=True):  # The inner one first, if one holds the other.
        options += ["--tmpfs", folder, "--remount-ro", folder]
    options += ["--bind", str(copy), MOUNT] if copy else ["--dir", MOUNT]
    return [*options, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", MOUNT]


def _cannot_start(cause: str) -> Unusable:
    as_nobody = sys.platform == "linux" and sandbox_user() and "Permission denied" in cause
    hint = "Sayso runs as root, so commands run as `nobody`, who must be able to reach that path. "
    cause = cause.strip().rstrip(".")
    return Unusable(
        f"The sandbox cannot start, so nothing ran: {cause}. {hint if as_nobody else ''}{_HOW_TO_FIX}"
    )
