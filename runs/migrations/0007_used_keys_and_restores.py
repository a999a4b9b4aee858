import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0006_upload_runs"),
    ]

    operations = [
        migrations.AddField(
            model_name="hitlrequest",
            name="type_as_asked",
            field=runs.models.fields.Name(
                blank=True,
                default="",
                help_text="Its first `hitl_type`, if a restore has put its outcome in doubt.",
                max_length=200,
            ),
        ),
        migrations.CreateModel(
            name="UsedKey",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("hitl_id", runs.models.fields.Name(blank=True, default="", max_length=200)),
                ("token_name", runs.models.fields.Name(blank=True, default="", max_length=200)),
                ("invocation_id", models.UUIDField()),
                (
                    "fingerprint",
                    runs.models.fields.Name(
                        blank=True,
                        default="",
                        help_text="A keyed digest of the call. Empty if it is not known.",
                        max_length=200,
                    ),
                ),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("succeeded", "Succeeded"),
                            ("failed", "Failed"),
                            ("unknown", "Started, and reported no result"),
                            ("denied", "Denied"),
                            ("expired", "Expired"),
                            ("closed", "Cancelled, or answered without starting a call"),
                        ],
                        max_length=10,
                    ),
                ),
                ("decided_by", runs.models.fields.Name(blank=True, default="", max_length=200)),
                ("decided_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "project",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="used_keys",
                        to="runs.project",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("project", "hitl_id"), name="one_used_key_per_id")
                ],
            },
        ),
    ]
