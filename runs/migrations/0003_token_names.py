import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0002_search"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="session",
            name="one_session_per_key",
        ),
        migrations.AddField(
            model_name="guidance",
            name="is_from_token",
            field=models.BooleanField(default=False, help_text="If so, `author` names an agent token."),
        ),
        migrations.AddField(
            model_name="invocation",
            name="token_name",
            field=runs.models.fields.Name(
                blank=True,
                default="",
                help_text="The name of the agent token that started it. Empty if a person did.",
                max_length=200,
            ),
        ),
        migrations.AddField(
            model_name="session",
            name="token_name",
            field=runs.models.fields.Name(
                blank=True,
                default="",
                help_text="The name of the agent token that opened it. Empty if a person did.",
                max_length=200,
            ),
        ),
        migrations.AddField(
            model_name="token",
            name="owner",
            field=models.ForeignKey(
                blank=True,
                help_text="Counts as the starter of an agent token's runs.",
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="owned_tokens",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddIndex(
            model_name="invocation",
            index=models.Index(
                fields=["project", "token_name", "-created_at", "-id"], name="runs_invoca_project_08d6e0_idx"
            ),
        ),
        migrations.AddConstraint(
            model_name="session",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key", ""), _negated=True),
                fields=("project", "key", "token_name"),
                name="one_session_per_key",
            ),
        ),
    ]
