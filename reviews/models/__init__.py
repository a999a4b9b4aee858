"""Every model of this app. Django finds only those that are imported here."""

from reviews.models.annotations import Annotation, AnnotationChange, Comparison
from reviews.models.batches import Batch, BatchItem, BatchTask
from reviews.models.inbox import Claim, Comment
from reviews.models.notifications import Delivery, Target
from reviews.models.snapshots import Snapshot, SnapshotPart
from reviews.models.teams import Assignment, Group, Queue, Vote

__all__ = [
    "Annotation",
    "AnnotationChange",
    "Assignment",
    "Batch",
    "BatchItem",
    "BatchTask",
    "Claim",
    "Comment",
    "Comparison",
    "Delivery",
    "Group",
    "Queue",
    "Snapshot",
    "SnapshotPart",
    "Target",
    "Vote",
]
