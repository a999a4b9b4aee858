"""What search and filters read. All of it is derived from runs, by `runs.search.index`."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection, models

from runs.models.access import Project
from runs.models.fields import ExactJSON, Name, SafeText
from runs.models.fulltext import add_words, remove_words
from runs.models.invocations import Invocation
from runs.models.masking import ANY, Masked, masks, unmasked
from runs.models.messages import stored_bodies
from runs.protocol.limits import NAME_LENGTH
from runs.protocol.strict_json import dumps

_PASSAGES_AT_A_TIME = 200


@masks(text=ANY)
class Passage(Masked):
    """Text from one part of a run, under a full-text index. Long text is several passages.

    Text that stands unchanged in a message is stored as a `span`: read it through `with_text`. Write
    passages with `add_passages` and `delete_passages`, which keep the index in step.
    """

    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="passages", db_index=False)
    key = Name(max_length=220, help_text="The part that it was taken from.")
    block_id = Name()
    caption = Name()
    text = SafeText()
    span = ExactJSON(help_text="The message's index, the key in its body, and the start and stop.")

    class Meta:
        indexes = [models.Index(fields=["invocation", "key"])]


def with_text(passages: Iterable[Passage]) -> list[Passage]:
    """Set the `text` of those that store a span."""
    listed = list(passages)
    spans = [each for each in listed if each.span]
    bodies = stored_bodies((each.invocation_id, each.span[0]) for each in spans)
    for passage in spans:
        index, key, start, stop = passage.span
        if body := bodies.get((passage.invocation_id, index)):  # Or the run was deleted meanwhile.
            passage.text = body[key][start:stop]
    return listed


class NewPassage(NamedTuple):
    key: str
    block_id: str
    caption: str
    text: str  # Storable already. With a span it is indexed, but not stored.
    span: list[Any] | None


def add_passages(run_id: UUID, new: Sequence[NewPassage]) -> None:
    """Store and index passages, as their run's only indexer."""
    # In plain SQL: a model for each row would cost as much as indexing it.
    table, run = Passage._meta.db_table, Invocation._meta.pk.get_db_prep_value(run_id, connection)
    rows = [
        (run, key, block_id, caption[:NAME_LENGTH], "" if span else text, span and dumps(span))
        for key, block_id, caption, text, span in new
    ]
    columns = (
        '("invocation_id", "key", "block_id", "caption", "text", "span") VALUES (%s, %s, %s, %s, %s, %s)'
    )
    with connection.cursor() as cursor:
        cursor.executemany(f"INSERT INTO {table} {columns}", rows)
        cursor.execute(f"SELECT id FROM {table} WHERE invocation_id = %s", [run])
        pks = sorted(pk for (pk,) in cursor.fetchall())
    add_words(Passage, zip(pks[len(pks) - len(new) :], (each.text for each in new), strict=True))


@unmasked()
def delete_passages(passages: models.QuerySet[Passage]) -> None:
    for batch in _in_batches(passages):
        remove_words(Passage, _texts(batch))
    passages.delete()


def delete_passages_of_run(instance: Invocation, **_: Any) -> None:
    """Receives `pre_delete`, when the run's messages still exist."""
    delete_passages(Passage.objects.filter(invocation=instance))


@unmasked()
def index_copied_passages() -> None:
    """Fill the empty index, after a restore has copied the rows."""
    for batch in _in_batches(Passage.objects.all()):
        add_words(Passage, _texts(batch))


def _in_batches(passages: models.QuerySet[Passage]) -> Iterator[list[int]]:
    pks = iter(sorted(passages.values_list("pk", flat=True)))
    while batch := list(islice(pks, _PASSAGES_AT_A_TIME)):
        yield batch


def _texts(pks: list[int]) -> Iterator[tuple[int, str]]:
    for passage in with_text(Passage.objects.filter(pk__in=pks).order_by("pk")):
        yield passage.pk, passage.text


class Facet(models.Model):
    """A tool that a run called, or one value of its metadata."""

    TOOL = ""  # The name under which tools are listed; no metadata key is blank.

    project = models.ForeignKey(Project, models.CASCADE, related_name="+", db_index=False)
    invocation = models.ForeignKey(Invocation, models.CASCADE, related_name="facets", db_index=False)
    name = Name()
    value = Name()

    class Meta:
        constraints = [models.UniqueConstraint(fields=["invocation", "name", "value"], name="one_facet")]
        indexes = [models.Index(fields=["project", "name", "value"])]


class IndexProgress(models.Model):
    """How much of a run is indexed."""

    invocation = models.OneToOneField(Invocation, models.CASCADE, primary_key=True, related_name="indexed")
    seq = models.PositiveBigIntegerField(default=0)
    version = models.IntegerField(default=-1)
    messages = models.PositiveIntegerField(default=0)
    secrets = models.IntegerField(default=0, help_text="How many of its session's secrets were known.")
    active_at = models.DateTimeField(null=True, help_text="The run's, when it was last indexed in full.")
    is_due = models.BooleanField(default=False, db_index=True, help_text="The run has ended since.")
