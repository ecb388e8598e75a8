"""The cheapest tool there can be, on the official Python SDK's default HTTP server. Takes a port."""

import sys

from mcp.server import MCPServer

server = MCPServer("echo")


@server.tool()
async def echo(text: str) -> str:
    return text


server.run("streamable-http", port=int(sys.argv[1]))
