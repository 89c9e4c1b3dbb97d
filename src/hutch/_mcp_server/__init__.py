"""The sandbox and tools, served over MCP."""
