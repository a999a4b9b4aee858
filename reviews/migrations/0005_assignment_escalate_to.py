import django.db.models.deletion
from django.db import migrations, models


def copy_from_queues(apps, schema_editor):
    queue = apps.get_model("reviews", "Queue").objects.filter(pk=models.OuterRef("queue"))
    waiting = apps.get_model("reviews", "Assignment").objects.filter(escalate_at__isnull=False)
    waiting.update(escalate_to=models.Subquery(queue.order_by().values("escalate_to")))


class Migration(migrations.Migration):
    dependencies = [
        ("reviews", "0004_incomplete_snapshots"),
    ]

    operations = [
        migrations.AddField(
            model_name="assignment",
            name="escalate_to",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                help_text="Cleared once due.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="reviews.group",
            ),
        ),
        migrations.RunPython(copy_from_queues, migrations.RunPython.noop),
    ]
