"""OTLP bodies in files, as exporters and the collector save them."""

import gzip
import io
import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command

from runs.importers.files import import_file
from runs.importers.uploads import work_on
from runs.models import Invocation, Session, Upload
from tests.support.traces import ASKED, as_protobuf, body, chat, everything, refund_spans, span, text, top_run

SPANS = refund_spans()
WHOLE, PIECES = body(*SPANS), [body(*SPANS[at : at + 3]) for at in range(0, len(SPANS), 3)]
LINES = "".join(f"{json.dumps(each)}\n" for each in [*PIECES[:2], {"resourceMetrics": []}, *PIECES[2:]])
WITH_LENGTHS = b"".join(len(each).to_bytes(4) + each for each in map(as_protobuf, PIECES))
FILES = {
    "JSON": json.dumps(WHOLE).encode(),
    "indented after a blank line": f"\n{json.dumps(WHOLE, indent=2)}".encode(),
    "UTF-16": f"\n{json.dumps(WHOLE)}".encode("utf-16"),
    "JSON Lines": LINES.encode(),
    "an array": json.dumps(PIECES).encode(),
    "protobuf": as_protobuf(WHOLE),
    "joined protobuf": b"".join(map(as_protobuf, PIECES)),
    "the collector's protobuf": WITH_LENGTHS,
    "gzipped protobuf": gzip.compress(WITH_LENGTHS),
}


def imported(member, data, **options):
    return list(import_file(io.BytesIO(data), "traces", by=member.caller, **options))


def statuses(member, data, **options):
    return [outcome.status for outcome in imported(member, data, **options)]


def test_every_way_of_saving_gives_one_run_once(annotator):
    seen = []
    for name, data in FILES.items():
        Session.objects.all().delete()
        assert statuses(annotator, data) == ["imported"], name
        assert statuses(annotator, FILES["JSON"]) == ["skipped"], name
        seen.append(everything(top_run()))
    assert all(each == seen[0] for each in seen)
    assert (len(seen[0]["messages"]), top_run().metadata["import"]["format"]) == (8, "otlp")


def test_a_file_that_has_grown_extends_its_run(admin):
    [first] = imported(admin, json.dumps(PIECES[0]).encode())
    assert top_run().has_ended
    [second] = imported(admin, LINES.encode())
    assert (second.status, second.run_id, "has new spans" in second.note) == ("imported", first.run_id, True)
    assert (top_run().state, top_run().messages.count()) == ("completed", 8)


def test_an_import_that_resumes_builds_the_traces_that_are_left(admin):
    spans = [chat(1, 0, 0, ASKED, text("assistant", "Hello."), trace=digit * 32) for digit in "123"]
    data = json.dumps(body(*spans)).encode()
    next(import_file(io.BytesIO(data), "traces", by=admin.caller))
    assert statuses(admin, data, start=1) == ["imported", "imported"]
    assert Invocation.objects.count() == 3


@pytest.mark.parametrize(
    ("data", "cause", "runs"),
    [
        (json.dumps(body(span(1, 0, 0, 1))).encode(), "has no model or tool span", 0),
        (b'{"resourceLogs": []}', "has no model or tool span", 0),
        (as_protobuf(WHOLE)[:-9], "or is cut short", 0),
        (WITH_LENGTHS[:-9], "traces:4: the file ends in the middle", 1),
        (LINES[:-9].encode(), "traces:5: not valid JSON", 1),
        (json.dumps(body(*SPANS, span(7, 0, 0, 1, trace="W46="))).encode(), "traceId: must be 32 hex", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_broken_file_names_the_cause_and_keeps_the_rest(admin, data, cause, runs):
    [problem] = [outcome.problem for outcome in imported(admin, data) if outcome.problem]
    assert cause in problem
    assert Invocation.objects.filter(parent=None).count() == runs


def test_the_command_and_the_upload_page(admin, tmp_path, capsys):
    (tmp_path / "traces.pb").write_bytes(WITH_LENGTHS)
    call_command("import", str(tmp_path), "--format", "otlp")
    assert "Imported 1, skipped 0 already imported, failed 0." in capsys.readouterr().out
    Session.objects.all().delete()
    admin.pages.post("/runs/import/", {"files": SimpleUploadedFile("traces.pb", WITH_LENGTHS)})
    work_on(str(Upload.objects.get().pk))
    assert (Upload.objects.get().imported, top_run().started_by) == (1, admin.user)
