import re
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.utils import timezone

from reviews.models.annotations import Annotation
from runs.actions import retention
from runs.actions.runs import start_run
from runs.models import (
    AuditEntry,
    Block,
    Driver,
    HitlRequest,
    Invocation,
    Message,
    ModelCall,
    Prompt,
    Session,
)
from runs.models.search import Passage
from runs.protocol.errors import Invalid
from runs.search.filters import filter_runs
from runs.views import retention as views
from tests.support.import_samples import SAMPLES, chat, imported
from tests.support.runs import ask, external_run


def aged(run, days, ended=None):
    rows, now = Invocation.objects.filter(pk=run.pk), timezone.now()
    rows.update(created_at=now - timedelta(days), active_at=now - timedelta(days))
    rows.exclude(ended_at=None).update(ended_at=now - timedelta(days if ended is None else ended))
    return run


def hosted(member, after=None, state="completed"):
    run = start_run(
        "support", Driver.HOSTED, by=member.caller, input="Hi", session_id=after and after.session_id
    )
    prompt = Prompt.objects.get_or_create(project=member.project, digest="d")[0]
    context = [{"invocation": str((after or run).pk), "start": 0, "stop": 1}]
    ModelCall.objects.create(invocation=run, step=1, prompt=prompt, context=context)
    Invocation.objects.filter(pk=run.pk).update(
        state=state, ended_at=timezone.now() if state == "completed" else None
    )
    return run


def with_sub_agent(member, name):
    return imported(
        member, SAMPLES["atif"] | {"session_id": name, "subagent_trajectories": [SAMPLES["atif"]]}
    )


def test_deleting_a_run_leaves_only_audit_entries(admin):
    run = with_sub_agent(admin, "one")
    assert admin.pages.post(f"/runs/{run.children.get().pk}/delete/").status_code == 409
    assert "Delete 1 run" in admin.pages.get(f"/runs/{run.pk}/delete/").text
    assert admin.pages.post(f"/runs/{run.pk}/delete/").url == "/runs/"
    assert not any(model.objects.exists() for model in (Invocation, Session, Message, Block, Passage))
    assert not filter_runs(admin.project, {"q": "table"})
    assert AuditEntry.objects.get(action="run.deleted", invocation_id=run.pk).actor == admin.name
    assert with_sub_agent(admin, "one")


def test_only_the_projects_admin_deletes_and_only_what_has_ended(admin, reviewer, outsider, agent):
    run = external_run(agent)
    ask(run)
    for path in (f"/runs/{run.pk}/delete/", f"/sessions/{run.session_id}/delete/"):
        assert [each.pages.post(path).status_code for each in (outsider, reviewer, admin)] == [404, 403, 409]
        assert "Abort it first" in admin.pages.get(path).text
    admin.api.post(f"/invocations/{run.pk}/abort")
    admin.pages.post(f"/sessions/{run.session_id}/delete/")
    assert not (HitlRequest.objects.exists() or Session.objects.exists())
    assert set(AuditEntry.objects.values_list("action", flat=True)) >= {
        "request.cancelled",
        "session.deleted",
    }


def listed(page):
    return dict(re.findall('name="(listed|cutoff|deleted)" value="(.*?)"', page.text))


@pytest.mark.parametrize("path", ["/runs/{0.pk}/delete/", "/sessions/{0.session_id}/delete/"])
def test_a_deletion_takes_only_what_it_listed(admin, path):
    first = hosted(admin)
    second, path = hosted(admin, first), path.format(first)
    form = listed(admin.pages.get(path))
    hosted(admin, second)
    refused = admin.pages.post(path, form)
    assert (refused.status_code, Invocation.objects.count()) == (409, 3)
    assert "Nothing was deleted" in refused.text and "Delete 3 runs" in refused.text
    admin.pages.post(path, listed(refused))
    assert not Invocation.objects.exists()


@pytest.mark.parametrize("shares_done", [0, 1])
def test_pruning_stops_when_a_run_that_it_did_not_list_would_go(admin, monkeypatch, shares_done):
    monkeypatch.setattr(retention, "BATCH", 1)
    monkeypatch.setattr(views, "SECONDS_PER_REQUEST", -1)
    kept, *_ = (aged(imported(admin, chat(f"Old {number}?")), 90) for number in range(3))
    admin.api.post("/annotations", {"invocation_id": str(kept.pk), "label": "good"})
    page = admin.pages.get("/settings/retention/?days=30")
    assert "2 runs would be deleted" in page.text
    for _ in range(shares_done):
        page = admin.pages.post("/settings/retention/prune/", listed(page))
    Annotation.objects.all().delete()
    assert "Preview again" in admin.pages.post("/settings/retention/prune/", listed(page)).text
    assert Invocation.objects.count() == 3 - shares_done


def test_no_model_call_is_left_without_its_messages(admin):
    first = hosted(admin)
    second = hosted(admin, first)
    hosted(admin, second)
    assert admin.pages.post(f"/runs/{second.pk}/delete/").status_code == 409
    assert "Delete 2 runs" in admin.pages.get(f"/runs/{second.pk}/delete/").text
    admin.pages.post(f"/runs/{second.pk}/delete/", listed(admin.pages.get(f"/runs/{second.pk}/delete/")))
    assert ModelCall.objects.get().messages_given() == [{"role": "user", "content": "Hi"}]
    admin.pages.post(f"/runs/{first.pk}/delete/")
    assert not Prompt.objects.exists()


def test_pruning_keeps_what_waits_what_is_annotated_and_what_they_read(
    admin, agent, outsider, capsys, monkeypatch
):
    monkeypatch.setattr(retention, "BATCH", 2)
    waiting = aged(external_run(agent), 90)
    ask(waiting)
    labelled, parent = aged(imported(admin, chat("Labelled?")), 90), aged(with_sub_agent(admin, "kept"), 90)
    for run in (labelled, parent.children.get()):
        assert (
            admin.api.post("/annotations", {"invocation_id": str(run.pk), "label": "good"}).status_code == 201
        )
    read = aged(hosted(admin), 90)
    kept = [waiting, labelled, parent, read, aged(hosted(admin, read), 1)]
    kept += [aged(hosted(admin), 90, ended=1), aged(imported(outsider, chat()), 90)]
    aged(hosted(admin, aged(hosted(admin), 91)), 90)
    aged(with_sub_agent(admin, "gone"), 90)
    entries, before = set(AuditEntry.objects.all()), Invocation.objects.count()

    call_command("prune", "--older-than", "30d", "--dry-run")
    dry = capsys.readouterr().out
    assert dry.startswith("Would delete 3 runs")
    assert "1 unfinished, 2 annotated, 1 that a later run" in dry
    assert Invocation.objects.count() == before

    call_command("prune", "--older-than", "30")
    assert capsys.readouterr().out.startswith("Deleted 3 runs")
    assert set(Invocation.objects.filter(parent=None)) == set(kept)
    assert entries < set(AuditEntry.objects.all())


@pytest.mark.parametrize("days", ["-1", "nan", "1e9", "soon"])
def test_a_bad_age_is_refused(admin, days):
    with pytest.raises(Invalid, match="number of days"):
        call_command("prune", f"--older-than={days}")
    assert admin.pages.get(f"/settings/retention/?days={days}").status_code == 422


def test_the_page_deletes_what_it_previewed_a_share_at_a_time(admin, reviewer, monkeypatch):
    monkeypatch.setattr(retention, "BATCH", 1)
    monkeypatch.setattr(views, "SECONDS_PER_REQUEST", -1)
    for number in range(2):
        imported(admin, chat(f"Old {number}?"))
    page = admin.pages.get("/settings/retention/?days=0").text
    assert "2 runs would be deleted" in page
    newer = imported(admin, chat("After the preview?"))
    assert reviewer.pages.post("/settings/retention/prune/").status_code == 403
    assert admin.pages.post("/settings/retention/prune/", {"cutoff": "2999-01-01"}).status_code == 422
    while form := dict(re.findall('name="(cutoff|deleted)" value="(.*?)"', page)):
        page = admin.pages.post("/settings/retention/prune/", form).text
    assert "Deleted 2 runs." in page
    assert Invocation.objects.get() == newer
