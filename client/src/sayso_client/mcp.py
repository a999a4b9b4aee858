"""`sayso-mcp`: serve MCP on stdio in front of another server, and gate its tool calls."""

import argparse
import asyncio
import importlib.util
import os
import signal
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

from sayso_client.client import AsyncSayso
from sayso_client.encoding import Json
from sayso_client.errors import SaysoError
from sayso_client.hooks.credentials import find_credentials

SERVER_ENDED = "The MCP server ended the connection."


def _parse(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="sayso-mcp",
        usage="%(prog)s [--name NAME] (-- COMMAND [ARGUMENT ...] | --url URL)",
        description="Serve MCP on stdio in front of another server. Each tool call waits for approval.",
        epilog="Reads SAYSO_URL and SAYSO_TOKEN, or else what `sayso-hook install` saved.",
    )
    parser.add_argument("--name", help="the agent name that rules match (default: the program or the host)")
    parser.add_argument("--url", help="a server that speaks Streamable HTTP")
    parser.add_argument(
        "--header",
        action="append",
        default=[],
        metavar="'NAME: VALUE'",
        help="with --url: sent to that server",
    )
    parser.add_argument("command", nargs="*", help=argparse.SUPPRESS)
    options = parser.parse_args(argv)
    if bool(options.url) == bool(options.command):
        parser.error("give either the server's command after --, or its --url")
    address = urlsplit(options.url or "")
    if options.url and not (address.scheme in ("http", "https") and address.hostname):
        parser.error("--url must look like https://mcp.example.com/mcp")
    if options.header and not (options.url and all(":" in header for header in options.header)):
        parser.error("--header goes with --url, and looks like 'Authorization: Bearer TOKEN'")
    options.name = options.name or address.hostname or Path(options.command[0]).name
    return options


@asynccontextmanager
async def _connect(options: argparse.Namespace) -> AsyncIterator[Any]:
    import httpx2
    from mcp.client.stdio import StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if options.url:
        headers = [tuple(part.strip() for part in header.split(":", 1)) for header in options.header]
        # The client decides how long a call may take, and how large its result may be.
        async with (
            httpx2.AsyncClient(headers=dict(headers), timeout=httpx2.Timeout(30, read=None)) as http,
            streamable_http_client(
                options.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
            ) as streams,
        ):
            yield streams
    else:
        # The server gets the variables that were set for it, but not the gateway's token.
        environment = {name: value for name, value in os.environ.items() if name != "SAYSO_TOKEN"}
        program, *arguments = options.command
        async with stdio_client(
            StdioServerParameters(command=program, args=arguments, env=environment)
        ) as streams:
            yield streams


async def _lines(queue: asyncio.Queue[str | None]) -> AsyncIterator[str]:
    """Standard input, until None is queued. The SDK's own reader would keep the process from exiting."""
    loop = asyncio.get_running_loop()

    def read() -> None:
        with suppress(RuntimeError), open(0, encoding="utf-8", errors="replace", closefd=False) as stdin:
            for line in stdin:
                loop.call_soon_threadsafe(queue.put_nowait, line)
            loop.call_soon_threadsafe(queue.put_nowait, None)

    threading.Thread(target=read, name="sayso-stdin", daemon=True).start()
    while (line := await queue.get()) is not None:
        yield line


async def _serve(sayso: AsyncSayso, options: argparse.Namespace) -> str | None:
    """Relay until either side ends. Return the error, unless it was the client that left."""
    from mcp.server.stdio import stdio_server

    from sayso_client.mcp_gateway import Gateway
    from sayso_client.mcp_upstream import Upstream, wrap

    queue: asyncio.Queue[str | None] = asyncio.Queue()
    stopped = asyncio.Event()
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(stopped.set))
    stdin: Any = _lines(queue)
    async with _connect(options) as (from_server, to_server), stdio_server(stdin) as (from_client, to_client):

        async def send(message: Json) -> None:
            await to_client.send(wrap(message))

        gateway = Gateway(sayso, options.name, Upstream(to_server), send)
        client = asyncio.create_task(gateway.read_client(from_client))
        server = asyncio.create_task(gateway.read_server(from_server))
        tasks = [client, server, asyncio.create_task(stopped.wait())]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        failure = next(filter(None, (task.exception() for task in done)), None)
        error = SERVER_ENDED if server in done else None
        error = f"The relay failed: {failure!r}" if failure else error
        client.cancel()
        await gateway.close(error)
        for task in tasks:
            task.cancel()
        queue.put_nowait(None)
        await from_client.aclose()
        await to_client.aclose()
    return error


def main(argv: list[str] | None = None) -> NoReturn:
    options = _parse(argv)
    error: object
    if importlib.util.find_spec("mcp") is None:
        error = "Install the extra, on Python 3.11 or later: pip install 'sayso-client[mcp]'"
    else:
        try:
            error = asyncio.run(_serve(AsyncSayso(*find_credentials()), options))
        except SaysoError as refusal:
            error = refusal
        except OSError as failure:
            error = f"The MCP server could not be started: {failure}"
    sys.exit(f"sayso-mcp: {error}" if error else 0)


if __name__ == "__main__":
    main()
