"""One worker's spell on a hosted run, from its claim until it suspends or ends."""

import time

from django.conf import settings

from runs.actions.leases import Lease
from runs.agent.agents import Agent
from runs.conversation.history import History
from runs.hosted.providers import ModelSettings
from runs.models import Invocation
from runs.worker.event_buffer import EventBuffer


class RunContext(EventBuffer):
    """Nothing in it outlives the lease: all of it can be read again from the database."""

    def __init__(self, agent: Agent, lease: Lease) -> None:
        super().__init__(lease)
        self.agent = agent
        self.history = History(lease.invocation)
        self._clock = time.monotonic()

    @property
    def model(self) -> ModelSettings:
        agent = self.agent
        name = self.lease.invocation.driver_state.get("model") or agent.model or settings.SAYSO_MODEL
        return ModelSettings(name, agent.api, agent.base_url, agent.api_key_env, agent.sampling)

    def must_stop(self, run: Invocation) -> bool:
        return run.pause_requested or self.lease.draining.is_set()

    def count_time(self, run: Invocation) -> None:
        """Add to a locked run's working time. While it waits for a person, no `Work` exists to count."""
        now = time.monotonic()
        run.worked_seconds += now - self._clock
        run.save(update_fields=["worked_seconds"])
        self._clock = now
