"""The hosted driver's entry point."""

import logging

from runs.actions.leases import Lease, LeaseLost, fail
from runs.agent.team import Team
from runs.hosted import registry
from runs.hosted.loop import run_agent
from runs.hosted.prompts import ProviderFailed
from runs.hosted.providers import ModelError, Stopped
from runs.hosted.run_context import RunContext
from runs.hosted.teams.leading import run_team
from runs.worker.event_buffer import EventBuffer

logger = logging.getLogger(__name__)


def drive(lease: Lease) -> None:
    agent = registry.find(lease.invocation.agent)
    if agent is None:
        cause = f"SAYSO_AGENTS no longer has an agent named '{lease.invocation.agent}', so nothing ran."
        fail(lease, f"{cause} Restore it, restart Sayso, and retry the run.")
        return
    try:
        with EventBuffer(lease) as events:
            if isinstance(agent, Team):
                run_team(agent, RunContext(agent, events))
            else:
                run_agent(RunContext(agent, events))
    except Stopped:
        raise LeaseLost from None
    except ModelError as error:
        fail(lease, str(error))
    except ProviderFailed as error:
        logger.exception("A context provider of %s failed", agent.name)
        fail(lease, str(error))
