import django.db.models.deletion
from django.db import migrations, models

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0008_keys_of_deleted_runs"),
    ]

    operations = [
        migrations.AddField(
            model_name="guidance",
            name="audience",
            field=runs.models.fields.Name(
                blank=True,
                default="",
                help_text="The name of the agents under `sent_to` that are meant, or * for all.",
                max_length=200,
            ),
        ),
        migrations.AddField(
            model_name="guidance",
            name="sent_to",
            field=models.ForeignKey(
                blank=True,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="runs.invocation",
            ),
        ),
    ]
