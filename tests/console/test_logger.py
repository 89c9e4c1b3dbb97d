from types import SimpleNamespace

import pytest

from hutch import (
    ActionStep,
    AgentExecutionError,
    AgentLogger,
    AgentMemory,
    ChatMessage,
    LogLevel,
    MessageRole,
    PlanningStep,
    TaskStep,
    ToolCall,
    tool,
)


@pytest.fixture(autouse=True)
def plain_console(monkeypatch):
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    monkeypatch.setenv("COLUMNS", "100")


def test_log_filters_by_level_and_takes_markup(capsys):
    logger = AgentLogger()
    logger.log("[bold]shown[/bold]")
    logger.log("hidden", level="debug")
    logger.log_messages([ChatMessage(MessageRole.USER, "hidden")])
    logger.level = LogLevel.OFF
    logger.log_error("hidden")
    logger.log_rule("hidden")
    assert capsys.readouterr().out == "shown\n"
    with pytest.raises(ValueError, match="OFF, ERROR, INFO, DEBUG"):
        logger.log("x", level="loud")


def test_the_other_methods_keep_text_as_it_is(capsys):
    logger, text = AgentLogger(LogLevel.DEBUG), "[/oops]"
    logger.log_error(text)
    logger.log_markdown(text, title=text)
    logger.log_code(text, text)
    logger.log_rule(text)
    logger.log_task(text, text, title=text)
    logger.log_messages([ChatMessage(MessageRole.USER, text), {"role": "user", "content": text}])
    assert capsys.readouterr().out.count(text) == 11


def test_replay_prints_at_any_level(capsys):
    memory = AgentMemory("Be brief.")
    prompt = [ChatMessage(MessageRole.USER, "the whole prompt")]
    memory.steps = [
        TaskStep("Add."),
        PlanningStep(plan="1. Add."),
        ActionStep(1, model_input_messages=prompt, code_action="x = y", error=AgentExecutionError("no y")),
        ActionStep(2, tool_calls=[ToolCall("add", {"a": 1}, "1")], observations="saw two"),
        ActionStep(3, action_output=2, is_final_answer=True),
    ]
    memory.replay(AgentLogger(LogLevel.OFF))
    brief = capsys.readouterr().out
    for part in ("Be brief.", "1. Add.", "x = y", "no y", '"add"', "saw two", "Final answer"):
        assert part in brief
    assert "the whole prompt" not in brief
    memory.replay(AgentLogger(), detailed=True)
    assert "user: the whole prompt" in capsys.readouterr().out


def test_the_tree_shows_tools_and_managed_agents(capsys):
    @tool
    def weather(city: str) -> str:
        """The [/sky] today.

        Args:
            city: Where to look.
        """
        return city

    model = SimpleNamespace(model_id="small")
    scout = SimpleNamespace(name="scout", description="Looks.", model=model, tools={"weather": weather})
    boss = SimpleNamespace(
        name=None, description=None, model=model, tools={}, managed_agents={"scout": scout}
    )
    scout.managed_agents = {"boss": boss}
    AgentLogger(LogLevel.OFF).visualize_agent_tree(boss)
    shown = capsys.readouterr().out
    assert "scout | SimpleNamespace | small: Looks." in shown
    assert "weather: The [/sky] today." in shown
    assert "city (string): Where to look." in shown
