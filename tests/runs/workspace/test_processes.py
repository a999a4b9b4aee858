"""A workspace through real processes: `kill -9` in mid-command, and a restore into another home."""

import uuid

import pytest
from django.core.management import call_command

from runs.actions import control
from runs.starting import start_agent
from tests.support.agents import blocks_of, decide, pending, tool_messages
from tests.support.deployment import Deployment
from tests.support.processes import until
from tests.support.runs import fresh, work
from tests.support.workspaces import apply, is_alive, shell

AGENTS = """
from runs.agent import Agent, Workspace

coder = Agent(name="coder", workspace=Workspace({project!r}, read_only=[{outside!r}]))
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
