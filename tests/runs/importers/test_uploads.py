import gzip
import re
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import OperationalError, connection
from django.utils import timezone

from runs.importers import upload_state as actions
from runs.importers import uploads as worker
from runs.models import Invocation
from runs.models.uploads import Upload, UploadPiece
from tests.support.forms import confirmed
from tests.support.import_samples import lines, record
from tests.support.runs import fresh


def upload(member, files, **fields):
    attached = [SimpleUploadedFile(name, data) for name, data in files.items()]
    assert member.pages.post("/runs/import/", {"files": attached, **fields}).status_code == 302
    return Upload.objects.latest("created_at")


def several(count):
    return lines(*(record(f"Question {number}?") for number in range(count))).encode()


def lapse():
    Upload.objects.filter(due_at__isnull=False).update(due_at=timezone.now())
    actions.recover_uploads()


def test_files_wait_in_the_database_and_are_gone_once_read(annotator, outsider, monkeypatch):
    monkeypatch.setattr(actions, "PIECE_BYTES", 100)
    sent = upload(annotator, {"b.jsonl": several(3) + b"<b>oops\n", "a.gz": gzip.compress(several(2))})
    assert "Waiting for a worker" in annotator.pages.get("/runs/import/").text
    for _ in range(2):
        worker.work_on(sent.pk)
    sent = fresh(sent)
    assert (sent.imported, sent.skipped, sent.failed, sent.bytes_read) == (3, 2, 1, sent.size)
    assert not UploadPiece.objects.exists()
    assert "b.jsonl:4: not valid JSON" in annotator.pages.get("/runs/import/").text
    assert "b.jsonl" not in outsider.pages.get("/runs/import/").text


def test_an_upload_goes_on_where_its_worker_died(admin, monkeypatch):
    sent = upload(admin, {"runs.jsonl": several(5)})

    def dying(progress):
        actions.save_progress(progress)
        if progress.imported == 2:
            raise OperationalError("gone")
        return True

    monkeypatch.setattr(worker, "REPORT_SECONDS", -1)
    monkeypatch.setattr(worker, "save_progress", dying)
    worker.work_on(sent.pk)
    assert "<progress" in admin.pages.get("/runs/import/").text
    worker.work_on(sent.pk)
    assert Invocation.objects.count() == 2
    lapse()
    worker.work_on(sent.pk)
    assert (fresh(sent).imported, fresh(sent).skipped, fresh(sent).is_done) == (5, 0, True)


def test_an_upload_that_keeps_killing_its_worker_is_given_up(admin):
    sent = upload(admin, {"runs.jsonl": several(1)})
    while actions.claim_upload(sent.pk):
        lapse()
    assert "stopped 5 times" in fresh(sent).error


def test_only_its_sender_or_an_admin_stops_it(annotator, reviewer, outsider):
    sent = upload(annotator, {"runs.jsonl": several(1)})
    stop = f"/uploads/{sent.pk}/stop/"
    assert outsider.pages.post(stop).status_code == 404
    assert [confirmed(each.pages, stop).status_code for each in (reviewer, annotator)] == [403, 302]
    worker.work_on(sent.pk)
    assert not Invocation.objects.exists()
    assert not UploadPiece.objects.exists()


@pytest.mark.parametrize(
    ("fields", "cause"), [({}, "at least one file"), ({"format": "csv"}, "Known formats")]
)
def test_a_bad_form_says_why(admin, fields, cause):
    response = admin.pages.post("/runs/import/", fields)
    assert response.status_code == 422
    assert cause in response.text


def test_an_upload_leads_to_its_own_runs_and_so_does_one_from_before_they_were_linked(admin):
    sent = []
    for question in ("First?", "Second?"):
        sent.append(upload(admin, {"runs.jsonl": lines(record(question)).encode()}))
        worker.work_on(sent[-1].pk)

    def listed():
        links = re.findall(r'href="([^"]+)">Read the runs', admin.pages.get("/runs/import/").text)
        return [set(re.findall(r"(First|Second)\?", admin.pages.get(link).text)) for link in links]

    assert listed() == [{"Second"}, {"First"}]
    Upload.runs.through.objects.all().delete()
    import_module("runs.migrations.0006_upload_runs").link_stored_runs(
        apps, SimpleNamespace(connection=connection)
    )
    assert listed() == [{"Second"}, {"First"}]
