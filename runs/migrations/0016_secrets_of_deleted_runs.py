from django.db import migrations

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [("runs", "0015_shrink_stored_replies")]

    operations = [
        migrations.AddField(
            model_name="session",
            name="kept_secrets",
            field=runs.models.fields.ExactJSON(
                blank=True,
                editable=False,
                help_text="Those of deleted runs that its other runs repeat.",
                null=True,
            ),
        ),
    ]
