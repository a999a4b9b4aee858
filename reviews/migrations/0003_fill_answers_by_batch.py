"""Fills the new columns from the annotations' history, which holds the answers that were overwritten."""

import uuid
from datetime import timedelta
from typing import Any

from django.db import migrations

LEASE = timedelta(minutes=30)


def give_batches_keys(apps: Any, schema_editor: Any) -> None:
    batches = apps.get_model("reviews", "Batch").objects.using(schema_editor.connection.alias)
    for batch_id in list(batches.values_list("pk", flat=True)):
        batches.filter(pk=batch_id).update(key=uuid.uuid4())


def fill_annotations(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    annotations = apps.get_model("reviews", "Annotation").objects.using(database)
    batches = apps.get_model("reviews", "Batch").objects.using(database).order_by("created_at", "pk")
    tasks = apps.get_model("reviews", "BatchTask").objects.using(database).order_by("pk")
    for pk in list(annotations.exclude(scores={}).values_list("pk", flat=True)):
        annotation = annotations.get(pk=pk)
        of_run = list(batches.filter(items__invocation=annotation.invocation_id).distinct())
        own = tasks.filter(item__invocation=annotation.invocation_id, rater=annotation.rater)
        last_worked = {task.item.batch: task.lease_until - LEASE for task in own}
        by_batch = _answers_by_batch(annotation, of_run, last_worked)
        annotations.filter(pk=pk).update(batch_scores=by_batch)
    for pk in list(annotations.filter(label="bad", correction__isnull=False).values_list("pk", flat=True)):
        annotations.filter(pk=pk).update(label_before_correction=_label_before(annotations.get(pk=pk)))


def _answers_by_batch(annotation: Any, batches: list[Any], last_worked: dict[Any, Any]) -> dict[str, Any]:
    """A batch gets the answer that stood before the rater turned to the next batch with that question."""
    history = [each for each in annotation.history.order_by("pk") if "scores" in each.changed]
    by_batch: dict[str, Any] = {}
    for name, latest in annotation.scores.items():
        asking = [batch for batch in batches if any(question["name"] == name for question in batch.rubric)]
        asking = [batch for batch in last_worked if batch in asking] or asking
        for batch, later in zip(asking, [*asking[1:], None], strict=False):
            answer = latest
            if later:
                until = max(later.created_at, last_worked.get(batch, later.created_at))
                earlier = [each.changed["scores"] for each in history if each.at <= until]
                answer = earlier[-1].get(name, latest) if earlier else latest
            by_batch.setdefault(str(batch.key), {})[name] = answer
    return by_batch


def _label_before(annotation: Any) -> str | None:
    label, before = "", None
    for change in annotation.history.order_by("pk"):
        if change.changed.get("first_mistake"):
            before = None
        elif "label" in change.changed:
            before = label if change.changed.get("correction") else None
        label = change.changed.get("label", label)
    return before


class Migration(migrations.Migration):
    dependencies = [("reviews", "0002_answers_by_batch_and_undo")]

    operations = [
        migrations.RunPython(give_batches_keys, migrations.RunPython.noop),
        migrations.RunPython(fill_annotations, migrations.RunPython.noop),
    ]
