from django.db import migrations, models


def index_again(apps, schema_editor):
    """Earlier releases indexed repeated secrets and credentials. The sweep rebuilds what is dropped here."""
    database = schema_editor.connection.alias
    apps.get_model("runs", "Passage").objects.using(database).all().delete()
    progress = apps.get_model("runs", "IndexProgress").objects.using(database)
    progress.update(secrets=-1, active_at=None, is_due=True)


class Migration(migrations.Migration):
    dependencies = [("runs", "0009_guidance_audience")]

    operations = [
        migrations.AddField(
            model_name="indexprogress",
            name="secrets",
            field=models.IntegerField(default=0, help_text="How many of its session's secrets were known."),
        ),
        migrations.RunPython(index_again, migrations.RunPython.noop),
    ]
