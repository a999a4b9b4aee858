import pytest

from reviews.evals import runner
from runs.hosted.providers import asking


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(asking, "FIRST_WAIT_SECONDS", 0.001)
    # It would close the connection that holds the test's transaction.
    monkeypatch.setattr(runner, "release_connection", lambda: None)
