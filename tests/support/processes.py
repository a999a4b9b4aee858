import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import pytest

ROOT = Path(__file__).resolve().parents[2]

is_quick_test = False  # Set for each test by conftest.py.


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def until(condition, seconds=60):
    """The condition's first true value. The limit only ends a test that would hang; it measures nothing."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.03)
    return value


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
        return True
    return False


def missing(what):
    """Skip for lack of a service, unless SAYSO_TEST_STRICT says that everything is meant to be there."""
    (pytest.fail if os.environ.get("SAYSO_TEST_STRICT") else pytest.skip)(what)


def check_is_slow(need):
    assert not is_quick_test, f"a test that needs {need} must be marked slow"


def program(*names):
    check_is_slow(names[0])
    return next(filter(None, map(shutil.which, names)), None) or missing(f"{names[0]} is not installed")


class Process:
    """A child whose output goes to a file."""

    def __init__(self, command, log, **options):
        self.log = Path(log)
        with self.log.open("w") as output:
            self.popen = subprocess.Popen(
                [str(part) for part in command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **options,
            )
        self.pid = self.popen.pid

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def wait_until(self, condition, seconds=120):
        def alive_and_true():
            assert self.popen.poll() is None, f"{self.popen.args} ended:\n{self.output}"
            return condition()

        return until(alive_and_true, seconds)

    def stop(self, how=signal.SIGKILL):
        self.popen.send_signal(how)
        return self.popen.wait(60)


class Redis:
    """A Redis that stores nothing, so a restart empties it."""

    def __init__(self, url, folder):
        self.port, self.folder = urlsplit(url).port, folder
        self.start()

    def start(self):
        command = [program("redis-server"), "--bind", "127.0.0.1", "--port", self.port, "--save", ""]
        self.process = Process(command, self.folder / "redis.log", cwd=self.folder)
        self.process.wait_until(lambda: is_listening(self.port))

    def kill(self):
        self.process.stop()
