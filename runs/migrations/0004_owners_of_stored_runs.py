"""Give what agent tokens opened to their names. The audit tells a token from a person of the same name."""

from django.db import migrations
from django.db.models import Exists, OuterRef, Subquery


def _tables(apps, schema_editor, *names):
    """A restore migrates the backup as a second database."""
    return [apps.get_model("runs", name).objects.using(schema_editor.connection.alias) for name in names]


def name_owners(apps, schema_editor):
    runs, entries, sessions = _tables(apps, schema_editor, "Invocation", "AuditEntry", "Session")
    by_tokens = entries.filter(role="agent", action="run.started")
    for column in ("id", "root_id"):
        started = by_tokens.filter(invocation_id=OuterRef(column))
        runs.filter(Exists(started)).update(token_name=Subquery(started.values("actor")[:1]))

    own = runs.filter(session=OuterRef("pk"), parent=None).order_by("created_at")
    sessions.filter(Exists(own)).update(token_name=Subquery(own.values("token_name")[:1]))


def mark_guidance(apps, schema_editor):
    runs, entries, guidance, blocks, events = _tables(
        apps, schema_editor, "Invocation", "AuditEntry", "Guidance", "Block", "Event"
    )
    for entry in entries.filter(role="agent", action="run.steered").iterator():
        steered = runs.filter(id=entry.invocation_id).first()
        if steered is None:
            continue
        sent = guidance.filter(invocation__session=steered.session_id, author=entry.actor)
        for each in sent.filter(text=entry.detail["text"].strip()):
            guidance.filter(pk=each.pk).update(is_from_token=True)
            place = {"invocation": each.invocation_id, "block_id": f"guidance-{each.pk}"}
            for block in blocks.filter(**place):
                blocks.filter(pk=block.pk).update(snapshot=block.snapshot | {"is_from_token": True})
            for event in events.filter(**place, op="apply"):
                events.filter(pk=event.pk).update(data=event.data | {"is_from_token": True})


class Migration(migrations.Migration):
    dependencies = [("runs", "0003_token_names")]

    operations = [
        migrations.RunPython(name_owners, migrations.RunPython.noop),
        migrations.RunPython(mark_guidance, migrations.RunPython.noop),
    ]
