"""What exists only because smolagents programs import it."""
