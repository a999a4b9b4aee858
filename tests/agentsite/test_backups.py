import json
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command

from runs.models import HitlRequest, Invocation
from runs.search.filters import holding_words
from tests.support.runs import external_run
from tests.support.site import Site

ODD = {"z": 1, "a": "\x00\ud800", "big": 2**80}


@pytest.fixture
def embedded(transactional_db, tmp_path):
    """A server in a SQLite home of its own, whatever the suite's mode."""
    home = Site(tmp_path)
    (tmp_path / "sayso.sqlite3").unlink(missing_ok=True)
    home.env = {
        "SAYSO_HOME": str(tmp_path),
        "DATABASE_URL": "",
        "REDIS_URL": "",
        "SAYSO_PASSWORD": "long enough",
    }
    yield home
    home.stop()


def test_a_live_embedded_home_moves_whole_into_this_database(embedded, site, tmp_path):
    """In scaled mode, this is the move from SQLite to PostgreSQL."""
    embedded.run("adduser", "owner", "--role", "admin", check=True)
    member = SimpleNamespace(token=embedded.run("token", "--user", "owner", check=True).stdout.strip())
    embedded.spawn("serve", "--port", embedded.port).wait_until(embedded.is_serving)
    old = embedded.api(member)
    asking = {"hitl_type": "permission", "tool_name": "refund", "arguments": ODD}
    for hitl_id in ("approved", "waiting"):
        old.post("/requests", content=json.dumps(asking | {"hitl_id": hitl_id})).raise_for_status()
    old.post("/requests/approved/answer", json={"decision": "approve"}).raise_for_status()
    before = old.get("/requests").json()["items"]
    reply = {"role": "assistant", "content": "A long reply, which is stored only once. " * 5 + "Zeppelin"}
    (tmp_path / "chat.json").write_text(
        json.dumps({"messages": [reply, {"role": "user", "content": "Thanks"}]})
    )
    embedded.run("import", tmp_path / "chat.json", check=True)
    embedded.run("backup", tmp_path / "copy.zip", check=True)
    assert (tmp_path / "copy.zip").stat().st_mode & 0o077 == 0

    restored = site.run("restore", tmp_path / "copy.zip", "--nothing-ran-since")
    assert "now paused: 2" in restored.stdout, restored.stderr
    assert (site.folder / "secret_key").read_text() == (tmp_path / "secret_key").read_text()
    assert "overwrites nothing" in site.run("restore", tmp_path / "copy.zip").stderr

    new = site.start().api(member)
    after = new.get("/requests").json()["items"]
    assert [each | {"url": ""} for each in after] == [each | {"url": ""} for each in before]
    assert list(HitlRequest.objects.get(hitl_id="waiting").arguments.items()) == list(ODD.items())
    assert [run.driver for run in Invocation.objects.filter(holding_words("zeppelin"))] == ["imported"]
    assert new.post("/requests/approved/start").status_code == 409
    run_id = HitlRequest.objects.get(hitl_id="approved").invocation_id
    new.post(f"/invocations/{run_id}/resume").raise_for_status()
    assert new.post("/requests/approved/start").status_code == 200


def test_what_is_no_backup_is_named_and_changes_nothing(db, tmp_path):
    (tmp_path / "notes.txt").write_text("hello")
    with pytest.raises(CommandError, match="not a whole file from `sayso backup`"):
        call_command("restore", tmp_path / "notes.txt")
    with pytest.raises(CommandError, match="No such file"):
        call_command("restore", tmp_path / "absent.zip")


def test_pausing_covers_a_run_that_a_worker_held(agent):
    held = external_run(agent)
    Invocation.objects.filter(id=held.id).update(driver="hosted")
    call_command("restore", "--pause-only")
    assert Invocation.objects.get().state == "paused"
