"""The boundary and the limits, with real commands, on files and listeners that each test makes."""

import os
import socket
import uuid

import pytest

from agentsite.demo import scenario
from runs.actions import control
from runs.agent import Agent, Team, Workspace
from runs.starting import start_agent
from runs.workspace import sandbox
from tests.support.agents import blocks_of, decide, pending, tool_messages
from tests.support.processes import until
from tests.support.runs import fresh, work
from tests.support.workspaces import is_alive, make_project, shell, tree_of, write


def read(path):
    return ("read_file", {"path": str(path)})


def edit(path, old, new):
    return ("edit_file", {"path": path, "old": old, "new": new})


def test_the_tools_work_on_a_copy_in_order_and_ask_nobody(coder, project):
    before = tree_of(project)
    run = coder.run(
        [
            write("new/deep/a.txt", "é\n"),
            edit("app.py", "two", "2"),
            shell("sleep 0.05; cat new/deep/a.txt app.py; pwd; rm old.log"),
            read("/workspace/app.py"),
            shell("ls old.log"),
        ]
    )
    written, edited, listed, text, missing = tool_messages(run)
    assert (written, edited) == ("Wrote new/deep/a.txt.", "Edited app.py.")
    assert (listed, text) == ("é\none\n2\nthree\n/workspace\n", "one\n2\nthree\n")
    assert "No such file" in missing and missing.endswith("[The command failed with status 2.]")
    assert (run.state, run.requests.count(), tree_of(project)) == ("completed", 0, before)


def test_nothing_of_the_host_can_be_read_or_written(coder, project, outside, monkeypatch):
    monkeypatch.setenv("SAMPLE_SETTING", "private words")
    (project / "door").symlink_to(outside)
    (project / "note").symlink_to(outside / "note.txt")
    before = tree_of(outside), tree_of(project)
    calls = [
        shell(f"cat {outside}/note.txt"),
        shell(f"echo x > {outside}/new.txt"),
        shell(f"echo x > {project}/app.py"),
        shell("cat door/note.txt note"),
        *map(read, [outside / "note.txt", "note", "door/note.txt", f"../..{outside}/note.txt"]),
        *(write(str(path), "x") for path in [outside / "new.txt", "note", "door/new.txt", "../new.txt"]),
        edit("note", "private", "x"),
    ]
    run = coder.run([*calls, shell("env; cat /proc/*/environ; test -w /usr || echo read-only")])
    assert [block["status"] for block in blocks_of(run, "tool_use")] == ["failed"] * len(calls) + ["success"]
    assert "private words" not in str(tool_messages(run))
    assert tool_messages(run)[-1].endswith("read-only\n")
    assert (tree_of(outside), tree_of(project)) == before


def test_there_is_no_network_and_no_privilege(coder):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        connection, rights = coder.results(
            shell(f"echo hello > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}"),
            shell("id -u; grep CapEff /proc/self/status"),
        )
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert "refused" in connection
    assert rights.split() == [str(os.geteuid() or 65534), "CapEff:", "0" * 16]


def test_options_add_folders_and_variables_but_never_private_ones(coder, outside, settings, monkeypatch):
    make_project(outside, {"copies/other-session.txt": "a sample"})
    monkeypatch.setattr(sandbox, "temporary_folder", lambda: outside / "copies")
    settings.SAYSO_HOME = outside / "home"
    settings.SAYSO_HOME.mkdir(0o755)
    (settings.SAYSO_HOME / "sample.txt").write_text("a sample")
    coder.configure(read_only=[outside], env={"GREETING": "hello"})
    text, change, home = coder.results(
        shell(f"echo $GREETING; cat {outside}/note.txt"),
        shell(f"echo x > {outside}/note.txt"),
        shell(f"find {outside}/home {outside}/copies -type f | wc -l"),
    )
    assert (text, home) == ("hello\nprivate words", "0\n")
    assert "Read-only file system" in change


@pytest.mark.slow
@pytest.mark.any_mode
def test_file_tools_explain_what_they_cannot_do(coder, project):
    (project / "windows.txt").write_bytes(b"a\r\nb\r\n\xff\r\n")
    (project / "image").write_bytes(b"\0\1")
    causes = {
        "does not hold that text": edit("app.py", "four", "4"),
        "more than once": edit("app.py", "e", "4"),
        "no such file": read("missing"),
        "not a regular file": read("docs"),
        "It is not a regular file": write("docs", "x"),
        "binary file of 2 bytes": read("image"),
        "outside /workspace": write("/tmp/lost.txt", "x"),
        "NUL": shell("echo \0"),
        "limit of 100,000 bytes": shell("#" * 100_001),
        "Edited": edit("windows.txt", "a\nb", "a\nx\nb"),
        "61 0d 0a 78 0d 0a 62 0d 0a ff 0d 0a": shell("od -An -tx1 windows.txt"),
        "Wrote -n $(x).": write("-n $(x)", "odd"),
        "odd": read("-n $(x)"),
    }
    for cause, result in zip(causes, coder.results(*causes.values()), strict=True):
        assert cause in result


@pytest.mark.slow
@pytest.mark.any_mode
def test_each_limit_is_an_error_that_the_model_can_read(coder):
    coder.configure(
        max_output_bytes=50_000, max_file_bytes=100_000, max_bytes=500_000, max_files=150, max_processes=12
    )
    causes = {
        "limit of 50,000 bytes of output": "yes",
        "A file may hold at most 100,000 bytes": "head -c 200000 /dev/zero > big",
        "limit of 100,000 bytes for a file: big2": "head -c 200000 /dev/zero > big2; rm big",
        # These would go on for minutes, so they are stopped while they run.
        "limit of 500,000 bytes": "for n in {1..6}; do head -c 90000 /dev/zero > part$n; done; sleep 200",
        "holds more than the limit of 500,000": (
            'for n in 3 4 5 6 7 8 9; do eval "exec $n> gone"; rm gone; head -c 90000 /dev/zero >&$n; done; '
            "sleep 200"
        ),
        "limit of 150 files": "touch file{1..160}",
        "nested more than 100 deep": "mkdir -p $(printf 'a/%.0s' {1..102})",
        "12 processes and threads": "for n in {1..30}; do sleep 200 & done; wait",
    }
    run = coder.run([*map(shell, causes.values()), shell("ls")])
    *results, left = tool_messages(run)
    for cause, result in zip(causes, results, strict=True):
        assert cause in result
    assert len(results[0]) < 21_000
    assert [block["status"] for block in blocks_of(run, "tool_use")][:-1] == ["failed"] * len(causes)
    assert left.split() == ["app.py", "big2", "docs", "old.log"]


@pytest.mark.slow
@pytest.mark.any_mode
def test_a_command_is_stopped_at_its_limit_of_memory(coder):
    coder.configure(max_memory_bytes=5_000_000)
    (result,) = coder.results(shell("text=$(head -c 10000000 /dev/zero | tr '\\0' x); sleep 200; true"))
    assert "limit of 5,000,000 bytes of memory" in result


def test_a_timeout_or_an_exit_ends_everything_inside(coder):
    marker = uuid.uuid4().hex
    daemon = f"setsid bash -c 'sleep 200; echo {marker}' > /dev/null 2>&1 &"
    assert coder.results(shell(f"{daemon} echo left")) == ["left\n"]
    assert not is_alive(marker)
    coder.configure(timeout=0.5)
    (result,) = coder.results(shell(f"{daemon} sleep 200"))
    assert "ran for the limit of 0.5 seconds" in result
    assert not is_alive(marker)


def test_output_streams_and_an_abort_ends_everything_inside(coder, reviewer, worker):
    marker = uuid.uuid4().hex
    coder.play(shell(f"echo x > app.py; setsid bash -c 'sleep 200; echo {marker}' & echo begun; sleep 200"))
    run = start_agent("coder", by=reviewer.caller, input="Go.")
    working = worker()
    until(lambda: [block for block in blocks_of(run, "tool_use") if block.get("output") == "begun\n"])
    assert "begun</pre>" in reviewer.pages.get(run.get_absolute_url()).text
    assert is_alive(marker)
    control.abort(run, by=reviewer.caller)
    working.result()
    until(lambda: not is_alive(marker))
    follow_up = coder.run(shell("true"), shell("cat app.py"), session_id=run.session_id)
    assert tool_messages(follow_up) == ["one\ntwo\nthree\n"]


def test_without_a_sandbox_the_run_fails_and_says_how_to_fix_it(coder, reviewer, model, outside, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATH", str(outside))
        run = coder.run(shell(f"touch {outside}/ran; true"))
        assert run.state == "failed" and "apt-get install bubblewrap" in run.error
        (outside / "bwrap").write_text("#!/bin/sh\necho 'bwrap: setting up uid map: refused'; exit 1\n")
        (outside / "bwrap").chmod(0o755)
        assert "setting up uid map: refused" in coder.run(shell("true")).error
    assert not model.requests
    control.retry(run, by=reviewer.caller)
    work()
    assert fresh(run).state == "completed" and not (outside / "ran").exists()


def test_a_folder_that_cannot_be_copied_fails_the_run(coder, project, settings):
    coder.configure(max_files=2)
    assert "limit of 2 files" in coder.run().error
    coder.configure(max_files=2, exclude=["docs/", "*.log"])
    assert coder.results(shell("ls -A")) == [".gitignore\napp.py\n"]
    coder.configure(read_only=[project / "missing"])
    assert "read_only folder" in coder.run().error
    coder.configure()
    settings.SAYSO_HOME = project
    assert "Sayso's own home" in coder.run().error
    project.rename(project.with_name("moved"))
    settings.SAYSO_HOME = project.parent
    assert "No such file or directory" in coder.run().error


def test_without_a_sandbox_the_demo_leaves_its_coding_task_out_and_says_so(tmp_path, monkeypatch, settings):
    monkeypatch.setenv("PATH", str(tmp_path))
    settings.SAYSO_AGENTS = []
    assert scenario.add_coder().startswith("The coding task is left out. The sandbox cannot start")
    assert settings.SAYSO_AGENTS == []


def test_rules_can_gate_the_tools(coder, admin, reviewer):
    admin.api.post("/rules", {"tool": "write_file", "effect": "ask"})
    when = [{"path": "command", "op": "command_prefix", "value": "rm"}]
    admin.api.post("/rules", {"tool": "shell", "effect": "deny", "when": when})
    run = coder.run([write("app.py", "first"), shell("rm app.py"), shell("cat app.py")])
    decide(reviewer, pending(run), "approve", arguments={"path": "app.py", "content": "edited"})
    _, denied, text = tool_messages(run)
    assert denied.startswith("A rule denied") and text == "edited"


@pytest.mark.parametrize(
    ("declare", "cause"),
    [
        (lambda: Agent(name="a", workspace="folder"), "must be a Workspace"),
        (lambda: Agent(name="a", tools=[shell], workspace=Workspace(".")), "two tools are named 'shell'"),
        (lambda: Team(name="a", sub_agents=["b"], workspace=Workspace(".")), "Give the workspace to"),
        (lambda: Workspace(""), "must be the path of a folder"),
        (lambda: Workspace(".", read_only="/opt"), "read_only must be a list"),
        (lambda: Workspace(".", allow_secrets=".env"), "allow_secrets must be a list"),
        (lambda: Workspace(".", read_only=["/"]), "cannot name it"),
        (lambda: Workspace(".", env={"A": 1}), "env must map"),
        (lambda: Workspace(".", timeout=0), "timeout must be a number above 0"),
    ],
)
def test_a_wrong_declaration_names_its_cause(declare, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        declare()
