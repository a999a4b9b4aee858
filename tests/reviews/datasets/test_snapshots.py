import hashlib
import json
import re
import zlib
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from reviews.datasets import snapshots
from reviews.models.snapshots import Snapshot, SnapshotPart
from runs.models import Invocation
from tests.support.forms import confirmed
from tests.support.labels import label, refund_run


def file_of(admin, name, file):
    return admin.api.get(f"/snapshots/{name}/{file}").getvalue()


def orders_in(content):
    return set(re.findall(rb"order (\w+)", content))


def test_a_snapshot_never_changes_and_splits_by_session(agent, annotator, admin):
    for number in range(12):
        run = refund_run(agent, f"N{number}")
        fork = refund_run(agent, f"N{number}", amount=1, forked_from=run)
        for each, index in ((run, 1), (run, 3), (fork, 3)):
            label(annotator, each, index, label="good")
    recipe = {"format": "sft", "test_share": 0.5, "agent": "billing"}
    for name, seed in (("one", 1), ("again", 1), ("other", 2), ("third", 3)):
        assert admin.api.post("/snapshots", recipe | {"name": name, "seed": seed}).status_code == 201
    train, test, card = (file_of(admin, "one", file) for file in ("train.jsonl", "test.jsonl", "README.md"))
    assert (train + test).count(b"\n") == 36
    assert not orders_in(train) & orders_in(test)
    assert file_of(admin, "again", "test.jsonl") == test
    assert {file_of(admin, name, "test.jsonl") for name in ("other", "third")} != {test}
    for fact in (
        hashlib.sha256(train).hexdigest(),
        '- agent: `"billing"`',
        "seed 1",
        "annotators' labels: 36",
    ):
        assert fact in card.decode()

    Invocation.objects.all().delete()
    assert (file_of(admin, "one", "train.jsonl"), file_of(admin, "one", "README.md")) == (train, card)
    assert admin.api.post("/snapshots", recipe | {"name": "one"}).status_code == 409
    assert (
        "would be empty" in admin.api.post("/snapshots", recipe | {"name": "late"}).json()["error"]["message"]
    )
    assert len(admin.api.get("/snapshots").json()["items"]) == 4
    assert annotator.api.get("/snapshots/one/train.jsonl").status_code == 403
    assert admin.api.get("/snapshots/one/other.txt").status_code == 404


def test_the_page_previews_downloads_and_freezes(agent, annotator, admin, outsider):
    label(annotator, refund_run(agent), 5, correction={"content": "I refunded the lamp."})
    for format in ("sft", "dpo", "kto", "reward", "steps", "openai-sft", "openai-dpo", "trajectories"):
        page = admin.pages.get("/datasets/", {"format": format, "agent": "billing", "since": ""}).text
        link = re.search(r'href="(/datasets/download/[^"]+)"', page)[1].replace("&amp;", "&")
        lines = admin.pages.get(link).getvalue().splitlines()
        assert f"{len(lines)} row" in page
        assert "I refunded" in page
        assert json.loads(lines[0])
    assert "not a regular expression" in admin.pages.get("/datasets/", {"redact": "("}).text
    assert annotator.pages.get("/datasets/").status_code == 403

    page = admin.pages.post(
        "/datasets/?format=dpo", {"name": "v1", "test_share": "0", "seed": "0"}, follow=True
    ).text
    link = re.search(r'href="(\S+/train.jsonl)"', page)[1]
    assert b"I refunded the lamp." in admin.pages.get(link).getvalue()
    assert outsider.pages.get(link).status_code == 404
    assert "never changes" in admin.pages.post("/datasets/?format=dpo", {"name": "v1"}).text
    confirmed(admin.pages, link.replace("train.jsonl", "delete/"))
    assert not admin.project.snapshots.exists()


def test_parts_are_stored_outside_a_transaction_and_shown_only_together(
    transactional_db, agent, admin, monkeypatch
):
    label(admin, refund_run(agent), 1, label="good")
    seen, compress, recipe = [], zlib.compress, {"name": "v1", "format": "sft", "test_share": 0}

    def watch(part, level):
        seen.append((connection.in_atomic_block, admin.project.snapshots.exists()))
        if len(seen) == 2:
            raise OSError("The disk is full.")
        return compress(part, level)

    monkeypatch.setattr(snapshots, "CHUNK_BYTES", 50)
    monkeypatch.setattr(zlib, "compress", watch)
    key = {"Idempotency-Key": "k"}
    with pytest.raises(OSError, match="disk is full"):
        admin.api.post("/snapshots", recipe, headers=key)
    assert [admin.api.post("/snapshots", recipe, headers=key).status_code for _ in "12"] == [201, 201]
    assert set(seen) == {(False, False)}
    whole = file_of(admin, "v1", "train.jsonl")
    assert whole == admin.api.get("/exports/sft").getvalue()

    snapshots.delete_abandoned_snapshots()
    assert Snapshot.with_incomplete.count() == 2  # For all that the sweep knows, one is still being stored.
    Snapshot.with_incomplete.update(created_at=timezone.now() - timedelta(days=1))
    snapshots.delete_abandoned_snapshots()
    assert (Snapshot.with_incomplete.count(), file_of(admin, "v1", "train.jsonl")) == (1, whole)
    snapshots.delete_snapshot(Snapshot.objects.get(), by=admin.caller)
    snapshots.delete_abandoned_snapshots()
    assert not SnapshotPart.objects.exists()


def test_the_command(site, agent, annotator):
    label(annotator, refund_run(agent), 1, label="good")
    plain = site.run("export", "sft", "--tool", "look_up")
    assert list(json.loads(plain.stdout)) == ["prompt", "completion", "tools", "origin"]
    assert "sft: 1 row from 1 run read." in plain.stderr
    assert "Row lengths" in plain.stderr

    data, card = site.folder / "all.jsonl", site.folder / "README.md"
    site.run("export", "sft", "--snapshot", "v1", "--tool", "look_up", "-o", data, "--card", card)
    assert data.read_text() == plain.stdout
    assert "# v1" in card.read_text()
    changed = site.run("export", "sft", "--snapshot", "v1", "--tool", "refund")
    assert (changed.returncode, changed.stdout) == (1, "")
    assert "another tool" in changed.stderr
