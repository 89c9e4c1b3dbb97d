"""Code agents that run real CPython in a kernel sandbox, with live tools.

The public names are listed in `__init__.pyi`; each is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
_SMOLAGENTS_MODULES = [
    "agent_types",
    "agents",
    "default_tools",
    "gradio_ui",
    "local_python_executor",
    "mcp_client",
    "memory",
    "models",
    "monitoring",
    "remote_executors",
    "tools",
    "utils",
]
# `from hutch import *` must not replace a program's own `tools` or `memory`.
__all__ = [name for name in __all__ if name not in _SMOLAGENTS_MODULES]
__version__ = "0.1.0"
