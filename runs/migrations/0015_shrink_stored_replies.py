"""Replies that hold a copy of a request or a run refer to it instead, and the others learn their run."""

import json

from django.db import migrations

DIGEST_LENGTH = 32


def shrink(apps, schema_editor):
    replies = apps.get_model("runs", "StoredReply").objects
    runs = apps.get_model("runs", "Invocation").objects
    guidance = apps.get_model("runs", "Guidance").objects
    for key in list(replies.exclude(fingerprint="").values_list("key", flat=True)):
        reply = replies.get(key=key)
        reply.delete()
        reply.key, reply.fingerprint = key[:DIGEST_LENGTH], reply.fingerprint[:DIGEST_LENGTH]
        is_json = reply.content_type.startswith("application/json") and reply.body
        shown = json.loads(bytes(reply.body)) if is_json else {}
        if "hitl_id" in shown:
            reply.location = f"/requests/{shown['hitl_id']}"
        elif "driver" in shown:
            reply.location = f"/invocations/{shown['id']}"
        if reply.location:
            reply.body, reply.content_type = b"", ""
        if "invocation_id" in shown:
            reply.invocation_id = shown["invocation_id"]
            if not runs.filter(id=reply.invocation_id).exists():
                continue
        elif shown.get("guidance"):
            given = guidance.filter(text=shown["guidance"][0]["text"], delivered_at__gte=reply.created_at)
            reply.invocation_id = given.order_by("delivered_at").values_list("invocation", flat=True).first()
            if reply.invocation_id is None:
                continue
        reply.save(force_insert=True)


class Migration(migrations.Migration):
    dependencies = [("runs", "0014_replies_by_reference")]

    operations = [migrations.RunPython(shrink, migrations.RunPython.noop)]
