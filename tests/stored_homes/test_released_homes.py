"""Every release opens the homes of all earlier ones, whole, and resumes their runs."""

import json
import zipfile
from pathlib import Path

import pytest
from django.conf import settings

from tests.stored_homes.sample import AGENTS, SECRET_KEY, script
from tests.support.deployment import Deployment
from tests.support.processes import until

pytestmark = pytest.mark.slow

FORMATS = ["1"]


@pytest.mark.parametrize("number", FORMATS)
def test_a_released_home_opens_and_its_runs_resume(number, model, tmp_path):
    stored, model.script = Path(__file__).parent / f"format-{number}.zip", script
    shape = {"workers": 1} if settings.SAYSO_SCALED else {}
    deployment = Deployment(
        tmp_path, agents=AGENTS, model_url=model.url, SAYSO_SECRET_KEY=SECRET_KEY, **shape
    )
    if shape:
        deployment.backup = stored
    else:
        zipfile.ZipFile(stored).extractall(deployment.home)

    with deployment:
        owner, pages = deployment.api(), deployment.signed_in()
        runs = {
            run["input"].partition("\n")[0]: run
            for run in owner.get("/invocations").json()["items"]
            if run["input"]
        }
        for run in owner.get("/invocations?state=paused").json()["items"]:
            owner.post(f"/invocations/{run['id']}/resume")
        assert [rule["name"] for rule in owner.get("/rules").json()["items"]] == ["Sample: large refunds"]
        (pair,) = map(json.loads, deployment.run("export", "dpo").splitlines())
        assert "130" in json.dumps(pair["chosen"]) and "480" in json.dumps(pair["rejected"])
        labels = owner.get(f"/annotations?invocation_id={runs['480']['id']}").json()["items"]
        assert {(each["label"] or None, each["rating"]) for each in labels} == {("good", None), (None, 0.75)}
        assert "130" in pages.get(f"/runs/{runs['480']['id']}/").text

        deployment.run("adduser", "second", "--role", "reviewer")
        second = {"Authorization": f"Bearer {deployment.run('token', '--user', 'second').strip()}"}
        for request in owner.get("/requests?status=pending").json()["items"]:
            is_question = request["hitl_type"] == "ask_user"
            answer = {"decision": "respond", "value": "green"} if is_question else {"decision": "approve"}
            answer["revision"] = request["revision"]
            answered = owner.post(
                f"/requests/{request['hitl_id']}/answer", json=answer, headers=second
            ).json()
            assert answered["status"] == "answered"
        spent = owner.post("/requests/outside/start").json()
        assert list(spent["answer"]["arguments"].items()) == [("z", 1), ("a", 2**70)]

        def output_of(text):
            return until(lambda: owner.get(f"/invocations/{runs[text]['id']}").json()["output"])

        assert [output_of(each) for each in ("900", "wizard", "goal")] == [
            "refunded 900",
            "size 3 in green",
            "refunded 7",
        ]
