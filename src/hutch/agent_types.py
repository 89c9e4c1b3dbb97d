"""Text, images and audio as results, under the module path that smolagents uses."""

from hutch._values.media import AgentAudio, AgentImage, AgentText, AgentType

__all__ = ["AgentAudio", "AgentImage", "AgentText", "AgentType"]
