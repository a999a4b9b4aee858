"""Labels that were stored before rubric answers had a batch."""

from datetime import timedelta
from importlib import import_module
from types import SimpleNamespace

from django.apps import apps
from django.db import connection
from django.utils import timezone

from reviews.models.batches import Batch
from tests.support.labels import label, refund_run, says

migration = import_module("reviews.migrations.0003_fill_answers_by_batch")


def test_the_history_gives_back_overwritten_answers_and_labels(agent, admin, annotator):
    run, start = refund_run(agent), timezone.now() - timedelta(days=9)
    whole = run.annotations.create(project=admin.project, rater="annotator", scores={"Tone": 5, "Free": 1})
    for day, answer in ((0, 2), (2, 5)):
        made, answered = start + timedelta(days=day), start + timedelta(days=day + 1)
        batch = Batch.objects.create(
            project=admin.project, kind="runs", rubric=[{"name": "Tone", "type": "scale"}], created_at=made
        )
        batch.items.create(invocation=run).tasks.create(rater="annotator", state="done", lease_until=made)
        whole.history.create(changed={"scores": {"Tone": answer}}, at=answered)
    step = run.annotations.create(
        project=admin.project, rater="annotator", message_index=5, label="bad", correction=says("Sorry.")
    )
    step.history.create(changed={"label": "good"})
    step.history.create(changed={"correction": says("Sorry."), "label": "bad"})

    for operation in migration.Migration.operations:
        operation.code(apps, SimpleNamespace(connection=connection))

    whole.refresh_from_db()
    assert [whole.answers_to(batch) for batch in Batch.objects.order_by("pk")] == [{"Tone": 2}, {"Tone": 5}]
    assert whole.scores == {"Tone": 5, "Free": 1}
    assert label(annotator, run, 5, correction=None)["label"] == "good"
