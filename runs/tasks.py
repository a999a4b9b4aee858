"""The Celery tasks. Their names are stored in the broker, so they must not change."""

import logging
from collections.abc import Callable
from contextlib import suppress

from celery import shared_task
from django.db import InterfaceError, OperationalError, connection
from django.utils.module_loading import import_string

from runs.actions.leases import Lease, LeaseLost, claim, fail
from runs.masking.logs import masking_tracebacks
from runs.masking.readers import Reader
from runs.models import Driver
from runs.worker import lease_renewal

logger = logging.getLogger(__name__)

# By name, to keep their SDKs off the start-up path. Each is a `drive(lease)` that returns once it has
# suspended, ended or released the run.
DRIVERS: dict[str, str] = {Driver.HOSTED: "runs.hosted.driver.drive", Driver.AGUI: "runs.agui.driver.drive"}


@shared_task(name="runs.advance")
def advance(invocation_id: str) -> None:
    """Advance a queued run until it suspends or ends. The task is safe to send any number of times."""
    try:
        if not lease_renewal.is_stopping() and (lease := claim(invocation_id)):
            with lease_renewal.renewing(lease), suppress(LeaseLost):
                _drive(lease)
    except (OperationalError, InterfaceError) as error:
        logger.warning(
            "Run %s lost the database, and will resume when its lease expires: %s", invocation_id, error
        )
    finally:
        connection.close()


def _drive(lease: Lease) -> None:
    with masking_tracebacks(lambda: Reader().masker_of(lease.invocation.id)):
        try:
            drive: Callable[[Lease], None] = import_string(DRIVERS[lease.invocation.driver])
            drive(lease)
        except (OperationalError, InterfaceError):
            raise
        except Exception as error:
            logger.exception("Run %s failed", lease.invocation.id)
            fail(lease, f"{type(error).__name__}: {error}")


@shared_task(name="runs.import_upload")
def import_upload(upload_id: str) -> None:
    try:
        import_string("runs.importers.uploads.work_on")(upload_id)
    finally:
        connection.close()
