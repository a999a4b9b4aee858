from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("reviews", "0009_evals"),
    ]

    operations = [
        migrations.AddField(
            model_name="annotation",
            name="rated_messages",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="How many messages the run had when it was rated. Null if unknown.",
                null=True,
            ),
        ),
    ]
