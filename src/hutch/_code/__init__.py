"""Running code with tools: `CodeSession`, the gate that every call passes, and replay."""
