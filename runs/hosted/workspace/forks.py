"""A fork starts with the files as they were at its cut."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from typing import Any

from django.db import transaction

from runs.actions.forks import fork
from runs.conversation.history import Exchange, entries_of
from runs.models import Invocation, Message
from runs.models.workspaces import ChangeSet, WorkspaceSnapshot
from runs.protocol.strict_json import Json
from runs.workspace.history import OF_THE_COPY, Kind, snapshots_of


@transaction.atomic
def fork_with_files(
    source: Invocation, bodies: Sequence[Json], exchanges: list[Exchange], keep: int, **options: Any
) -> Invocation:
    """`bodies` begin with the messages of the first `keep` of the source's `exchanges`.

    `options` are those of `fork`. No content is copied: the fork's snapshots share the source's.
    """
    run = fork(source, bodies, **options)
    earlier = snapshots_of(source, [*OF_THE_COPY, Kind.APPLIED])
    if not (snapshots := list(earlier)):
        return run
    # Pruning the source takes these locks too, so it cannot free what the fork is about to use.
    list(
        ChangeSet.objects.filter(pk__in=earlier.values("change_set"))
        .order_by("pk")
        .select_for_update(no_key=True)
    )
    pairs = zip(entries_of(exchanges[:keep]), run.messages.order_by("index"), strict=False)
    copies = [(old, new.pk) for old, new in pairs if isinstance(old, Message)]
    end = exchanges[keep].message.pk if keep < len(exchanges) else _first_message_after(source)
    kept = [each for each in snapshots if each.after_message < end]
    # A revert belongs with the message that tells the model of it, which follows its turn's results.
    last_told = max((old.pk for old, _ in copies if old.role == "user"), default=0)
    while kept and kept[-1].kind == Kind.REVERT and kept[-1].after_message >= last_told:
        kept.pop()
    old_ids = [old.pk for old, _ in copies]
    for snapshot in kept:
        position = bisect_right(old_ids, snapshot.after_message)
        snapshot.after_message = copies[position - 1][1] if position else 0
        snapshot.pk, snapshot.invocation, snapshot.call, snapshot.step = None, run, None, 0
    WorkspaceSnapshot.objects.bulk_create(kept)
    return run


def _first_message_after(run: Invocation) -> float:
    """The id of the first message that the session's conversation got after the run's last."""
    messages = Message.objects.filter(invocation__session=run.session_id, invocation__parent=None)
    last = run.messages.order_by("index").values_list("pk", flat=True).last() or 0
    return messages.filter(pk__gt=last).order_by("pk").values_list("pk", flat=True).first() or math.inf
