"""Where a worker starts on a hosted run."""

import logging

from runs.actions.leases import Lease, LeaseLost, fail
from runs.agent.team import Team
from runs.hosted import registry
from runs.hosted.loop import converse
from runs.hosted.prompts import ProviderFailed
from runs.hosted.providers import ModelError, Stopped
from runs.hosted.teams.leading import lead

logger = logging.getLogger(__name__)


def drive(lease: Lease) -> None:
    agent = registry.find(lease.invocation.agent)
    if agent is None:
        cause = f"SAYSO_AGENTS no longer has an agent named '{lease.invocation.agent}', so nothing ran."
        fail(lease, f"{cause} Restore it, restart Sayso, and retry the run.")
        return
    try:
        if isinstance(agent, Team):
            lead(agent, lease)
        else:
            converse(agent, lease)
    except Stopped:
        raise LeaseLost from None
    except ModelError as error:
        fail(lease, str(error))
    except ProviderFailed as error:
        logger.exception("A context provider of %s failed", agent.name)
        fail(lease, str(error))
