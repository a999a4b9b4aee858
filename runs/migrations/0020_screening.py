"""Verdicts on requests, which the inbox sorts by, and screened rules."""

from django.conf import settings
from django.db import migrations, models

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0019_shared_text"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="hitlrequest",
            name="inbox_order",
        ),
        migrations.RemoveIndex(
            model_name="hitlrequest",
            name="inbox_by_type",
        ),
        migrations.AddField(
            model_name="hitlrequest",
            name="is_flagged",
            field=models.BooleanField(
                default=False, help_text="The verdict is `unsafe`, so it is listed first."
            ),
        ),
        migrations.AddField(
            model_name="hitlrequest",
            name="screening",
            field=runs.models.fields.ExactJSON(
                blank=True,
                help_text="A model's `verdict` on `original_arguments`, its `reason` and `model`.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="rule",
            name="screened",
            field=models.BooleanField(default=False, help_text="It allows only what the model calls safe."),
        ),
        migrations.AddField(
            model_name="rule",
            name="suspended_at",
            field=models.DateTimeField(blank=True, help_text="It allows nothing until resumed.", null=True),
        ),
        migrations.AddField(
            model_name="rule",
            name="suspended_by_request",
            field=models.UUIDField(blank=True, help_text="The call that a person refused.", null=True),
        ),
        migrations.AddIndex(
            model_name="hitlrequest",
            index=models.Index(
                models.F("project"),
                models.F("status"),
                models.OrderBy(models.F("is_flagged"), descending=True),
                models.OrderBy(models.F("risk"), descending=True),
                models.OrderBy(
                    models.ExpressionWrapper(models.Q(("expires_at", None)), models.BooleanField())
                ),
                models.OrderBy(models.F("expires_at")),
                models.OrderBy(models.F("created_at")),
                models.OrderBy(models.F("id")),
                condition=models.Q(("resolved_at", None)),
                name="inbox_order",
            ),
        ),
        migrations.AddIndex(
            model_name="hitlrequest",
            index=models.Index(
                models.F("project"),
                models.F("status"),
                models.F("hitl_type"),
                models.OrderBy(models.F("is_flagged"), descending=True),
                models.OrderBy(models.F("risk"), descending=True),
                models.OrderBy(
                    models.ExpressionWrapper(models.Q(("expires_at", None)), models.BooleanField())
                ),
                models.OrderBy(models.F("expires_at")),
                models.OrderBy(models.F("created_at")),
                models.OrderBy(models.F("id")),
                condition=models.Q(("resolved_at", None)),
                name="inbox_by_type",
            ),
        ),
        migrations.AddIndex(
            model_name="hitlrequest",
            index=models.Index(
                condition=models.Q(("screening__isnull", False)),
                fields=["project", "resolved_at"],
                name="screened",
            ),
        ),
    ]
