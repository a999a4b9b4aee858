from tests.conftest import *  # noqa: F403 - the proofs use the suite's fixtures
