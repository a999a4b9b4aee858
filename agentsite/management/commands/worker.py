import gc
import signal
import threading
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError
from django.db import connection

from agentsite.monitoring.health import warn_of_differing_keys
from agentsite.server import serving
from runs.hosted import registry


class Command(BaseCommand):
    help = "Run agents and the sweep, in scaled mode."
    requires_system_checks: list[str] = []

    def handle(self, *args: Any, **options: Any) -> None:
        if not settings.SAYSO_SCALED:
            raise CommandError(
                "In embedded mode `sayso serve` is the worker too. "
                "Separate workers need DATABASE_URL and REDIS_URL."
            )
        agents = registry.load()
        stopping = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        warn_of_differing_keys()
        serving.start_worker()
        connection.close()
        gc.freeze()
        self.stdout.write(f"Worker ready. Agents: {', '.join(agents) or 'none'}")
        self.stdout.flush()
        stopping.wait()
        serving.stop()
