"""Recover from the audit the keys of runs that were deleted before used keys were kept."""

from django.db import migrations
from django.db.models import Exists, OuterRef

OUTCOMES = {
    "request.answered": "closed",
    "request.cancelled": "closed",
    "request.expired": "expired",
    "request.started": "unknown",
}


def recover_keys(apps, schema_editor):
    database = schema_editor.connection.alias
    entries, runs, keys = (
        apps.get_model("runs", name).objects.using(database)
        for name in ("AuditEntry", "Invocation", "UsedKey")
    )
    starters = entries.filter(action="run.started", role="agent", invocation_id=OuterRef("invocation_id"))
    deleted = entries.filter(~Exists(runs.filter(id=OuterRef("invocation_id"))), action__in=OUTCOMES)
    deleted = deleted.annotate(token_name=starters.values("actor")[:1]).exclude(invocation_id=None)
    for entry in deleted.order_by("pk").iterator():
        key = keys.filter(project_id=entry.project_id, hitl_id=entry.subject)
        if entry.action == "request.started" and key.update(outcome="unknown"):
            continue
        if key.filter(outcome="unknown").exists():
            continue  # The id was used again after its run was deleted. It stays spent.
        keys.update_or_create(
            project_id=entry.project_id,
            hitl_id=entry.subject,
            defaults={
                "token_name": entry.token_name or "",
                "invocation_id": entry.invocation_id,
                "outcome": "denied" if entry.detail.get("decision") == "deny" else OUTCOMES[entry.action],
                "decided_by": entry.actor,
                "decided_at": entry.at,
            },
        )


class Migration(migrations.Migration):
    dependencies = [("runs", "0007_used_keys_and_restores")]

    operations = [migrations.RunPython(recover_keys, migrations.RunPython.noop)]
