"""The Gradio page, under the module path that smolagents uses."""

from hutch._gradio.chat import GradioUI, stream_to_gradio

__all__ = ["GradioUI", "stream_to_gradio"]
