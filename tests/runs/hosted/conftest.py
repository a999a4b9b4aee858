import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.db import connection

from runs.agent import Agent, tool
from runs.worker import lease_renewal
from tests.support import agents
from tests.support.model import Turn
from tests.support.runs import work


@pytest.fixture(autouse=True)
def _threads_share_the_database(transactional_db):
    pass


@pytest.fixture
def host(monkeypatch, model):
    return partial(agents.host, monkeypatch)


@pytest.fixture
def refunds(host):
    """The refunds made by the agent `support`, whose `refund` is gated and whose `look_up` is not."""
    made = []

    @tool(requires_permission=True, risk="high", permission_message="Refund {amount} on {order_id}?")
    def refund(order_id: str, amount: float) -> str:
        """Refund part of an order."""
        made.append((order_id, amount))
        return f"Refunded {amount}."

    @tool
    async def look_up(order_id: str) -> dict:
        return {"order_id": order_id, "total": 480}

    host(Agent(name="support", instructions="Help.", tools=[refund, look_up]))
    return made


@pytest.fixture
def worker():
    """`worker()` works in the background until nothing is queued, with leases watched as in a real one."""
    over = threading.Event()

    def watch():
        while not over.wait(0.05):
            lease_renewal.check_leases()
            connection.close()

    with ThreadPoolExecutor() as pool:
        pool.submit(watch)
        yield lambda: pool.submit(work)
        over.set()


@pytest.fixture
def one_tool(host, model, reviewer):
    """Run an agent that calls one tool once, and then ends."""

    def run(function, **arguments):
        host(Agent(name="solo", tools=[function]))
        model.play(
            Turn(calls=[(getattr(function, "name", None) or function.__name__, arguments)]), Turn("Done.")
        )
        return agents.run_agent(reviewer, "solo")

    return run
