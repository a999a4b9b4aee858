import pytest

from tests.support.remote_agents import Playback, Remote


@pytest.fixture
def remote(transactional_db, admin):
    return Remote(admin)


@pytest.fixture
def server():
    playback = Playback()
    yield playback
    playback.close()


@pytest.fixture
def play(remote, server):
    """Start a run of an agent that gives these replies. `options` are those of its registration."""

    def start(*replies, **options):
        server.replies = replies
        return remote.register(server.url, **options).start()

    return start
