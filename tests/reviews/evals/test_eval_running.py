"""Trials, limits, stopping and resuming, the command and the API."""

import json
import threading
import time
from collections import Counter
from io import StringIO

import pytest
from django.core.management import CommandError, call_command

from reviews.actions.restores import hold_unfinished
from reviews.evals import runner, selection
from reviews.evals.actions import continue_or_start
from reviews.models.evals import Eval, EvalCase
from runs.models import AuditEntry
from runs.protocol.errors import Invalid
from runs.protocol.intervals import interval
from tests.support.evals import (
    counts,
    decided_refund,
    finish_evals,
    order_in,
    refund,
    refunding,
    run_eval,
    start_eval,
    three_decisions,
)
from tests.support.model import ScriptedModel, Turn
from tests.support.processes import until
from tests.support.wire import Status, in_order


def command(*arguments):
    """Its exit status, its counts, and what it told the person."""
    out, err, status = StringIO(), StringIO(), 0
    try:
        call_command("eval", "--model", "candidate", "--json", *arguments, stdout=out, stderr=err)
    except SystemExit as exit:
        status = exit.code
    return status, json.loads(out.getvalue()), err.getvalue()


def printed(**found):
    zeros = dict.fromkeys(("repeated", "fixed", "kept", "changed", "failed"), 0)
    return zeros | found | {"cases": sum(found.values())}


def test_only_its_command_continues_a_commands_eval(admin, agent, reviewer, model):
    three_decisions(agent, reviewer)
    assert "No run is of an agent named 'suport'" in command("--agent", "suport")[2]
    command()
    (ended,) = admin.api.get("/evals").json()["items"]
    refused = admin.api.post(f"/evals/{ended['id']}/resume")
    assert refused.status_code == 409 and "same command" in refused.text


def test_the_commands_exit_status(admin, agent, reviewer, model, tmp_path):
    status, found, said = command()
    assert (status, found) == (1, printed()) and "There are no cases" in said
    three_decisions(agent, reviewer)
    assert command("--dry-run", "--trials", "3")[1]["model_calls"] == 9 and not model.requests
    model.script = refunding(480)
    status, found, said = command()
    assert (status, found) == (1, printed(repeated=2, kept=1)) and "3 cases, 2 of them judged bad" in said
    assert (command("--max-repeated", "1")[0], command("--max-repeated", "2")[0]) == (1, 0)
    assert command("--from-model", "another")[:2] == (1, printed())

    model.script = refunding(130)
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "new.txt").write_bytes("Be fair.\r\nRefund é.\r\n".encode(encoding))
        assert command("--instructions", tmp_path / "new.txt")[:2] == (0, printed(fixed=1, changed=2))
        assert model.requests[-1]["messages"][0]["content"] == "Be fair.\nRefund é."
    (tmp_path / "new.txt").write_text("\n")
    for name, cause in (("new.txt", "is empty"), ("missing", "Cannot read")):
        with pytest.raises(CommandError, match=cause):
            command("--instructions", tmp_path / name)
    with pytest.raises(Invalid, match="trials"):
        command("--trials", "0")

    model.play(Status(404, "no such model"))
    status, found, said = command("--max-repeated", "9")
    assert (status, found) == (1, printed(failed=3)) and "no such model" in said


def test_pasted_spaces_are_dropped_and_an_unset_variable_is_refused(admin, agent, reviewer, model):
    run, *_ = three_decisions(agent, reviewer)
    model.script = refunding(480)
    pasted = ["--model", " m ", "--base-url", f" {model.url} ", "--agent", f" {run.agent}"]
    assert command(*pasted)[1] == printed(repeated=2, kept=1)
    run_eval(admin, model="m\n", base_url=f"{model.url} ")
    assert [request["model"] for request in model.requests] == ["m"] * 6
    for option in ("--base-url", "--snapshot", "--split", "--api-key-env"):
        with pytest.raises(Invalid, match=f"{option}: is empty"):
            command(option, "")


def test_the_command_continues_only_on_the_same_server(admin, agent, reviewer, model, monkeypatch):
    three_decisions(agent, reviewer)
    new = selection.NewEval(model="candidate")
    first = continue_or_start(new, by=admin.caller)
    assert continue_or_start(new, by=admin.caller) == first
    monkeypatch.setenv("OPENAI_BASE_URL", f"{model.url}/other")
    assert continue_or_start(new, by=admin.caller) != first


def test_a_case_counts_once_under_its_worst_trial(admin, agent, reviewer, model):
    three_decisions(agent, reviewer)
    amounts = {"A-1": [1, 1, 480, 1], "A-2": [130] * 4, "A-3": [480, 2, 480, 480]}
    model.script = lambda request: Turn("", [refund(amounts[order_in(request)].pop(), order_in(request))])
    evaluation = run_eval(admin, trials=4)
    assert counts(evaluation) == {"repeated": 1, "fixed": 1, "changed": 1}
    rates = {each["outcome"]: (each["rate"], each["low"], each["high"]) for each in evaluation["rates"]}
    assert rates["repeated"] == pytest.approx((1 / 12, *interval(0.25, 3)))
    assert rates["fixed"] == pytest.approx((1 / 3, *interval(1, 3)))
    usage, estimate = evaluation["usage"], evaluation["selection"]
    assert usage["model_calls"] == estimate["model_calls"] == 12
    assert 0.5 < estimate["input_tokens"] / usage["input_tokens"] < 3


def test_concurrency_is_bounded(admin, agent, reviewer, model):
    decided_refund(agent, reviewer, "approve")
    together, slots = threading.Barrier(3, timeout=30), threading.Semaphore(3)

    def script(request):
        if not slots.acquire(blocking=False):
            return Status(400, "more than three at once")
        together.wait()
        time.sleep(0.05)
        slots.release()
        return Turn("", [refund(480)])

    model.script = script
    assert counts(run_eval(admin, trials=9, concurrency=3)) == {"kept": 1}


def test_no_call_starts_while_one_waits_out_a_rate_limit(admin, agent, reviewer, model, monkeypatch):
    three_decisions(agent, reviewer)
    limited, ask_once = threading.Event(), runner.ask_once

    def noting_the_limit(*arguments, on_retry, **options):
        return ask_once(*arguments, on_retry=lambda: (on_retry(), limited.set()), **options)

    def script(request):
        if order_in(request) == "A-1" and not limited.is_set():
            return Status(429, "slow down", headers={"Retry-After": "0.4"})
        assert limited.wait(30)
        return refunding(480)(request)

    monkeypatch.setattr(runner, "ask_once", noting_the_limit)
    model.script = script
    assert counts(run_eval(admin, concurrency=2)) == {"repeated": 2, "kept": 1}
    assert list(map(order_in, model.requests))[2:] == ["A-1", "A-3"]


def test_an_eval_gives_up_on_a_broken_server_and_resumes(admin, agent, reviewer, model, monkeypatch):
    three_decisions(agent, reviewer)
    monkeypatch.setattr(runner, "FAILURES_IN_A_ROW", 1)
    model.script = in_order(Turn("", [refund(1)]), Status(401, "bad key"))
    assert command("--concurrency", "1")[:2] == (1, printed(changed=1, failed=2))
    assert len(model.requests) == 2

    decided_refund(agent, reviewer, "deny", "A-4")
    model.script = refunding(480)
    status, found, said = command("--max-repeated", "2")
    assert (status, found) == (0, printed(changed=1, repeated=2, kept=1)) and "Continuing" in said
    assert len(model.requests) == 5 and Eval.objects.count() == 1

    model.script = in_order(Status(400, "odd"), Turn("Hello."))
    monkeypatch.setattr(runner, "FAILURES_IN_A_ROW", 20)
    path = f"/evals/{run_eval(admin)['id']}"
    assert admin.api.post(f"{path}/resume").json()["pending"] == 1
    assert admin.api.post(f"{path}/resume").status_code == 409
    finish_evals()
    assert counts(admin.api.get(path).json()) == {"changed": 4} and len(model.requests) == 10


def test_stopping_deleting_and_restoring(admin, agent, reviewer, model):
    three_decisions(agent, reviewer)
    path = f"/evals/{start_eval(admin)['id']}"
    assert admin.api.post(f"{path}/stop").json()["state"] == "stopped"
    start_eval(admin)
    hold_unfinished(may_have_run=False)
    runner.sweep_evals()
    assert set(Eval.objects.values_list("state", "attempt")) == {("stopped", 0)} and not model.requests

    assert admin.api.delete(path).status_code == 204
    assert admin.api.get(path).status_code == admin.pages.get(f"{path}/").status_code == 404
    for _ in range(2):
        runner.sweep_evals()
    assert (Eval.objects.count(), EvalCase.objects.count()) == (1, 3)


def test_bad_settings_and_other_people_are_refused(admin, agent, reviewer, outsider, model, monkeypatch):
    three_decisions(agent, reviewer)
    evaluation = run_eval(admin)
    path, case = f"/evals/{evaluation['id']}", EvalCase.objects.first()
    for member, status in ((agent, 403), (reviewer, 403), (outsider, 404)):
        replies = [member.api.get(path), member.api.get(f"{path}/cases"), member.api.delete(path)]
        replies += [member.api.post(f"{path}/{verb}") for verb in ("stop", "resume", "comparisons")]
        if member.user:
            replies += [member.pages.get(f"{path}/"), member.pages.get(case.get_absolute_url())]
        assert {reply.status_code for reply in replies} == {status}
    assert reviewer.api.post("/evals", {"model": "m"}).status_code == 403

    admin.api.post("/snapshots", {"name": "v1", "format": "kto"})
    monkeypatch.setattr(selection, "MAX_CASES", 2)
    for settings, cause in [
        ({"base_url": "localhost/v1"}, "base_url"),
        ({"trials": 21}, "trials"),
        ({"filters": {"agnet": "x"}}, "agnet"),
        ({"snapshot": "v2"}, "no such snapshot"),
        ({"snapshot": "v1", "filters": {"agent": "x"}}, "leave out 'agent'"),
        ({"split": "test"}, "goes with a snapshot"),
        ({}, "More than 2 cases"),
    ]:
        refused = admin.api.post("/evals", {"model": "m"} | settings)
        assert refused.status_code == 422 and cause in refused.json()["error"]["message"]
    assert Eval.objects.count() == 1
    cases = admin.api.get(f"{path}/cases", {"outcome": "changed"}).json()["items"]
    assert (cases[0]["judged"]["reasons"], cases[0]["trials"][0]["reply"]["content"]) == (
        ["Only the lamp broke."],
        "Done.",
    )


class Gate:
    """A script that answers `count` requests, and holds the others until it is opened."""

    def __init__(self, count):
        self.passes, self.opened, self.keys = threading.Semaphore(count), threading.Event(), set()

    def __call__(self, request):
        if not self.passes.acquire(blocking=False):
            self.opened.wait(120)
        return self

    def send(self, handler, request):
        self.keys.add(handler.headers["Authorization"])
        refunding(480)(request).send(handler, request)


def test_a_killed_worker_or_command_pays_for_no_stored_reply_twice(site, admin, agent, reviewer, model):
    three_decisions(agent, reviewer)
    other = ScriptedModel()
    site.env |= {"SAYSO_LEASE_SECONDS": "3", "SAYSO_THREADS": "1", "OTHER_KEY": "key-of-the-command"}
    asked_once = Counter({"A-1": 1, "A-2": 1, "A-3": 1})
    try:
        other.script = gate = Gate(2)
        arguments = ["eval", "--model", "m", "--json", "--concurrency", "1", "--base-url", other.url]
        arguments += ["--api-key-env", "OTHER_KEY"]
        process = site.spawn(*arguments)
        process.wait_until(lambda: len(other.requests) == 3)
        site.stop()
        gate.opened.set()
        again = site.run(*arguments)
        assert (again.returncode, json.loads(again.stdout)) == (1, printed(repeated=2, kept=1)), again.stderr
        assert Counter(map(order_in, other.requests)) == asked_once + Counter(["A-3"])
        assert gate.keys == {"Bearer key-of-the-command"}

        other.requests.clear()
        other.script = gate = Gate(2)
        site.agents("from runs.agent import Agent\nagent = Agent('greeter')\n")
        api = site.start().api(admin)
        settings = {"model": "m", "concurrency": 1, "base_url": other.url, "api_key": "key-of-the-page"}
        path = f"/evals/{api.post('/evals', json=settings).json()['id']}"
        until(lambda: len(other.requests) == 3)
        # The eval waits for its model, and the worker's only thread is still free for runs.
        run = api.post("/invocations", json={"agent": "greeter", "input": "Hello."}).json()["id"]
        until(lambda: api.get(f"/invocations/{run}").json()["state"] == "completed")
        stored = str([*Eval.objects.values_list(), *AuditEntry.objects.values_list()])
        assert "key-of" not in stored + api.get(path).text
        site.stop()
        gate.opened.set()
        site.start()
        until(lambda: api.get(path).json()["state"] == "done")
        assert counts(api.get(path).json()) == {"repeated": 2, "kept": 1}
        assert Counter(map(order_in, other.requests)) == asked_once + Counter(["A-3"])
        assert gate.keys == {"Bearer key-of-the-page"} and not Eval.objects.exclude(sealed_key="").exists()
    finally:
        other.close()
