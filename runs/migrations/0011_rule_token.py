from django.db import migrations

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [("runs", "0010_masked_search_index")]

    operations = [
        migrations.AddField(
            model_name="rule",
            name="token",
            field=runs.models.fields.SafeText(
                blank=True,
                default="",
                help_text="A glob on the name of the agent token that started the run. Empty for any run.",
            ),
        ),
    ]
