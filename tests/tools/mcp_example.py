"""A real MCP server for the tests: over standard input, or over HTTP on the port that is given."""

import os
import sys
from pathlib import Path

from mcp.server import MCPServer

server = MCPServer("example")


@server.tool()
def look_up(query: str, shelf: int = 0) -> str:
    if query == "fail":
        raise ValueError("the index is offline")
    if query == "crash once" and not Path("crashed").exists():
        Path("crashed").touch()
        os._exit(1)
    return os.environ.get(query, f"{query} is on shelf {shelf}")


if __name__ == "__main__":
    if sys.argv[1:]:
        server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
    else:
        server.run()
