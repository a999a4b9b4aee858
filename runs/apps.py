"""Every hook and sweep job of this app, in order. `urls.py` has its addresses."""

from django.apps import AppConfig
from django.db.models.signals import post_delete, post_migrate, post_save, pre_delete

from runs import hooks
from runs.hooks import Stage


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        # Imported here, because they need the models, which Django loads after this file.
        from runs.actions.callbacks import offer_callback
        from runs.actions.replies import forget_old_replies
        from runs.external.reports import end_with_last_request
        from runs.external.silence import fail_abandoned_runs, mark_silent_runs
        from runs.hosted.budgets import forget_budget_question, wake_descendants
        from runs.hosted.permissions import check_tool_edit
        from runs.hosted.teams.planning import check_plan_edit
        from runs.hosted.tool_calls import close_turn, settle_checkpoint
        from runs.hosted.workspace.proposals import check_changes_edit
        from runs.importers.traces.building import build_due_traces
        from runs.importers.upload_state import recover_uploads
        from runs.live.sign_outs import announce_changed_user, announce_ended_session
        from runs.models.search import delete_passages_of_run
        from runs.models.sqlite_stats import store_sqlite_stats
        from runs.search.index import index_later, index_quiet_runs
        from runs.worker.sweep import expire_requests, recover_expired_leases, resend_wake_ups
        from runs.workspace.store import free_unused
        from runs.workspace.sweep import tidy_workspaces

        hooks.check_edit.connect(check_tool_edit, check_plan_edit, check_changes_edit)
        hooks.request_opened.connect(offer_callback)
        hooks.request_resolved.connect(settle_checkpoint, wake_descendants)
        hooks.request_resolved.connect(end_with_last_request, stage=Stage.FOLLOW_UP)
        hooks.run_ended.connect(close_turn, forget_budget_question)
        hooks.run_ended.connect(index_later, stage=Stage.RECORD)
        hooks.runs_deleted.connect(free_unused)
        hooks.sweep.connect(
            recover_expired_leases,
            expire_requests,
            resend_wake_ups,
            mark_silent_runs,
            fail_abandoned_runs,
            recover_uploads,
            build_due_traces,
            forget_old_replies,
            tidy_workspaces,
        )
        hooks.sweep.connect(index_quiet_runs, stage=Stage.RECORD)

        pre_delete.connect(delete_passages_of_run, sender="runs.Invocation")
        post_delete.connect(announce_ended_session, sender="sessions.Session")
        post_save.connect(announce_changed_user, sender="auth.User")
        post_delete.connect(announce_changed_user, sender="auth.User")
        post_migrate.connect(store_sqlite_stats, sender=self)
