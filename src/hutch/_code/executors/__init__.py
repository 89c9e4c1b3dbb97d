"""The executors that users hold: a sandbox, with the interface of smolagents."""
