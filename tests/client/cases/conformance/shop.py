"""What the conformance agents share. Each runs in its framework's environment, outside any `sayso.run`.

The agent `billing` has `refund`, which it marks as its framework does, `look_up`, `close` and `delegate`.
Its gate also names `wipe`, which only its sub-agent has. The sub-agent knows nothing of Sayso.
"""

import asyncio
import inspect

from sayso_client import Aborted

PROMPT, HELPER_PROMPT = "You handle refunds.", "You are the helper."


def ran(text):
    print(f"ran: {text}\n", end="")
    return f"Did {text}."


def refund(order_id: str, amount: float) -> str:
    """Refund part of an order."""
    return ran(f"refund {order_id} {amount:.0f}")


def look_up(order_id: str) -> str:
    """Read an order."""
    return ran(f"look_up {order_id}")


def close(order_id: str) -> str:
    """Close an order."""
    return ran(f"close {order_id}")


def wipe(order_id: str) -> str:
    """Delete an order."""
    return ran(f"wipe {order_id}")


def serve(work):
    async def main():
        for task in ("Sort out the orders.", "Be aborted."):
            try:
                if inspect.iscoroutinefunction(work):
                    await work(task)
                else:
                    await asyncio.to_thread(work, task)
            except Aborted:
                print("raised: Aborted")

    asyncio.run(main())
