from django.db import migrations


def merge_less_often(apps, schema_editor):
    """Each imported run adds a segment. Merging 16 at a time, not 4, rewrites each word less often."""
    if schema_editor.connection.vendor == "sqlite":
        schema_editor.execute(
            "INSERT INTO runs_passage_fts (runs_passage_fts, rank) VALUES ('automerge', 16)"
        )


class Migration(migrations.Migration):
    dependencies = [("runs", "0023_traces")]

    operations = [migrations.RunPython(merge_less_often, migrations.RunPython.noop)]
