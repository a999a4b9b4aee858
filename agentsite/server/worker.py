"""A real Celery worker, in threads of this process."""

import logging
import os
import sys
import threading

from django.conf import settings

from agentsite.celery import app
from runs.worker import lease_renewal, sweep

logger = logging.getLogger(__name__)


def share_the_core() -> None:
    # A thread gives up the GIL at each query. By default it may wait 5 ms to have it back from a busy one.
    sys.setswitchinterval(0.001)


def start() -> None:
    share_the_core()
    app.loader.import_default_modules()
    controller = app.WorkController(
        pool_cls="threads",
        concurrency=settings.SAYSO_THREADS,
        without_heartbeat=True,
        without_mingle=True,
        without_gossip=True,
    )

    def work() -> None:
        try:
            controller.start()
        finally:
            # Better to be restarted than to look alive while no run advances.
            logger.critical("The Celery worker stopped.")
            os._exit(1)

    threading.Thread(target=work, name="celery", daemon=True).start()
    lease_renewal.start()
    sweep.start()
