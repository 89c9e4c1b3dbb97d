"""The tool that ends a run."""

from typing import Any

from hutch._tools.tool import Tool


class FinalAnswerTool(Tool):
    """Whatever `forward` returns is the run's answer. Subclass it to take other inputs, or to reshape it."""

    name = "final_answer"
    description = "End the task with this answer."
    inputs = {"answer": {"type": "any", "description": "The answer itself."}}
    output_type = "any"

    def forward(self, answer: Any) -> Any:
        return answer
