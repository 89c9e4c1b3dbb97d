import asyncio
import re
import threading

import pandas as pd
import pytest
from support.agents import by_turn, call, caller, code, coder

from hutch import AgentError, Budget, CodeAgent, events
from hutch.testing import ScriptedModel

HELPER = {"name": "helper", "description": "Helps."}


def test_managed_agents_of_either_kind_pass_real_values_to_any_depth():
    clerk = caller(
        call("final_answer", answer={"$variable": "frame"}), name="clerk", description="Hands things back."
    )
    helper = coder("final_answer(clerk('echo', {'frame': frame * 2}))", managed_agents=[clerk], **HELPER)
    boss = coder("final_answer(helper(task='double', additional_args={'frame': f}))", managed_agents=[helper])
    result = boss.run("go", additional_args={"f": pd.DataFrame({"a": [1, 2]})}, return_full_result=True)
    assert result.output.a.tolist() == [2, 4]
    own = [agent.monitor.get_total_token_counts().total_tokens for agent in (boss, helper, clerk)]
    assert result.token_usage.total_tokens == sum(own) > own[0]
    assert "helper(task: str" in boss.system_prompt


def test_one_agent_is_called_many_times_at_once():
    barrier = threading.Barrier(6)

    def meet() -> None:
        barrier.wait(60)

    helper = coder(model=by_turn(code("m = n * n\nmeet()"), code("final_answer(m)")), tools=[meet], **HELPER)
    boss = coder(
        "final_answer(parallel(lambda n: helper('square', {'n': n}), range(6)))", managed_agents=[helper]
    )
    assert boss.run("go") == [0, 1, 4, 9, 16, 25]


def test_events_of_the_team_form_one_sequence():
    boss = caller(
        call("helper", task="t"),
        call("final_answer", answer=2),
        managed_agents=[coder("final_answer(1)", **HELPER)],
    )

    async def collect():
        return [event async for event in boss.astream("go")]

    seen = asyncio.run(collect())
    outer, inner = (event for event in seen if isinstance(event, events.RunStarted))
    (started,) = (event for event in seen if isinstance(event, events.ToolStarted))
    assert [event.seq for event in seen] == list(range(len(seen)))
    assert (inner.parent_run_id, inner.parent_call_id) == (outer.run_id, started.call.id)
    assert [event.output for event in seen if isinstance(event, events.RunFinished)] == [1, 2]


CATCH = "try:\n    helper('t')\nexcept Exception as e:\n    final_answer(f'{type(e).__name__}: {e}')"


@pytest.mark.parametrize(
    ("options", "told"),
    [
        ({"model": ScriptedModel([code("1"), "Maybe 9."]), "max_steps": 1}, r"AgentMaxStepsError.*Maybe 9"),
        ({"model": ScriptedModel([OSError("down")])}, r"AgentGenerationError.*down"),
        ({"model": ScriptedModel([code("1")]), "budget": Budget(tokens=1)}, r"BudgetExceeded"),
    ],
)
def test_a_manager_can_tell_a_failure_from_an_answer(options, told):
    assert re.match(told, coder(CATCH, managed_agents=[coder(**options, **HELPER)]).run("go"))


def test_the_managers_budget_binds_the_team():
    helper = coder(*["1"] * 20, **HELPER)
    result = coder(CATCH, managed_agents=[helper], budget=Budget(tokens=1_000)).run(
        "go", return_full_result=True
    )
    assert result.state == "budget_exceeded"
    assert 0 < len(helper.model.calls) < 10


def test_interrupting_the_manager_stops_the_team():
    def stop() -> None:
        boss.interrupt()

    helper = coder("stop()\nwhile True: pass", tools=[stop], **HELPER)
    boss = coder(CATCH, managed_agents=[helper])
    with pytest.raises(AgentError, match="interrupted"):
        boss.run("go")
    assert len(helper.model.calls) == len(boss.model.calls) == 1


def test_templates_and_the_summary_shape_a_call():
    templates = {"managed_agent": {"task": "{{name}}, do {{task}}", "report": "{{name}}: {{final_answer}}"}}
    helper = coder(
        "print('work')\nfinal_answer(1)", prompt_templates=templates, provide_run_summary=True, **HELPER
    )
    report = helper("this")
    assert helper.task == "helper, do this"
    assert report.startswith("helper: 1\n")
    assert "Observation:\nwork" in report


def test_a_managed_agent_needs_a_name_and_a_description():
    with pytest.raises(ValueError, match="name and a description"):
        coder(managed_agents=[coder(name="helper")])


def test_json_actions_hand_variables_to_a_managed_agent_that_overrides_run():
    class Wrapping(CodeAgent):
        def run(self, *args, **options):
            return [super().run(*args, **options)]

    helper = Wrapping([], ScriptedModel([code("final_answer(sum(xs))")]), verbosity_level=-1, **HELPER)
    ask = call("helper", task="sum", additional_args={"xs": {"$variable": "numbers"}})
    boss = caller(ask, call("final_answer", answer=0), managed_agents=[helper])
    boss.run("go", additional_args={"numbers": [1, 2]})
    assert boss.memory.steps[1].observations == "[3]"
