import uuid

from django.db import migrations, models

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("reviews", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="annotation",
            name="batch_scores",
            field=runs.models.fields.ExactJSON(
                blank=True,
                default=dict,
                help_text="The answers to each batch's rubric, by `Batch.key`.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="annotation",
            name="label_before_correction",
            field=models.CharField(
                blank=True,
                choices=[("good", "Good"), ("neutral", "Neutral"), ("bad", "Bad")],
                help_text="Set while only the correction makes the step bad. Removing it restores this.",
                max_length=10,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="annotationchange",
            name="before",
            field=runs.models.fields.ExactJSON(
                blank=True, help_text="With a `save_key`: the values that undoing it restores.", null=True
            ),
        ),
        migrations.AddField(
            model_name="annotationchange",
            name="save_key",
            field=runs.models.fields.Name(
                blank=True,
                default="",
                help_text="The page's name for the save, by which it is retried or undone.",
                max_length=200,
            ),
        ),
        migrations.AddField(
            model_name="batch",
            name="key",
            field=models.UUIDField(
                default=uuid.uuid4, help_text="Names its rubric's answers, also in other homes."
            ),
        ),
        migrations.AlterField(
            model_name="annotation",
            name="scores",
            field=runs.models.fields.ExactJSON(
                blank=True,
                default=dict,
                help_text="The latest answer to each question, by its name.",
                null=True,
            ),
        ),
    ]
