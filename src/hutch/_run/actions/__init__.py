"""The two kinds of action: code, and tool calls."""
