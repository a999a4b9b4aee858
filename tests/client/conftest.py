from concurrent.futures import ThreadPoolExecutor
from contextvars import Context

import pytest

from runs.models import Invocation, State
from sayso_client import Sayso
from tests.support.environments import client_environment
from tests.support.inbox_by_api import Desk
from tests.support.processes import Process


@pytest.fixture
def sayso(live_server, transactional_db, agent):
    """A client of Django's test server: real HTTP, but polls return at once. `site` is the whole product."""
    return Sayso(live_server.url, agent.token, retry_for=60)


@pytest.fixture
def desk(transactional_db, reviewer):
    return Desk(reviewer)


@pytest.fixture
def background(desk):
    """Runs the agent's side in a thread, while the test plays the reviewer."""
    with ThreadPoolExecutor(4) as pool:
        yield lambda function, *args, **kwargs: pool.submit(Context().run, function, *args, **kwargs)
        for run in Invocation.objects.exclude(
            state=State.COMPLETED
        ):  # After a failure, a thread still waits.
            desk.api.post(f"/invocations/{run.id}/abort")


@pytest.fixture
def launch(sayso, desk, agent, model, tmp_path):
    def start(python, script, *arguments):
        environment = client_environment(sayso.connection.url, agent, HOME=str(tmp_path))
        desk.agent = Process(
            [python, script, *arguments], tmp_path / "agent.log", env=environment, cwd=tmp_path
        )

    yield start
    if desk.agent:
        desk.agent.stop()
        print(desk.agent.output)
