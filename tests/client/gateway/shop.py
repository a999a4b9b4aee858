"""A server on the official SDK, for what the public servers do not use. With a port, it serves HTTP."""

import os
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import InputRequiredResult
from pydantic import Field

server = MCPServer("shop")


def log(line):
    with Path("ran").open("a") as file:
        print(line, file=file)


@server.tool()
async def refund(
    order: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Order"})], ctx: Context
) -> str:
    log(order)
    await ctx.report_progress(0, 1, "Refunding")
    while Path("hold").exists():
        await anyio.sleep(0.05)
    return f"Refunded {order}. Token: {os.environ.get('SAYSO_TOKEN')}. Key: {os.environ.get('SHOP_KEY')}."


@server.tool()
def ship(order: str, ctx: Context) -> str | InputRequiredResult:
    if ctx.request_state != "asked":
        return InputRequiredResult(request_state="asked")
    log(order)
    return f"Shipped {order}."


@server.tool()
def crash() -> str:
    os._exit(1)


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
