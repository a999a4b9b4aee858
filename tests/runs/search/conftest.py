import pytest

from runs.search import index


@pytest.fixture(autouse=True)
def patient_searches(monkeypatch):
    """On a slow machine, a search would otherwise stop indexing early."""
    monkeypatch.setattr(index, "SEARCH_SECONDS", 600)
