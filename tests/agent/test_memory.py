import copy
import itertools
import json
import pickle

import numpy as np
import pytest
from PIL import Image
from support.agents import call, caller, code, coder, last_prompt, texts

from hutch import (
    ActionStep,
    AgentGenerationError,
    CodeAgent,
    ContextOverflowError,
    FinalAnswerStep,
    MemoryStep,
    PlanningStep,
    TaskStep,
)
from hutch.testing import ScriptedModel


def assert_each_prompt_extends_the_last(model):
    prompts = [[(m.role, m.content) for m in call.messages] for call in model.calls]
    assert len(prompts) > 2
    for before, after in itertools.pairwise(prompts):
        assert after[: len(before)] == before
        assert len(after) > len(before)


@pytest.mark.parametrize(
    ("make", "work", "finish"),
    [(coder, code("1"), code("final_answer(1)")), (caller, call("nope"), call("final_answer", answer=1))],
)
def test_prompts_extend_through_planning_the_last_answer_and_the_next_task(make, work, finish):
    model = ScriptedModel(["plan A", work, "no action", "plan B", work, "a guess", "plan C", finish])
    agent = make(model=model, planning_interval=2, max_steps=3)
    assert agent.run("first") == "a guess"
    assert agent.run("second", reset=False) == 1
    assert_each_prompt_extends_the_last(model)
    plans = [step.plan for step in agent.memory.steps if isinstance(step, PlanningStep)]
    assert plans == ["plan A", "plan B", "plan C"]
    assert "1 steps that you have left" in model.calls[3].text


def test_a_step_has_the_prompt_that_it_was_given():
    agent = coder("1", "2", "final_answer(3)")
    agent.run("go")
    assert [step.model_input_messages for step in agent.memory.steps[1:]] == [
        call.messages for call in agent.model.calls
    ]


def test_edits_to_memory_are_honoured_on_the_next_call():
    def edit(step, agent):
        steps = agent.memory.steps
        if step.step_number == 1:
            step.observations_images = [Image.new("L", (1, 1))]
        if step.step_number == 2:
            steps[1].observations = "REDACTED"
            steps[1].observations_images.clear()
            agent.memory.system_prompt.system_prompt = "Be kind."
        if step.step_number == 3:
            del steps[1]

    agent = coder("print('sec' + 'ret')", "2", "3", "final_answer(4)", step_callbacks=[edit])
    agent.run("go")
    _, second, third, fourth = agent.model.calls
    assert "secret" in second.text
    assert "'image'" in str(second.messages)
    assert ("secret" in third.text, "REDACTED" in third.text) == (False, True)
    assert "'image'" not in str(third.messages)
    assert third.text.startswith("Be kind.")
    assert "REDACTED" not in fourth.text
    assert "secret" in "".join(texts(agent.memory.steps[1].model_input_messages))


def test_callbacks_by_list_by_type_and_with_any_signature():
    seen = []

    async def later(step):
        seen.append("async")

    replies = ["plan", code("final_answer(1)")]
    callbacks = [
        lambda step: seen.append(1),
        lambda s, a: seen.append(a.task),
        lambda s, **k: seen.append(*k),
    ]
    coder(model=ScriptedModel(replies), planning_interval=1, step_callbacks=[*callbacks, later]).run("go")
    assert seen == [1, "go", "agent", "async"]

    seen = []
    by_type = {MemoryStep: lambda step: seen.append(type(step)), PlanningStep: [lambda step: seen.append(0)]}
    coder(model=ScriptedModel(replies), planning_interval=1, step_callbacks=by_type).run("go")
    assert seen == [0, PlanningStep, ActionStep, FinalAnswerStep]


def test_a_callback_can_rewrite_the_plan():
    def rewrite(step):
        step.plan = "My own plan."

    model = ScriptedModel(["Its plan.", code("final_answer(1)")])
    coder(model=model, planning_interval=1, step_callbacks={PlanningStep: rewrite}).run("go")
    assert ("My own plan." in model.calls[1].text, "Its plan." in model.calls[1].text) == (True, False)


def test_full_steps_are_always_strict_json():
    odd = "{(1, 2): {3}, 'n': float('nan'), 'b': b'x', 'big': 10**5000, 'a': array}"
    agent = coder("1/0", f"final_answer({odd})")
    result = agent.run(
        "go", images=[Image.new("L", (1, 1))], additional_args={"array": np.eye(2)}, return_full_result=True
    )
    steps = json.loads(json.dumps(agent.memory.get_full_steps(), allow_nan=False))
    assert steps[1]["error"]["type"] == "AgentExecutionError"
    assert steps[2]["action_output"]["a"] == [[1, 0], [0, 1]]
    assert len(steps[2]["model_input_messages"]) == 4
    assert "model_input_messages" not in agent.memory.get_succinct_steps()[1]
    assert json.loads(json.dumps(result.dict(), allow_nan=False))["steps"] == steps


def test_logs_and_replay_show_the_code(capsys):
    agent = coder("total = 6 * 7", "final_answer(total)")
    agent.run("go")
    assert agent.logs == [agent.memory.system_prompt, *agent.memory.steps]
    assert "total = 6 * 7" in str(agent.logs)
    agent.replay()
    assert "total = 6 * 7" in capsys.readouterr().out


@pytest.mark.parametrize("copied", [list, copy.deepcopy, lambda steps: pickle.loads(pickle.dumps(steps))])
def test_steps_can_be_copied_to_another_agent(copied):
    first = coder("1/0", "print('the walrus')\nfinal_answer(1)")
    first.run("go")
    second = coder("final_answer(2)")
    second.memory.steps = copied(first.memory.steps)
    assert second.run("more", reset=False) == 2
    assert "Observation:\nthe walrus" in last_prompt(second)


def test_driving_by_hand():
    agent = coder("y = x + 1", "1/0", "final_answer(y)")
    agent.python_executor.send_variables({"x": 1})
    agent.python_executor.send_tools({**agent.tools})
    agent.memory.steps.append(TaskStep(task="by hand", task_images=[]))
    answers = []
    for number in (1, 2, 3):
        step = ActionStep(step_number=number, observations_images=[])
        answers.append(agent.step(step))
        agent.memory.steps.append(step)
    assert answers == [None, None, 2]
    assert "ZeroDivisionError" in last_prompt(agent)
    assert_each_prompt_extends_the_last(agent.model)


def test_overridden_methods_are_used():
    class Mine(CodeAgent):
        taken = 0

        def initialize_system_prompt(self):
            return "Mine."

        def write_memory_to_messages(self, summary_mode=False):
            messages = super().write_memory_to_messages(summary_mode)
            return [messages[0], messages[-1]]

        def step(self, memory_step):
            self.taken += 1
            return super().step(memory_step)

    agent = Mine([], ScriptedModel([code("print(5)"), code("final_answer(1)")]), verbosity_level=-1)
    assert (agent.run("go"), agent.taken) == (1, 2)
    system, observation = texts(agent.model.calls[1].messages)
    assert (system, observation.splitlines()[:2]) == ("Mine.", ["Observation:", "5"])
    assert "call final_answer" in observation


def test_templates_and_instructions():
    template = "Tools:{% for tool in tools.values() %} {{ tool.name }}{% endfor %}"
    agent = coder(
        "final_answer(1)", prompt_templates={"system_prompt": template}, instructions="Say {{ hi }}."
    )
    assert agent.system_prompt == "Tools: final_answer\n\nSay {{ hi }}."
    agent.prompt_templates["system_prompt"] += " More."
    agent.run("{{ not a template }}")
    assert "final_answer More." in last_prompt(agent)
    assert "{{ not a template }}" in last_prompt(agent)


WORK = [code(f"v{n} = {n}\nprint('line {n} ' * 100)") for n in range(40)]


def test_near_the_context_limit_old_steps_are_compacted_and_nothing_is_lost():
    model = ScriptedModel([*WORK, code("final_answer(v0 + v39)")], context_window=4_000)
    agent = coder(model=model, max_steps=50)
    assert agent.run("the original task") == 39
    assert max(step.token_usage.input_tokens for step in agent.memory.steps[1:]) < 4_000
    assert all(part in last_prompt(agent) for part in ("the original task", "v0", "line 39 line 39"))
    assert all(f"line {n} " * 100 in agent.memory.steps[n + 1].observations + " " for n in range(40))
    breaks = sum(not b.text.startswith(a.text) for a, b in itertools.pairwise(model.calls))
    assert 1 <= breaks <= 8


@pytest.mark.parametrize("work", [WORK, [code("v0 = v39 = 0\nprint('x' * 40_000)")]])
def test_the_providers_overflow_error_compacts(work):
    replies = iter([*work, code("final_answer(v0)")])

    def reply(messages):
        return ContextOverflowError("too long") if sum(map(len, texts(messages))) > 8_000 else next(replies)

    agent = coder(model=ScriptedModel(itertools.repeat(reply)), max_steps=50)
    assert agent.run("the original task") == 0
    assert "the original task" in last_prompt(agent)
    assert len(agent.model.calls) <= len(work) + 5


def converse(messages, first_files=()):
    """The last prompt of a conversation that outgrows its window."""
    reply = code("print('figures ' * 150)\nfinal_answer(1)")
    with coder(model=ScriptedModel(itertools.repeat(reply), context_window=4_000)) as agent:
        agent.run(messages[0], files=first_files)
        for message in messages[1:]:
            agent.run(message, reset=False)
    assert max(step.token_usage.input_tokens for step in agent.memory.steps[1::2]) < 4_000
    assert "earlier steps are shortened" in last_prompt(agent)
    return last_prompt(agent)


def test_compaction_keeps_every_message_of_the_user_and_the_names_of_their_files(tmp_path, caplog):
    (sales := tmp_path / "Ann's sales.csv").write_text("branch,total\n")
    rule = f"{'Read this. ' * 150}Leave out Northgate.{' Thanks.' * 150}"
    messages = [rule, *(f"The total for week {week}?" for week in range(20))]
    prompt = converse(messages, [sales])
    assert [text for text in [*messages, sales.name] if text not in prompt] == []
    assert "do not fit" not in caplog.text


@pytest.mark.parametrize(("turns", "padding"), [(10, 300), (70, 40)])
def test_messages_that_cannot_fit_are_shortened_and_everyone_is_told(tmp_path, caplog, turns, padding):
    (sales := tmp_path / "sales.csv").write_text("branch,total\n")
    messages = ["Leave out Northgate.", *(f"Week {week}: {'figure ' * padding}" for week in range(turns))]
    prompt = converse(messages, [sales])
    assert all(text in prompt for text in (messages[0], messages[-1], "sales.csv", "did not fit whole"))
    assert "do not fit" in caplog.text


def test_a_prompt_that_cannot_shrink_fails_clearly():
    agent = coder(model=ScriptedModel(itertools.repeat(ContextOverflowError("too long"))))
    with pytest.raises(AgentGenerationError, match="cannot be made to fit"):
        agent.run("x" * 10_000)
    assert len(agent.model.calls) == 1


def test_a_model_may_be_swapped_between_steps_and_may_edit_its_messages():
    seen = []

    def editing(messages):
        messages[-1].content[0]["text"] += "/terse"
        seen.append("".join(texts(messages)).count("/terse"))
        return code("final_answer(1)" if len(seen) == 3 else "1")

    agent = coder("0", step_callbacks=[lambda step, agent: setattr(agent, "model", editing)])
    assert (agent.run("go"), seen) == (1, [1, 1, 1])


def test_overrides_keep_compaction_budgets_and_their_own_results():
    class Mine(CodeAgent):
        def write_memory_to_messages(self, summary_mode=False):
            return super().write_memory_to_messages(summary_mode)

        def provide_final_answer(self, task):
            return super().provide_final_answer(task)

        def step(self, memory_step):
            answer = super().step(memory_step)
            return answer and answer.upper()

    model = ScriptedModel([*WORK, "guess", code("final_answer('a')")], context_window=4_000)
    agent = Mine([], model, max_steps=40, verbosity_level=-1)
    result = agent.run("go", return_full_result=True)
    assert result.token_usage == agent.monitor.get_total_token_counts()
    assert max(step.token_usage.input_tokens for step in agent.memory.steps[1:]) < 4_000
    assert agent.run("again") == "A"
