from django.db import migrations

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0024_fewer_index_merges"),
    ]

    operations = [
        migrations.AlterField(
            model_name="workspacesnapshot",
            name="note",
            field=runs.models.fields.SafeText(
                blank=True,
                default="",
                help_text="What a copy withheld, how far a revert went back, or why writing was undone.",
            ),
        ),
    ]
