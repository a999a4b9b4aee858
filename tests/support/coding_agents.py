"""A scratch computer on which `sayso-hook` and coding agents run, apart from those of this machine."""

import json
import shutil
import subprocess
import sys

from tests.support.environments import CLIENT, NO_TELEMETRY

SCRIPT = f"""#!{sys.executable}
import sys
sys.path.insert(0, {str(CLIENT / "src")!r})
from sayso_client.hooks.cli import main
main()
"""


class Laptop:
    """It inherits no variable, and its PATH has only what was linked into it."""

    def __init__(self, folder, url, token):
        self.home, self.project, self.bin = (folder / name for name in ("home", "project", "bin"))
        for each in (self.home, self.project, self.bin):
            each.mkdir(parents=True)
        self.hook = self.bin / "sayso-hook"
        self.hook.write_text(SCRIPT)
        self.hook.chmod(0o755)
        self.env = NO_TELEMETRY | {"HOME": str(self.home), "PATH": str(self.bin)}
        self.credentials = {"SAYSO_URL": url, "SAYSO_TOKEN": token}

    def link(self, *names):
        for name in names:
            (self.bin / name).symlink_to(shutil.which(name))

    def start(self, *command, text="", **env):
        source = self.home / "input"
        source.unlink(missing_ok=True)  # An earlier process may not have read it yet.
        source.write_text(text)
        with source.open() as stdin:
            return subprocess.Popen(
                [str(part) for part in command],
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
                cwd=self.project,
                env=self.env | env,
            )

    def run(self, *arguments, text="", **env):
        """`sayso-hook`, to its end."""
        return finish(self.start(self.hook, *arguments, text=text, **env))

    def install(self, *arguments):
        done = self.run("install", *arguments, **self.credentials)
        assert done.returncode == 0, done.stderr

    def send(self, agent, event, *options):
        """Start the hook on an event. `reply` gives its answer."""
        return self.start(self.hook, agent, *options, text=json.dumps(event), **self.credentials)


def finish(process):
    try:
        output, errors = process.communicate(timeout=240)
    finally:
        process.kill()
    return subprocess.CompletedProcess(process.args, process.returncode, output, errors)


def reply(process):
    done = finish(process)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout) if done.stdout else None
