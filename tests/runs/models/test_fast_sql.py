"""The plain SQL must give what the ORM gives, to the type of each value."""

import pytest
from django.db import transaction

from runs.actions.events import emit
from runs.actions.locks import lock
from runs.hosted.delegation import start_child
from runs.models import AuditEntry, Block, HitlRequest, Invocation, Token, fast_sql
from runs.models.blocks import with_data
from runs.protocol.events import BlockEvent
from tests.support.runs import ask, external_run


def values_of(row):
    return {field.attname: repr(getattr(row, field.attname)) for field in row._meta.fields}


@pytest.fixture
def run(agent):
    run = external_run(agent)
    ask(run)
    with transaction.atomic():
        emit(lock(run), [BlockEvent(name, data={"content": name}) for name in "abc"])
        start_child(lock(run), "helper", "Help.", under="a")
    return run


@pytest.mark.parametrize("model", [Invocation, HitlRequest, Block, AuditEntry, Token])
def test_rows_equal_the_orms(run, model):
    stored = list(model.objects.all())
    assert stored
    for row in stored:
        assert values_of(fast_sql.row(model, id=row.pk)) == values_of(row)


def test_a_list_stands_for_any_of_its_items(run):
    found = fast_sql.rows(Block, invocation=run.id, block_id=["a", "c", "z"], defer="snapshot")
    assert sorted(block.block_id for block in found) == ["a", "c"]
    assert found[0].get_deferred_fields() == {"snapshot"}
    assert fast_sql.rows(Block, block_id=[]) == []


def test_text_streamed_one_delta_at_a_time_is_whole(run):
    for _ in range(30):
        with transaction.atomic():
            emit(lock(run), [BlockEvent("a", "delta", {"content": " word"})])
    (block,) = with_data(run.blocks.filter(block_id="a"))
    assert block.data == {"content": "a" + " word" * 30}
