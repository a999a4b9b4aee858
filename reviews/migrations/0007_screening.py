"""The screening policy, its jobs and its backtest."""

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import runs.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("reviews", "0006_sign_on"),
        ("runs", "0019_shared_text"),
    ]

    operations = [
        migrations.CreateModel(
            name="Screening",
            fields=[
                (
                    "project",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="screening",
                        serialize=False,
                        to="runs.project",
                    ),
                ),
                ("model", runs.models.fields.Name(blank=True, default="", max_length=200)),
                ("policy", runs.models.fields.SafeText(blank=True, default="")),
                (
                    "base_url",
                    runs.models.fields.SafeText(
                        blank=True, default="", help_text="Empty for the site's own model server."
                    ),
                ),
                (
                    "sealed_key",
                    runs.models.fields.SafeText(
                        blank=True, default="", help_text="The API key for `base_url`, encrypted."
                    ),
                ),
                ("changed_by_name", runs.models.fields.Name(blank=True, default="", max_length=200)),
                ("changed_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "backtest_digest",
                    runs.models.fields.Name(
                        blank=True,
                        default="",
                        help_text="The `digest` that the backtest's cases belong to.",
                        max_length=200,
                    ),
                ),
                ("backtest_started_at", models.DateTimeField(blank=True, null=True)),
            ],
        ),
        migrations.CreateModel(
            name="BacktestCase",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("due_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now, null=True)),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                (
                    "verdict",
                    runs.models.fields.Name(
                        blank=True,
                        default="",
                        help_text="Empty if the model gave no usable reply.",
                        max_length=200,
                    ),
                ),
                ("reason", runs.models.fields.SafeText(blank=True, default="")),
                (
                    "request",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="backtest_case",
                        to="runs.hitlrequest",
                    ),
                ),
                (
                    "screening",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="cases",
                        to="reviews.screening",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="ScreeningJob",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "due_at",
                    models.DateTimeField(
                        db_index=True, default=django.utils.timezone.now, help_text="Or when its lease ends."
                    ),
                ),
                ("attempts", models.PositiveSmallIntegerField(default=0)),
                (
                    "deferred_until",
                    models.DateTimeField(
                        blank=True,
                        help_text="A rule may yet allow it, so the inbox does not open it by itself.",
                        null=True,
                    ),
                ),
                (
                    "request",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="screening_job",
                        to="runs.hitlrequest",
                    ),
                ),
                (
                    "screening",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="jobs",
                        to="reviews.screening",
                    ),
                ),
            ],
        ),
    ]
