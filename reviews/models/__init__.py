"""Every module with models. Django finds only the models that are imported here."""

from reviews.models import (
    annotations,
    batches,
    evals,
    groups,
    inbox,
    notifications,
    screening,
    sign_on,
    slack,
    snapshots,
)

__all__ = [
    "annotations",
    "batches",
    "evals",
    "groups",
    "inbox",
    "notifications",
    "screening",
    "sign_on",
    "slack",
    "snapshots",
]
