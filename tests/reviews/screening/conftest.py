import pytest

from tests.support.screening import by_amount, turn_on
from tests.support.teams import add_rule


@pytest.fixture
def screening(admin, model):
    """Screening is on, and its model calls refunds under 100 safe."""
    model.script = by_amount
    turn_on(admin)
    return model


@pytest.fixture
def rule(admin, screening):
    return add_rule(admin, "allow", screened=True, spot_check=0, name="Screened")
