"""The data that every layer shares: messages, steps, results and errors."""
