"""Connects logging, traces and health checks to the hooks of `runs`."""

from django.apps import AppConfig

from runs import hooks
from runs.hooks import Stage


class SiteConfig(AppConfig):
    name = "agentsite"

    def ready(self) -> None:
        # Imported here, because they need the models, which Django loads after this file.
        from agentsite.monitoring.health import report_worker
        from agentsite.monitoring.logs import log_request, log_run
        from agentsite.monitoring.traces import export_later

        hooks.request_opened.connect(log_request, stage=Stage.RECORD)
        hooks.request_resolved.connect(log_request, stage=Stage.RECORD)
        hooks.run_ended.connect(log_run, export_later, stage=Stage.RECORD)
        hooks.sweep.connect(report_worker)
