"""What the run list and pruning need to know of labels."""

from collections.abc import Callable
from functools import partial
from typing import Any

from django.db.models import Exists, OuterRef, Q

from reviews.labelling.blindness import may_see
from reviews.models.annotations import Annotation, Comparison, Label
from reviews.models.batches import BatchItem
from runs.models import Caller

_SAYS_SOMETHING = (
    ~Q(label="") | ~Q(note="") | ~Q(scores={}) | Q(rating__isnull=False) | Q(correction__isnull=False)
)


def _has(condition: Q, by: Caller | None) -> Exists:
    # Not narrowed by project: SQLite would pick that index, and read it whole for every run.
    visible = may_see(by, Annotation) if by else Q()
    return Exists(Annotation.objects.filter(condition, visible, invocation=OuterRef("pk")))


# The values of the run list's `label` filter, each with its condition on a run.
LABEL_FILTERS: dict[str, Callable[[Caller | None], Any]] = {
    **{label: partial(_has, Q(label=label)) for label in Label.values},
    "any": partial(_has, _SAYS_SOMETHING),
    "none": lambda by: ~_has(_SAYS_SOMETHING, by),
}
# Pruning keeps a run that one of these columns refers to.
KEPT_BY = [
    (Annotation, "invocation"),
    (Comparison, "a"),
    (Comparison, "b"),
    (BatchItem, "invocation"),
    (BatchItem, "other"),
]
