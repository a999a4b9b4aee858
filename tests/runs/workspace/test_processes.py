"""A workspace through real processes: `kill -9` in mid-command and in mid-write, and restores."""

import uuid

import pytest
from django.core.management import call_command

from reviews.actions.answers import answer
from runs.actions import control
from runs.protocol.answers import Answer
from runs.starting import start_agent
from tests.support.agents import blocks_of, decide, pending, tool_messages
from tests.support.deployment import Deployment
from tests.support.processes import until
from tests.support.runs import fresh, work
from tests.support.workspaces import apply, is_alive, shell, tree_of

AGENTS = """
from runs.agent import Agent, Workspace

coder = Agent(name="coder", workspace=Workspace({project!r}, read_only=[{outside!r}]))
"""

DIES_IN_MID_FILE = """
import os, pathlib, signal
from runs.workspace.folders import Folder

put, fuse = Folder.put, pathlib.Path({outside!r}, "fuse")


def until_killed(chunks):
    yield next(chunks)
    fuse.unlink()
    os.kill(os.getpid(), signal.SIGKILL)


def put_and_die(folder, path, entry, chunks=()):
    is_due = folder.is_durable and path == "docs/guide.md" and fuse.exists()
    put(folder, path, entry, until_killed(chunks) if is_due else chunks)


Folder.put = put_and_die
"""


def test_a_command_runs_again_from_its_snapshot_after_kill_9(coder, site, reviewer, project, outside):
    marker = uuid.uuid4().hex
    wait = f"echo begun; until [ -e {outside}/go ]; do sleep 0.05; done; : {marker}"
    coder.play(shell("echo first >> app.py"), shell(f"echo second >> app.py; {wait}"), apply())
    site.env["SAYSO_LEASE_SECONDS"] = "2"
    site.agents(AGENTS.format(project=str(project), outside=str(outside))).start()
    run = start_agent("coder", by=reviewer.caller, input="Go.")
    until(lambda: [block for block in blocks_of(run, "tool_use") if block.get("output") == "begun\n"])
    site.stop()
    until(lambda: not is_alive(marker))
    (outside / "go").touch()
    site.start()
    until(lambda: fresh(run).state == "suspended")
    request = run.requests.get()
    site.api(reviewer).post(f"/requests/{request.hitl_id}/answer", json={"decision": "approve"})
    until(lambda: fresh(run).state == "completed")
    assert (project / "app.py").read_text() == "one\ntwo\nthree\nfirst\nsecond\n"
    assert tool_messages(run)[1] == "begun\n"


@pytest.mark.slow
@pytest.mark.parametrize("is_edited_meanwhile", [False, True])
def test_writing_is_finished_or_undone_after_kill_9(
    coder, site, reviewer, project, outside, is_edited_meanwhile
):
    coder.play(shell("echo new > app.py; seq 100000 > docs/guide.md; echo new > zoo; rm old.log"), apply())
    site.env["SAYSO_LEASE_SECONDS"] = "2"
    site.agents((AGENTS + DIES_IN_MID_FILE).format(project=str(project), outside=str(outside))).start()
    (outside / "fuse").touch()
    before, run = tree_of(project), start_agent("coder", by=reviewer.caller, input="Go.")
    until(lambda: fresh(run).state == "suspended")
    answer(pending(run), Answer(decision="approve"), by=reviewer.caller)
    until(lambda: not (outside / "fuse").exists())
    site.stop()
    assert (project / "app.py").read_text() == "new\n" and len(list((project / "docs").iterdir())) == 2
    assert (project / "docs/guide.md").read_text() == "# Guide\n"

    if is_edited_meanwhile:
        (project / "zoo").write_text("theirs")
        expected = before | {"zoo": (0o644, b"theirs")}
    else:
        expected = before | dict.fromkeys(("app.py", "zoo"), (0o644, b"new\n"))
        expected["docs/guide.md"] = (0o644, "".join(f"{n}\n" for n in range(1, 100_001)).encode())
        del expected["old.log"]
    site.start()
    until(lambda: fresh(run).state == "completed")
    assert tree_of(project) == expected and run.requests.count() == 1
    assert tool_messages(run)[-1].startswith("Nothing was written" if is_edited_meanwhile else "Wrote")


@pytest.mark.slow
@pytest.mark.any_mode
@pytest.mark.only_mode("embedded")  # `sayso backup` is for SQLite.
def test_a_backup_holds_the_snapshots(coder, site, settings, project, outside, model, tmp_path):
    run = coder.run(shell(r"printf '\0\377' > app.py"), apply())
    assert site.run("backup", tmp_path / "backup.zip").returncode == 0
    agents = AGENTS.format(project=str(project), outside=str(outside))
    restored = Deployment(tmp_path / "restored", agents=agents, model_url=model.url)
    restored.backup = tmp_path / "backup.zip"
    with restored:
        api, path = restored.api(), f"/requests/{pending(run).hitl_id}"
        api.post(f"{path}/answer", json={"decision": "approve", "revision": api.get(path).json()["revision"]})
        api.post(f"/invocations/{run.id}/resume").raise_for_status()
        until(lambda: api.get(f"/invocations/{run.id}").json()["state"] == "completed")
    assert (project / "app.py").read_bytes() == b"\0\377"


def test_after_a_restore_a_person_sees_the_diff_again_and_it_is_written_once(coder, admin, project):
    run = coder.run(shell("echo more >> app.py; echo new > new.txt"), apply())
    (project / "new.txt").write_text("new\n")  # As if the old server had written it after the backup.
    call_command("restore", "--pause-only")
    control.resume(run, by=admin.caller)
    work()
    page = admin.pages.get(pending(run).get_absolute_url()).text
    assert "restored from a backup" in page and "+more" in page
    decide(admin, pending(run), "approve", revision=pending(run).revision)
    assert (project / "app.py").read_text() == "one\ntwo\nthree\nmore\n"
