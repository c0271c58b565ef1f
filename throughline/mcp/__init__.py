"""The MCP server: transports, tool schemas and dispatch."""
