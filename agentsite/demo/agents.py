"""The demo's sample agents. They are written as any user's would be."""

from typing import Annotated

from pydantic import Field

from agentsite.demo.shop import query, scratch
from runs.agent import Agent, Team, ToolContext, ToolResult, tool


@tool(idempotent=True)
def look_up_order(order_id: str) -> ToolResult | str:
    """List an order's items, and what has been refunded."""
    items = query("SELECT item, price FROM items WHERE order_id = ?", order_id)
    if not items:
        return ToolResult(f"There is no order {order_id}.", is_error=True)
    refunded = sum(row["amount"] for row in query("SELECT amount FROM refunds WHERE order_id = ?", order_id))
    listed = "; ".join(f"{row['item']} {row['price']:.2f}" for row in items)
    return f"{listed}. Paid {sum(row['price'] for row in items):.2f}, refunded {refunded:.2f}."


@tool(idempotent=True)
def read_policy() -> str:
    """Read the shop's refund policy."""
    return "A damaged item is refunded at its own price within 30 days, or replaced."


@tool(requires_permission=True, risk="high")
def refund(order_id: str, amount: Annotated[float, Field(gt=0)]) -> ToolResult | str:
    """Refund all or part of an order."""
    stored = query(
        "INSERT INTO refunds SELECT ?1, ?2 WHERE ?2 <= (SELECT total(price) FROM items WHERE order_id = ?1)"
        " - (SELECT total(amount) FROM refunds WHERE order_id = ?1) RETURNING amount",
        order_id,
        amount,
    )
    if not stored:
        return ToolResult(f"Order {order_id} has less than {amount:.2f} left to refund.", is_error=True)
    return f"Refunded {amount:.2f} on order {order_id}."


@tool(idempotent=True)
def list_files() -> str:
    """List the scratch folder's files, with their sizes."""
    files = sorted(path for path in scratch().rglob("*") if path.is_file())
    return "\n".join(
        f"{path.relative_to(scratch()).as_posix()} {path.stat().st_size} bytes" for path in files
    )


@tool(idempotent=True)
def read_file(path: str) -> str:
    """Read a file of the scratch folder."""
    return scratch(path).read_text()


@tool(requires_permission=True, risk="medium", idempotent=True)
def write_file(path: str, content: str, old_content: str = "") -> ToolResult | str:
    """Write a file in the scratch folder. To replace one, give its present text as old_content."""
    if old_content and not (scratch(path).is_file() and scratch(path).read_text() in (old_content, content)):
        return ToolResult(f"{path} has changed since it was read. Read it again.", is_error=True)
    scratch(path).parent.mkdir(parents=True, exist_ok=True)
    scratch(path).write_text(content)
    return f"Wrote {path}."


@tool(idempotent=True)
def delete_old_logs() -> str:
    """Delete the rotated logs. Get a person's confirmation first."""
    old = list(scratch("logs").glob("*.old"))
    for path in old:
        path.unlink()
    return f"Deleted {len(old)} old logs."


@tool(idempotent=True)
def sum_sales(context: ToolContext) -> str:
    """Sum the sales by category."""
    rows = query("SELECT category, total(price) AS sales FROM items GROUP BY 1 ORDER BY 2 DESC")
    context.table(["Category", "Sales"], [[row["category"], f"{row['sales']:.2f}"] for row in rows])
    return "Sales: " + ", ".join(f"{row['category']} {row['sales']:.2f}" for row in rows) + "."


@tool(idempotent=True)
def sum_refunds() -> str:
    """Count and sum the refunds."""
    (row,) = query("SELECT count(*) AS count, total(amount) AS amount FROM refunds")
    return f"Refunds: {row['count']}, for {row['amount']:.2f} in all."


support = Agent(
    name="support",
    description="Answers customers and refunds orders.",
    instructions="You are support for a sample shop. Read the order and the policy before you refund.",
    tools=[look_up_order, read_policy, refund],
    memory=True,
)
ops = Agent(
    name="ops",
    description="Reads and writes files.",
    instructions="You are ops for a sample shop, and keep its files. Confirm before you delete any.",
    tools=[list_files, read_file, write_file, delete_old_logs],
)
analyst = Agent(
    name="analyst",
    description="Sums sales and refunds.",
    instructions="You are analyst for a sample shop. Report its figures briefly.",
    tools=[sum_sales, sum_refunds],
)
reporting = Team(
    name="reporting",
    instructions="You are reporting for a sample shop, and produce its reports.",
    sub_agents=[analyst, ops],
)
