"""The first release's own code makes a home and is killed. Today's code opens that home and goes on."""

import io
import json
import signal
import subprocess
import sys
import tarfile

import pytest
from django.conf import settings

from tests.stored_homes.sample import AGENTS, fill, script
from tests.support.deployment import Deployment
from tests.support.processes import ROOT, missing, until
from tests.support.site import SAYSO

pytestmark = pytest.mark.slow

RELEASE = "81dabd4"
LISTS = ("/invocations", "/requests", "/rules", "/annotations", "/snapshots")
SNAPSHOT_FILES = [f"/snapshots/sample/{name}" for name in ("train.jsonl", "test.jsonl", "README.md")]


@pytest.fixture
def released(tmp_path):
    """The command line of the release."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        missing(f"this checkout lacks the commit {RELEASE}; fetch the whole history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(tmp_path / "release", filter="data")
    return [sys.executable, str(tmp_path / "release" / "manage.py")]


def token_for(deployment, *holder):
    return {"Authorization": f"Bearer {deployment.run('token', *holder).strip()}"}


def post(api, path, headers=None, **body):
    return api.post(path, json=body, headers=headers).raise_for_status().json()


def listed(api, path, headers=None):
    return api.get(path, headers=headers).raise_for_status().json()["items"]


def payment(key):
    return {"hitl_type": "permission", "hitl_id": key, "tool_name": "pay", "arguments": {"amount": 5}}


def holds(now, before):
    """Whether all of `before` is still there. An object may have gained fields."""
    if isinstance(before, dict):
        return isinstance(now, dict) and all(key in now and holds(now[key], before[key]) for key in before)
    if isinstance(before, list):
        return isinstance(now, list) and len(now) == len(before) and all(map(holds, now, before))
    return now == before


def use_the_release(deployment, owner, bot):
    """Returns the run of the agent token `bot` that waits."""
    for key, decision in {"paid": "approve", "refused": "deny"}.items():
        post(owner, "/requests", bot, **payment(key))
        post(owner, f"/requests/{key}/answer", decision=decision)
    post(owner, "/requests/paid/start", bot)
    post(owner, "/requests/paid/result", bot, output="Paid.")
    assert "Deleted 2 runs" in deployment.run("prune", "--older-than", "0")

    fill(owner)
    post(owner, "/snapshots", name="sample", format="dpo")
    post(
        owner, "/requests", bot | {"Idempotency-Key": "once"}, hitl_type="ask_user", data={"message": "Who?"}
    )
    crew = post(owner, "/invocations", bot, agent="crew", input="The bot's goal")
    until(lambda: len(listed(owner, "/requests?status=pending")) == 6)
    post(owner, f"/invocations/{crew['id']}/steer", bot, text="Be brief.")
    until(lambda: {run["state"] for run in listed(owner, "/invocations")} == {"completed", "suspended"})
    assert "token_name" not in crew  # So it was the release that ran.
    return crew


def assert_the_bot_owns_its_work(api, bot):
    assert sorted(run["agent"] for run in listed(api, "/invocations", bot)) == ["bot", "crew", "support"]
    assert api.get("/requests/outside", headers=bot).status_code == 404
    assert post(api, "/requests", bot, **payment("paid"))["call"]["outcome"] == "unknown"
    assert post(api, "/requests", bot, **payment("refused"))["answer"]["decision"] == "deny"


def test_a_home_of_the_first_release_opens_whole_and_its_runs_resume(released, model, tmp_path):
    model.script = script
    deployment = Deployment(tmp_path, agents=AGENTS, model_url=model.url, workers=int(settings.SAYSO_SCALED))
    deployment.program = released
    with deployment:
        owner, bot = deployment.api(), token_for(deployment, "--agent", "bot")
        crew = use_the_release(deployment, owner, bot)
        before = {path: listed(owner, path) for path in LISTS}
        files = [owner.get(path).raise_for_status().content for path in SNAPSHOT_FILES]
        if not settings.SAYSO_SCALED:
            deployment.run("backup", tmp_path / "backup.zip")

        for process in deployment.started:
            process.stop(signal.SIGKILL)
        deployment.program = SAYSO
        deployment.start_web()
        for number in range(len(deployment.workers)):
            deployment.start_worker(number)

        owner = deployment.api()
        for path, items in before.items():
            assert items and holds(listed(owner, path), items), path
        assert [owner.get(path).content for path in SNAPSHOT_FILES] == files
        (pair,) = map(json.loads, deployment.run("export", "dpo").splitlines())
        assert "130" in json.dumps(pair["chosen"]) and "480" in json.dumps(pair["rejected"])
        pages = deployment.signed_in()
        for item in before["/invocations"] + before["/requests"]:
            assert pages.get("/" + item["url"].split("/", 3)[3]).status_code == 200
        assert "Automated guidance from the token “bot”" in pages.get(f"/runs/{crew['id']}/").text
        assert_the_bot_owns_its_work(owner, bot)
        question = {"hitl_type": "ask_user", "data": {"message": "Who?"}}
        retried = owner.post("/requests", json=question, headers=bot | {"Idempotency-Key": "once"})
        assert retried.headers["Idempotent-Replayed"] == "true"

        deployment.run("adduser", "second", "--role", "reviewer")
        second = token_for(deployment, "--user", "second")
        for request in listed(owner, "/requests?status=pending"):
            is_question = request["hitl_type"] == "ask_user"
            answer = {"decision": "respond", "value": "green"} if is_question else {"decision": "approve"}
            # The large refund needs two approvals, and had its first before the upgrade.
            assert (
                post(owner, f"/requests/{request['hitl_id']}/answer", second, **answer)["status"]
                == "answered"
            )
        assert post(owner, "/requests/outside/start")["answer"]["arguments"] == {"z": 1, "a": 2**70}
        until(lambda: {run["state"] for run in listed(owner, "/invocations?driver=hosted")} == {"completed"})
        outputs = {run["input"]: run["output"] for run in listed(owner, "/invocations")}
        assert [outputs[each] for each in ("900", "wizard", "goal")] == [
            "refunded 900",
            "size 3 in green",
            "refunded 7",
        ]
        assert outputs[crew["input"]] == 'Automated guidance, not from a person (token "bot"): Be brief.'
        post(owner, "/invocations", bot, agent="bot", external=True, session_id=crew["session_id"])

    if not settings.SAYSO_SCALED:
        restored = Deployment(tmp_path / "restored", agents=AGENTS, model_url=model.url)
        restored.backup = tmp_path / "backup.zip"
        with restored:
            assert_the_bot_owns_its_work(restored.api(), bot)
            waiting = listed(restored.api(), "/requests?status=pending")
            assert len(waiting) == 6 and all(request["warning"] for request in waiting)
