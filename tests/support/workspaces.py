"""A hosted agent with a workspace on a folder of the test's own."""

import os
import stat

import psutil

from runs.agent import Agent, Workspace
from runs.workspace import cache
from runs.workspace.errors import Unusable
from runs.workspace.sandbox import check_sandbox
from tests.support import agents
from tests.support.model import Turn
from tests.support.processes import missing

FILES = {
    "app.py": "one\ntwo\nthree\n",
    "docs/guide.md": "# Guide\n",
    ".gitignore": "*.log\n",
    "old.log": "x\n",
}


def require_sandbox():
    try:
        check_sandbox(Workspace("."))
    except Unusable as error:
        missing(str(error))


def make_project(folder, files=FILES):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    return folder


def tree_of(folder):
    """Everything below a folder, read without any of Sayso's code."""
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (folder / parent / name for name in folders + files):
            mode = stat.S_IMODE(path.lstat().st_mode)
            if path.is_symlink():
                found[str(path.relative_to(folder))] = str(path.readlink())
            else:
                found[str(path.relative_to(folder))] = (mode, path.read_bytes() if path.is_file() else None)
    return found


def is_alive(marker):
    """Whether a process that the test started with this marker is left."""
    return any(marker in " ".join(each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"]))


def shell(command):
    return ("shell", {"command": command})


def write(path, content):
    return ("write_file", {"path": path, "content": content})


def apply(summary="A sample change.", **more):
    return ("apply_changes", {"summary": summary, **more})


ASK = ("ask_user", {"question": "Go on?"})


def move_to_another_worker():
    """Forget this process's copies, so that the next step has only the database."""
    cache._slots.clear()


class Coder:
    """`coder.run(call, [call, call], ...)` plays one turn for each argument, until the run waits or ends."""

    def __init__(self, monkeypatch, model, member, folder):
        self.monkeypatch, self.model, self.member, self.folder = monkeypatch, model, member, folder
        self.configure()

    def configure(self, tools=(), **options):
        self.agent = Agent(name="coder", tools=tools, workspace=Workspace(self.folder, **options))
        agents.host(self.monkeypatch, self.agent)

    def play(self, *turns):
        self.model.play(
            *(Turn(calls=each if isinstance(each, list) else [each]) for each in turns), Turn("Done.")
        )

    def run(self, *turns, **fields):
        self.play(*turns)
        return agents.run_agent(self.member, "coder", "Change the project.", **fields)

    def results(self, *calls):
        """What the model reads after making these calls in one turn."""
        return agents.tool_messages(self.run(list(calls)))
