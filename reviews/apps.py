"""Every hook and sweep job of this app, and what it adds to `runs`, in order. `urls.py` has its addresses."""

from functools import partial

from django.apps import AppConfig

from runs import hooks
from runs.hooks import Stage


class ReviewsConfig(AppConfig):
    name = "reviews"

    def ready(self) -> None:
        # Imported here, because they need the models, which Django loads after this file.
        from reviews.actions.answers import submit
        from reviews.actions.claims import release_request, release_reviewers_claims
        from reviews.actions.exports import delete_abandoned_snapshots
        from reviews.actions.labelled_runs import KEPT_BY, LABEL_FILTERS
        from reviews.actions.outbox import notify_of_request, notify_of_run, wake_senders
        from reviews.actions.routing import remind_and_escalate, route
        from reviews.actions.teams import describe_leaving, forget_reviewer
        from reviews.actions.trajectories import FORMAT
        from reviews.hooks import request_escalated, request_reminded
        from reviews.models.notifications import News
        from runs.actions.retention import ANNOTATED_BY
        from runs.importers.registry import register_format
        from runs.search.filters import LABELS

        hooks.submit_answer.connect(submit)
        hooks.request_opened.connect(route)
        hooks.request_resolved.connect(release_request)
        hooks.reviewer_left.connect(release_reviewers_claims, forget_reviewer)
        hooks.describe_reviewer_leaving.connect(describe_leaving)
        hooks.sweep.connect(remind_and_escalate, delete_abandoned_snapshots)

        hooks.request_opened.connect(partial(notify_of_request, News.OPENED), stage=Stage.NOTIFY)
        hooks.request_resolved.connect(partial(notify_of_request, News.RESOLVED), stage=Stage.NOTIFY)
        request_reminded.connect(partial(notify_of_request, News.REMINDED), stage=Stage.NOTIFY)
        request_escalated.connect(partial(notify_of_request, News.ESCALATED), stage=Stage.NOTIFY)
        hooks.run_ended.connect(notify_of_run, stage=Stage.NOTIFY)
        hooks.sweep.connect(wake_senders, stage=Stage.NOTIFY)

        register_format(FORMAT)
        LABELS.update(LABEL_FILTERS)
        ANNOTATED_BY.extend(KEPT_BY)
