from importlib import import_module

from django.apps import AppConfig
from django.db.models.signals import post_delete, post_migrate, post_save

from runs.discovery import modules_in


class RunsConfig(AppConfig):
    name = "runs"

    def ready(self) -> None:
        modules_in("runs.actions")  # Importing them fills the hooks.
        import_module("runs.agent.gating")  # It checks edits, in a process that only serves too.
        sign_outs = import_module("runs.live.sign_outs")
        post_delete.connect(sign_outs.announce_ended_session, sender="sessions.Session")
        post_save.connect(sign_outs.announce_changed_user, sender="auth.User")
        post_delete.connect(sign_outs.announce_changed_user, sender="auth.User")
        post_migrate.connect(import_module("runs.models.planner").inform_planner, sender=self)
