"""From scripted decisions and labels to a few steps of each TRL trainer. It proves the files, not the model.

Run it with `pytest proofs/fine_tuning/prove.py -s`. SAYSO_TEST_TRL_PYTHON names a Python that has TRL
and `sayso-client[datasets]`; without it, one is installed in pytest's cache.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from runs.agent import Agent, tool
from runs.models import Invocation
from tests.support.agents import host, run_agent
from tests.support.environments import CLIENT
from tests.support.forms import fields_of, labelled
from tests.support.labels import TOOLS, calls, label, result, says, user
from tests.support.model import Turn
from tests.support.runs import work

FORMATS = ("sft", "dpo", "kto", "reward")


@pytest.fixture
def python_with_trl(request):
    if given := os.environ.get("SAYSO_TEST_TRL_PYTHON"):
        return given
    folder = request.config.cache.mkdir("fine-tuning")
    python = folder / "bin" / "python"
    if not (folder / "ready").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        packages = ["torch==2.13.0", "trl>=1.16,<2", f"{CLIENT}[datasets]"]
        subprocess.run([python, "-m", "pip", "install", "-q", *packages], check=True)
        (folder / "ready").touch()
    return python


@tool(requires_permission=True)
def refund(order_id: str, amount: float) -> str:
    """Refund part of an order."""
    return f"Refunded {amount}."


def decide_in_the_inbox(admin, model):
    for number, button in enumerate(["edit", "edit", "edit", "approve", "deny"]):
        asked = [("refund", {"order_id": f"A-{number}", "amount": 480})]
        model.play(Turn("I will refund all of it." if button == "edit" else "", asked), Turn("Done."))
        request = run_agent(admin, "support", f"The lamp in order A-{number} is broken.").requests.get()
        page = admin.pages.get(request.get_absolute_url()).text
        form = fields_of(page) | labelled(page, amount="129.5") | {"do": button}
        admin.pages.post(f"{request.get_absolute_url()}answer/", form)
        request.refresh_from_db()
        assert request.outcome == {"edit": "edited", "approve": "approved", "deny": "denied"}[button]
        work()


def label_imported_runs(site, annotator):
    days = [f"2024-05-2{number}" for number in range(3)]
    talks = [
        [user(f"Where is order {day}?"), calls("look_up", order_id=day), result("Lost."), says("It came.")]
        for day in days
    ]
    path = site.folder / "samples.jsonl"
    path.write_text("".join(json.dumps({"messages": talk, "tools": TOOLS}) + "\n" for talk in talks))
    assert site.run("import", path).returncode == 0
    for run in Invocation.objects.filter(driver="imported"):
        label(annotator, run, 1, label="good")
        label(annotator, run, 3, first_mistake=True, correction=says("It is lost. Shall I refund it?"))
        label(annotator, run, 3, note="It never came.")


@pytest.mark.timeout(3600)
def test_the_exports_train_as_they_are(site, monkeypatch, model, admin, annotator, python_with_trl):
    host(monkeypatch, Agent(name="support", instructions="Help the shop's customers.", tools=[refund]))
    decide_in_the_inbox(admin, model)
    label_imported_runs(site, annotator)
    for format in FORMATS:
        print(site.run("export", format, "-o", site.folder / f"{format}.jsonl", check=True).stderr)
    train = [python_with_trl, Path(__file__).with_name("train.py")]
    subprocess.run(train, cwd=site.folder, env=os.environ | {"PYTHONPATH": str(CLIENT / "src")}, check=True)
    trained = json.loads((site.folder / "trained.json").read_text())
    print(trained)
    assert {format: trained[format]["rows"] for format in FORMATS} == {
        "sft": 10,
        "dpo": 6,
        "kto": 17,
        "reward": 6,
    }
