"""An agent as a Gradio chat."""
