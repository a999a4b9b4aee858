"""Every hook and sweep job of this app, in order. `urls.py` has its addresses."""

from django.apps import AppConfig
from django.db.models.signals import post_delete, post_migrate, post_save

from runs import hooks
from runs.hooks import Stage


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        # Imported here, because they need the models, which Django loads after this file.
        from runs.actions.budgets import forget_budget_question, wake_descendants
        from runs.actions.calls import close_turn
        from runs.actions.checkpoints import offer_callback, settle_checkpoint
        from runs.actions.external import end_with_last_request
        from runs.actions.indexing import index_later, index_quiet_runs
        from runs.actions.replies import forget_old_replies
        from runs.actions.silence import fail_abandoned_runs, mark_silent_runs
        from runs.actions.sweep import expire_requests, recover_lapsed_leases, resend_wake_ups
        from runs.actions.uploads import recover_uploads
        from runs.agent.gating import check_tool_edit
        from runs.agent.teams.planning import check_plan_edit
        from runs.live.sign_outs import announce_changed_user, announce_ended_session
        from runs.models.planner import inform_planner

        hooks.check_edit.connect(check_tool_edit, check_plan_edit)
        hooks.request_opened.connect(offer_callback)
        hooks.request_resolved.connect(settle_checkpoint, wake_descendants)
        hooks.request_resolved.connect(end_with_last_request, stage=Stage.FOLLOW_UP)
        hooks.run_ended.connect(close_turn, forget_budget_question)
        hooks.run_ended.connect(index_later, stage=Stage.RECORD)
        hooks.sweep.connect(
            recover_lapsed_leases,
            expire_requests,
            resend_wake_ups,
            mark_silent_runs,
            fail_abandoned_runs,
            recover_uploads,
            forget_old_replies,
        )
        hooks.sweep.connect(index_quiet_runs, stage=Stage.RECORD)

        post_delete.connect(announce_ended_session, sender="sessions.Session")
        post_save.connect(announce_changed_user, sender="auth.User")
        post_delete.connect(announce_changed_user, sender="auth.User")
        post_migrate.connect(inform_planner, sender=self)
