import io
import json
from pathlib import Path

import pytest

from reviews.datasets.formats import FORMATS
from runs.agent import Agent, tool
from runs.importers.files import import_file
from runs.models import HitlRequest, Invocation, Session
from tests.support.agents import decide, host, run_agent
from tests.support.labels import exported, label, refund_run, request_for, rows, rule_on, says
from tests.support.model import Turn


def bring_in(member, content):
    return list(import_file(io.BytesIO(content), "runs.jsonl", by=member.caller))


def forget_all():
    Invocation.objects.all().delete()
    Session.objects.all().delete()


def test_export_import_export_is_the_same(site, monkeypatch, model, admin, annotator, agent):
    @tool(requires_permission=True)
    def refund(order_id: str, amount: float) -> str:
        """Refund part of an order."""
        return "Refunded \x00 2**70."

    host(monkeypatch, Agent(name="support", instructions="Help.", tools=[refund]))
    model.play(Turn("Now.", [("refund", {"order_id": "A-1", "amount": 480})], "Hm."), Turn("Done."))
    run = run_agent(admin, "support", "Refund \ud83d it.", metadata={"z": 2**70, "a": "\ud83d"})
    decide(admin, run.requests.get(), "approve", arguments={"order_id": "A-1", "amount": 1.5}, reason="Less.")
    follow_up = run_agent(admin, "support", "Thanks.", session_id=run.session_id)
    label(annotator, follow_up, 1, label="neutral")
    label(annotator, follow_up, 1, correction=says("You are welcome."), first_mistake=True)
    label(admin, run, rating=0.5, scores={"tone": 3, "safe": True}, note="Fine.", settled=True)
    waiting = refund_run(agent)
    request_for(waiting, 3)
    fork = refund_run(agent, amount=2, forked_from=waiting)
    annotator.api.post("/comparisons", {"a": str(waiting.id), "b": str(fork.id), "choice": "b"})
    before = {format: exported(admin, format) for format in FORMATS}
    assert all(before.values())

    (site.folder / "runs.jsonl").write_bytes(before["trajectories"])
    site.env |= {"SAYSO_HOME": str(site.folder / "new"), "DATABASE_URL": "", "REDIS_URL": ""}
    assert json.loads(site.run("import", site.folder / "runs.jsonl", "--json").stdout)["imported"] == 4
    assert site.run("export", "trajectories").stdout.encode() == before["trajectories"]

    forget_all()
    assert {each.status for each in bring_in(admin, before["trajectories"])} == {"imported"}
    assert {format: exported(admin, format) for format in FORMATS} == before
    assert not HitlRequest.objects.filter(status="pending").exists()
    assert {(each.driver, each.has_ended) for each in Invocation.objects.all()} == {("imported", True)}
    assert {each.status for each in bring_in(admin, before["trajectories"])} == {"skipped"}
    assert "Refunded" in admin.pages.get(run.get_absolute_url()).text


def test_a_file_of_the_first_release_imports_whole(admin):
    content = Path(__file__).with_name("trajectories-1.jsonl").read_bytes()
    assert [each.status for each in bring_in(admin, content)] == ["imported"]
    assert exported(admin, "trajectories") == content
    assert [row["label"] for row in rows(admin, "kto")] == [True, True, False, True, False]


def test_guidance_keeps_who_sent_it_and_older_files_still_import(admin, agent):
    run = refund_run(agent)
    for member in (agent, admin):
        member.api.post(f"/invocations/{run.id}/steer", {"text": "Go on."})
    content = exported(admin, "trajectories")
    older = json.loads(content)
    assert [each.pop("is_from_token") for each in older["guidance"]] == [True, False]
    for file, expected in [(content, [True, False]), (json.dumps(older).encode(), [False, False])]:
        forget_all()
        assert [each.status for each in bring_in(admin, file)] == ["imported"]
        assert [each.is_from_token for each in Invocation.objects.get().guidance.order_by("pk")] == expected


@pytest.mark.slow
def test_the_public_trajectories_round_trip(corpus, admin):
    for path in sorted((corpus / "trajectories").glob("*/*")):
        with path.open("rb") as file:
            for _ in zip(range(3), import_file(file, path.name, by=admin.caller), strict=False):
                pass
    before = exported(admin, "trajectories")
    forget_all()
    assert {each.problem for each in bring_in(admin, before)} == {""}
    assert exported(admin, "trajectories") == before
    for run in Invocation.objects.all():
        assert admin.pages.get(f"/annotate/runs/{run.id}/").status_code == 200


def test_a_record_comes_whole_without_the_runs_it_names(agent, annotator, admin):
    origin = refund_run(agent)
    fork = refund_run(agent, amount=2, forked_from=origin, agent="forked")
    annotator.api.post("/comparisons", {"a": str(origin.id), "b": str(fork.id), "choice": "b"})
    alone = exported(admin, "trajectories", agent="forked")
    forget_all()
    bring_in(admin, alone)
    assert exported(admin, "trajectories") == alone


def test_another_project_gets_its_own_copy(agent, reviewer, admin, outsider):
    rule_on(request_for(refund_run(agent), 3), reviewer, "approve")
    content = exported(admin, "trajectories")
    assert [each.status for each in bring_in(outsider, content * 2)] == ["imported", "skipped"]
    original, copy = (member.project.invocations.get().id for member in (admin, outsider))
    assert exported(outsider, "sft").decode() == exported(admin, "sft").decode().replace(
        str(original), str(copy)
    )
    assert exported(admin, "trajectories") == content
    assert "may not import decisions" in bring_in(reviewer, content)[0].problem


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda record: record.pop("run"), "run: Field required"),
        (lambda record: record["messages"][0]["body"].pop("role"), "messages[0].body.role"),
        (lambda record: record["annotations"][0].update(message_index=99), "annotations[0].message_index"),
        (lambda record: record["annotations"][0].update(rating=7), "annotations[0].rating"),
        (lambda record: record["annotations"].append(record["annotations"][0]), "twice"),
    ],
)
def test_a_spoilt_record_is_refused_whole(agent, admin, spoil, cause):
    label(admin, refund_run(agent), 1, label="good")
    [record] = rows(admin, "trajectories")
    forget_all()
    spoil(record)
    assert cause in bring_in(admin, json.dumps(record).encode())[0].problem
    assert not Invocation.objects.exists()
