from collections import defaultdict

from django.db import migrations, models


def link_stored_runs(apps, schema_editor):
    """A stored run belongs to its importer's latest earlier upload that holds a file of its name."""
    alias = schema_editor.connection.alias
    upload_model = apps.get_model("runs", "Upload")
    by_file = defaultdict(list)
    for upload in upload_model.objects.using(alias).order_by("-created_at"):
        for name in upload.names:
            by_file[upload.project_id, upload.user_name, name].append(upload)
    runs = apps.get_model("runs", "Invocation").objects.using(alias).filter(driver="imported", parent=None)
    columns = ("pk", "project_id", "started_by_name", "created_at", "metadata")
    links, link = [], upload_model.runs.through
    for pk, project_id, user_name, created_at, metadata in (
        runs.values_list(*columns).iterator() if by_file else ()
    ):
        origin = (metadata or {}).get("import")
        candidates = (
            by_file.get((project_id, user_name, str(origin.get("file"))), ())
            if isinstance(origin, dict)
            else ()
        )
        if upload := next((each for each in candidates if each.created_at <= created_at), None):
            links.append(link(upload_id=upload.pk, invocation_id=pk))
    link.objects.using(alias).bulk_create(links, batch_size=500)


class Migration(migrations.Migration):
    dependencies = [
        ("runs", "0005_remote_agent_prompt"),
    ]

    operations = [
        migrations.AddField(
            model_name="upload",
            name="runs",
            field=models.ManyToManyField(
                help_text="Those that it imported.", related_name="uploads", to="runs.invocation"
            ),
        ),
        migrations.RunPython(link_stored_runs, migrations.RunPython.noop),
    ]
