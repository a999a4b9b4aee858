"""The official client. It makes the given calls through a command, and prints what it saw as JSON."""

import json
import os
import sys

import anyio
from mcp import Client, MCPError, StdioServerParameters


async def main(mode, command, calls):
    server = StdioServerParameters(command=command[0], args=command[1:], env=dict(os.environ))
    seen = {"results": []}

    async with Client(server, mode=mode) as client:
        seen["tools"] = [tool.name for tool in (await client.list_tools()).tools]
        seen["version"] = client.protocol_version
        for name, arguments, *timeout in calls:
            try:
                result = await client.call_tool(name, arguments, *timeout)
                seen["results"].append([result.is_error, "\n".join(part.text for part in result.content)])
            except MCPError as error:
                seen["results"].append([None, str(error)])
                print("FAILED", name, flush=True)
    print("SEEN", json.dumps(seen))


anyio.run(main, *json.loads(sys.argv[1]))
