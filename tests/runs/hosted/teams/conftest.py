import pytest

from runs.agent import Agent, Team
from tests.support.agents import host
from tests.support.plans import crew_script


@pytest.fixture
def crew(transactional_db, model, monkeypatch):
    """`crew(*turns, **options)` hosts the team `crew`, whose model takes those turns."""

    def assemble(*turns, **options):
        members = [Agent("scout", "Member."), Agent("writer", "Member.")]
        host(monkeypatch, Team("crew", "Leader.", sub_agents=members, **options))
        model.script = crew_script(*turns)

    return assemble
