"""The handlers of the MCP tools that `mcp.schemas` declares."""
