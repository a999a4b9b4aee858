"""Blocks and passages may refer to a message's text, so triggers can no longer index passages."""

from django.db import migrations, models
from django.db.migrations.exceptions import IrreversibleError

import runs.models.fields

TOKENIZER = "tokenize='porter unicode61 remove_diacritics 2'"
FILL = "INSERT INTO runs_passage_fts(rowid, text) SELECT id, text FROM runs_passage"
ADD = "INSERT INTO runs_passage_fts(rowid, text) VALUES (new.id, new.text);"
REMOVE = "INSERT INTO runs_passage_fts(runs_passage_fts, rowid, text) VALUES ('delete', old.id, old.text);"

FORWARD = {
    "sqlite": [
        *(f"DROP TRIGGER IF EXISTS runs_passage_{name}" for name in ("added", "removed", "changed")),
        "DROP TABLE runs_passage_fts",
        f"CREATE VIRTUAL TABLE runs_passage_fts USING fts5(text, content='', columnsize=0, {TOKENIZER})",
        FILL,
    ],
    "postgresql": [
        r"""CREATE FUNCTION sayso_words(text) RETURNS tsvector LANGUAGE sql IMMUTABLE PARALLEL SAFE
            RETURN to_tsvector('sayso',
                regexp_replace(sayso_unaccent(left($1, 100000)), '[!-/:-@\[-`{-~]+', ' ', 'g'))""",
        "ALTER TABLE runs_passage ALTER COLUMN words DROP EXPRESSION",
    ],
}
BACKWARD = {
    "sqlite": [
        "DROP TABLE runs_passage_fts",
        f"""CREATE VIRTUAL TABLE runs_passage_fts USING fts5(
            text, content='runs_passage', content_rowid='id', {TOKENIZER})""",
        FILL,
        f"CREATE TRIGGER runs_passage_added AFTER INSERT ON runs_passage BEGIN {ADD} END",
        f"CREATE TRIGGER runs_passage_removed AFTER DELETE ON runs_passage BEGIN {REMOVE} END",
        f"CREATE TRIGGER runs_passage_changed AFTER UPDATE OF text ON runs_passage BEGIN {REMOVE} {ADD} END",
    ],
    "postgresql": [
        "ALTER TABLE runs_passage DROP COLUMN words",
        r"""ALTER TABLE runs_passage ADD COLUMN words tsvector GENERATED ALWAYS AS (to_tsvector('sayso',
            regexp_replace(sayso_unaccent(left(text, 100000)), '[!-/:-@\[-`{-~]+', ' ', 'g'))) STORED""",
        "CREATE INDEX runs_passage_words ON runs_passage USING gin (words)",
        "DROP FUNCTION sayso_words",
    ],
}


def run(by_vendor):
    def operation(apps, editor):
        for statement in by_vendor[editor.connection.vendor]:
            editor.execute(statement, params=None)

    return operation


def refuse_to_lose_text(apps, editor):
    for model, column in (("Block", "message_index"), ("Passage", "span")):
        rows = apps.get_model("runs", model).objects.using(editor.connection.alias)
        if rows.filter(**{f"{column}__isnull": False}).exists():
            raise IrreversibleError("Earlier releases cannot read these runs. Restore a backup instead.")


class Migration(migrations.Migration):
    dependencies = [("runs", "0018_sign_on")]
    operations = [
        migrations.RunPython(run(FORWARD), run(BACKWARD)),
        migrations.AddField(
            model_name="block",
            name="message_index",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="passage",
            name="span",
            field=runs.models.fields.ExactJSON(
                blank=True,
                help_text="The message's index, the key in its body, and the start and stop.",
                null=True,
            ),
        ),
        migrations.RunPython(migrations.RunPython.noop, refuse_to_lose_text),
    ]
