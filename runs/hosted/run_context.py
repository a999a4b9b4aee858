"""A worker's state while it holds a hosted run's lease."""

import time

from django.conf import settings

from runs.agent.agents import Agent
from runs.conversation.history import History
from runs.hosted.providers import ModelSettings
from runs.models import Invocation, fast_sql
from runs.protocol import state_keys
from runs.worker.event_buffer import EventBuffer


class RunContext:
    """Nothing here outlives the lease: all of it can be rebuilt from the database."""

    def __init__(self, agent: Agent, events: EventBuffer) -> None:
        self.agent, self.events, self.lease = agent, events, events.lease
        self.history = History(self.lease.invocation)
        self._clock = time.monotonic()

    @property
    def model(self) -> ModelSettings:
        agent = self.agent
        name = self.lease.invocation.driver_state.get(state_keys.MODEL) or agent.model or settings.SAYSO_MODEL
        return ModelSettings(name, agent.api, agent.base_url, agent.api_key_env, agent.sampling)

    def must_stop(self, run: Invocation) -> bool:
        return run.pause_requested or self.lease.draining.is_set()

    def count_time(self, run: Invocation) -> None:
        """Add the elapsed time to the run's working time. Hold the run's lock."""
        now = time.monotonic()
        run.worked_seconds += now - self._clock
        fast_sql.save(run, "worked_seconds")
        self._clock = now
