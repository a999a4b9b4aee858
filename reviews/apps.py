"""Every hook and sweep job of this app, and what it adds to `runs`, in order. `urls.py` has its addresses."""

from functools import partial

from django.apps import AppConfig

from runs import hooks
from runs.hooks import Stage


class ReviewsConfig(AppConfig):
    name = "reviews"

    def ready(self) -> None:
        # Imported here, because they need the models, which Django loads after this file.
        from reviews.actions.claims import release_request, release_reviewers_claims
        from reviews.actions.groups import describe_leaving, forget_reviewer
        from reviews.actions.routing import remind_and_escalate, route
        from reviews.datasets.snapshots import delete_abandoned_snapshots
        from reviews.datasets.trajectory_import import FORMAT
        from reviews.evals.runner import sweep_evals
        from reviews.hooks import request_escalated, request_reminded, request_reopened, request_screened
        from reviews.labelling.visibility import KEPT_BY, LABEL_FILTERS
        from reviews.models.notifications import NotificationEvent
        from reviews.notifications.deliveries import notify_of_request, notify_of_run, wake_senders
        from reviews.notifications.slack.channels import doubt_after_restore, watch_again
        from reviews.screening.verdicts import queue_screening, suspend_overruled_rules
        from reviews.screening.work import sweep_screening
        from runs.actions.retention import ANNOTATED_BY
        from runs.importers.registry import register_format
        from runs.search.filters import LABELS

        hooks.request_opened.connect(route, queue_screening)
        hooks.request_resolved.connect(release_request, suspend_overruled_rules)
        hooks.reviewer_left.connect(release_reviewers_claims, forget_reviewer)
        hooks.describe_reviewer_leaving.connect(describe_leaving)
        hooks.sweep.connect(remind_and_escalate, delete_abandoned_snapshots, sweep_evals)
        hooks.sweep.connect(sweep_screening)

        hooks.request_opened.connect(partial(notify_of_request, NotificationEvent.OPENED), stage=Stage.NOTIFY)
        hooks.request_resolved.connect(
            partial(notify_of_request, NotificationEvent.RESOLVED), stage=Stage.NOTIFY
        )
        request_reopened.connect(partial(notify_of_request, NotificationEvent.OPENED), stage=Stage.NOTIFY)
        request_reminded.connect(partial(notify_of_request, NotificationEvent.REMINDED), stage=Stage.NOTIFY)
        request_escalated.connect(partial(notify_of_request, NotificationEvent.ESCALATED), stage=Stage.NOTIFY)
        hooks.request_resolved.connect(watch_again, stage=Stage.NOTIFY)
        request_screened.connect(watch_again, stage=Stage.NOTIFY)
        request_reopened.connect(doubt_after_restore, stage=Stage.NOTIFY)
        hooks.run_ended.connect(notify_of_run, stage=Stage.NOTIFY)
        hooks.sweep.connect(wake_senders, stage=Stage.NOTIFY)

        register_format(FORMAT)
        LABELS.update(LABEL_FILTERS)
        ANNOTATED_BY.extend(KEPT_BY)
