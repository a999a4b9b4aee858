import gzip
import json

import pytest
from django.core.management import call_command

from runs.models import AuditEntry, Invocation
from runs.protocol.errors import Invalid
from tests.support.import_samples import SAMPLES, lines, record


def test_a_folder_is_read_in_order_and_only_once(admin, tmp_path, capsys):
    (tmp_path / "deep").mkdir()
    (tmp_path / "deep" / "b.jsonl.gz").write_bytes(gzip.compress(lines(record("Zipped?")).encode()))
    (tmp_path / "a.cont-1.json").write_text(json.dumps(SAMPLES["atif"] | {"session_id": "errand-cont-1"}))
    (tmp_path / "a.json").write_text(json.dumps(SAMPLES["atif"]))
    (tmp_path / "notes.txt").write_text("Not a run.")
    (tmp_path / "._a.json").write_bytes(b"\x00\x05")
    call_command("import", tmp_path)
    said = capsys.readouterr()
    assert said.out == "Imported 3, skipped 0 already imported, failed 0.\n"
    assert "notes.txt" in said.err
    files = [run.metadata["import"]["file"] for run in Invocation.objects.order_by("created_at")]
    assert files == ["a.json", "a.cont-1.json", "b.jsonl.gz"]

    call_command("import", tmp_path, "--json")
    assert json.loads(capsys.readouterr().out) == {"imported": 0, "skipped": 3, "invocations": []}
    assert AuditEntry.objects.filter(action="runs.imported").count() == 3


def test_missing_files_empty_folders_and_unknown_formats(admin, tmp_path, capsys):
    with pytest.raises(SystemExit, match="1"):
        call_command("import", tmp_path / "gone.json", tmp_path)
    said = capsys.readouterr().err
    assert "gone.json: No such file" in said
    assert "has no file that ends in .json" in said
    with pytest.raises(Invalid, match="Known formats: ai-sdk, anthropic-messages"):
        call_command("import", tmp_path, "--format", "csv")


def test_standard_input_with_a_broken_line(site, admin):
    done = site.run("import", "-", "--json", input=lines(record("One?")) + "oops\n" + lines(record("Two?")))
    ids = [str(run.pk) for run in Invocation.objects.order_by("created_at")]
    assert json.loads(done.stdout) == {"imported": 2, "skipped": 0, "invocations": ids}
    assert done.returncode == 1
    assert "standard input:2: not valid JSON" in done.stderr
