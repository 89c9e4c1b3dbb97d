"""One program, two imports: what a smolagents user can observe must be the same."""

import inspect

import pytest
from support.needs import need_module

import hutch

smolagents = need_module("smolagents")


def model_of(library, *replies):
    class Scripted(library.Model):
        left = iter(replies)

        def generate(self, messages, stop_sequences=None, **options):
            reply = next(self.left)
            content, calls = (reply, None) if isinstance(reply, str) else (None, reply)
            return library.ChatMessage("assistant", content, calls, token_usage=library.TokenUsage(3, 2))

    return Scripted()


def tools_of(library):
    @library.tool
    def area(width: int, height: int = 2) -> int:
        """The area of a rectangle.

        Args:
            width: Its width.
            height: Its height.
        """
        return width * height

    class Greeter(library.Tool):
        name = "greet"
        description = "Greets."
        inputs = {"who": {"type": "string", "description": "Whom."}}
        output_type = "string"

        def setup(self):
            self.word, self.is_initialized = "Hello", True

        def forward(self, who):
            return f"{self.word}, {who}"

    return [area, Greeter()]


def outline(step):
    names = ("step_number", "code_action", "is_final_answer", "action_output")
    error, calls = getattr(step, "error", None), getattr(step, "tool_calls", None) or ()
    facts = [getattr(step, name, None) for name in names]
    return [
        type(step).__name__,
        *facts,
        type(error).__name__,
        [(call.name, call.arguments) for call in calls],
    ]


def code_program(library):
    seen = []
    replies = [
        "plan",
        "<code>a = area(n)</code>",
        "<code>1 / 0</code>",
        "plan",
        "<code>final_answer(greet(str(a)))</code>",
    ]
    agent = library.CodeAgent(
        tools=tools_of(library),
        model=model_of(library, *replies),
        planning_interval=2,
        verbosity_level=library.LogLevel.OFF,
        step_callbacks=[lambda step, agent: seen.append((step.step_number, len(agent.memory.steps)))],
        final_answer_checks=[lambda answer, memory, agent: "6" in answer],
    )
    result = agent.run("Greet the area.", additional_args={"n": 3}, return_full_result=True)
    return [
        (result.output, type(result.output).__name__, result.state, result.token_usage.dict()),
        [list(step) for step in result.steps if "plan" not in step],
        list(map(outline, agent.memory.steps)),
        (seen, list(agent.tools), agent.state["n"], agent.python_executor.state["a"]),
        (agent.memory.return_full_code(), len(agent.monitor.step_durations)),
    ]


def streaming_program(library):
    def calls(name, **arguments):
        return [{"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}]

    replies = [calls("area", width=4), calls("area", depth=1), calls("final_answer", answer="eight")]
    agent = library.ToolCallingAgent(tools_of(library), model_of(library, *replies), verbosity_level=-1)
    items = list(agent.run("Find the area.", stream=True))
    return [type(item).__name__ for item in items], items[-1].output, agent.memory.steps[1].observations


def out_of_steps_program(library):
    model = model_of(library, "<code>x = 1</code>", "A guess.", "<code>final_answer(x)</code>")
    agent = library.CodeAgent([], model, max_steps=1, verbosity_level=-1, return_full_result=True)
    results = [agent.run("First."), agent.run("Second.", reset=False)]
    return [(result.output, result.state) for result in results], list(map(outline, agent.memory.steps))


@pytest.mark.parametrize("program", [code_program, streaming_program, out_of_steps_program])
def test_the_same_program_does_the_same(program):
    assert program(hutch) == program(smolagents)


def test_objects_made_with_smolagents_work_as_they_are():
    helper = smolagents.CodeAgent(
        [],
        model_of(smolagents, "<code>final_answer('hi')</code>"),
        name="helper",
        description="Helps.",
        verbosity_level=-1,
    )
    model = model_of(smolagents, "<code>final_answer([greet(str(area(2))), 'hi' in helper('t')])</code>")
    agent = hutch.CodeAgent(tools_of(smolagents), model, managed_agents=[helper], verbosity_level=-1)
    assert agent.run("go") == ["Hello, 4", True]


def test_smolagents_own_templates_render():
    for kind in ("CodeAgent", "ToolCallingAgent"):
        theirs = getattr(smolagents, kind)([], model_of(smolagents)).prompt_templates
        helper = hutch.CodeAgent([], model_of(hutch), name="helper", description="Helps a lot.")
        model = model_of(hutch, "plan", "nothing", "plan", "nothing", "guess")
        options = {"managed_agents": [helper], "planning_interval": 1, "max_steps": 2, "verbosity_level": -1}
        agent = getattr(hutch, kind)(tools_of(hutch), model, theirs, name="boss", **options)
        assert all(part in agent.system_prompt for part in ("greet", "Helps a lot."))
        assert "guess" in agent("go")


@pytest.mark.parametrize("name", ["MultiStepAgent", "CodeAgent", "ToolCallingAgent", "LocalPythonExecutor"])
def test_arguments_have_the_same_names_and_order(name):
    def names(library):
        parameters = inspect.signature(getattr(library, name)).parameters.values()
        return [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]

    assert names(hutch) == names(smolagents)
