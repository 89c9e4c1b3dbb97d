import pytest

from hutch import ActionStep, AgentExecutionError, TaskStep, ToolCall
from hutch._parsing.repeats import repeated_failure_note


def failed(number, **action):
    return ActionStep(number, error=AgentExecutionError("no"), **action)


@pytest.mark.parametrize(
    ("first", "again", "other"),
    [
        ({"code_action": "f('a')"}, {"code_action": '# Again.\nf( "a" )'}, {"code_action": "f('b')"}),
        ({"code_action": "f("}, {"code_action": "f("}, {"code_action": "g("}),
        ({"model_output": "Hm."}, {"model_output": "Hm."}, {"model_output": "Well."}),
        (
            {"tool_calls": [ToolCall("f", {"a": 1, "b": 2}, "1")]},
            {"tool_calls": [ToolCall("f", {"b": 2, "a": 1}, "2")]},
            {"tool_calls": [ToolCall("f", {"a": 2, "b": 1}, "3")]},
        ),
    ],
)
def test_only_the_same_action_failing_again_on_the_same_task_is_noted(first, again, other):
    assert "in step 1," in repeated_failure_note(failed(3, **again), [failed(1, **first), failed(2, **other)])
    assert repeated_failure_note(failed(2, **other), [failed(1, **first)]) is None
    assert repeated_failure_note(failed(2, **again), [ActionStep(1, **first)]) is None
    assert repeated_failure_note(ActionStep(2, **again), [failed(1, **first)]) is None
    assert repeated_failure_note(failed(1, **again), [failed(1, **first), TaskStep("next")]) is None
