"""The Gradio reader. `test_page.py` drives the whole chat in a browser."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.agents import coder
from support.needs import need_module
from support.serving import by_task

from hutch import ActionStep, FinalAnswerStep, PlanningStep, TaskStep, Timing, TokenUsage
from hutch._gradio.markdown import prose
from hutch.gradio_ui import GradioUI, get_step_footnote_content, pull_messages_from_step, stream_to_gradio


@pytest.fixture
def gr(monkeypatch, tmp_path):
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(tmp_path))
    return need_module("gradio")


def test_stream_to_gradio_yields_messages_and_keeps_the_memory(gr):
    agent = coder("x = n + 1\nprint('seen')", "1 / 0", "final_answer(x)", "final_answer(x * 2)")
    messages = list(stream_to_gradio(agent, "Go", additional_args={"n": 20}))
    assert all(isinstance(message, gr.ChatMessage) for message in messages)
    text = "\n".join(message.content for message in messages)
    assert all(part in text for part in ("Step 1", "```python\nx = n + 1", "```\nseen", "ZeroDivisionError"))
    assert messages[-1].content == "**Final answer:** 21"
    assert list(stream_to_gradio(agent, "Again"))[-1].content == "**Final answer:** 42"


def test_streamed_replies_come_as_growing_text(gr):
    items = list(stream_to_gradio(coder("final_answer(1)", stream_outputs=True), "Go"))
    drafts = [item for item in items if isinstance(item, str)]
    assert len(drafts) > 1
    assert "final_answer(1)" in drafts[-1]


def test_closing_the_stream_stops_the_run(gr):
    agent = coder("while True: pass", "final_answer(1)")
    stream = stream_to_gradio(agent, "Spin")
    next(message for message in stream if "while True" in message.content)
    stream.close()
    assert agent.run("Next", reset=False) == 1


@pytest.mark.parametrize(("resets", "second"), [(False, "2"), (True, "1")])
def test_each_visitor_has_a_conversation(gr, resets, second):
    count = "try:\n    n += 1\nexcept NameError:\n    n = 1\nfinal_answer(n)"
    ui = GradioUI(coder(model=by_task({"Count": [count]})), reset_agent_memory=resets)
    answers = [list(ui._respond("Count", visitor))[-1][-1].content.split()[-1] for visitor in "aba"]
    assert answers == ["1", "1", second]
    assert "Failed" in list(ui._respond("Unknown", "a"))[-1][-1].content
    assert isinstance(ui.create_app(), gr.Blocks)


def test_a_page_of_ones_own_pulls_messages_from_steps(gr):
    agent = coder("print('se' + 'en')", "1 / 0", "final_answer('<b>')")
    steps = [step for step in agent.run("Go", stream=True) if isinstance(step, ActionStep | FinalAnswerStep)]
    picture = need_module("PIL.Image").new("RGB", (2, 2))
    steps += [PlanningStep(plan="Look first."), ActionStep(9, observations_images=[picture])]

    def shown(**options):
        messages = [message for step in steps for message in pull_messages_from_step(step, **options)]
        assert all(isinstance(one, gr.ChatMessage) and one.role == "assistant" for one in messages)
        return "\n".join(str(message.content) for message in messages)

    results = ("print('se' + 'en')", "seen", "ZeroDivisionError", "**Final answer:** &lt;b>", "figure.png")
    assert all(part in shown() for part in (*results, "Look first."))
    assert all(part in shown(skip_model_outputs=True) for part in results)
    assert "Look first." not in shown(skip_model_outputs=True)
    with pytest.raises(ValueError, match="TaskStep"):
        list(pull_messages_from_step(TaskStep("Go")))


def test_a_footnote_has_the_figures_that_are_known():
    step = ActionStep(1, Timing(1, 2.504), token_usage=TokenUsage(1200, 3))
    footnote = get_step_footnote_content(step, "Step 1")
    assert "**Step 1** | Input tokens: 1,200 | Output tokens: 3 | Duration: 1.5s" in footnote
    assert "|" not in get_step_footnote_content(ActionStep(1), "Step 1")


PIECES = ["```", "~~~", "`", "\n", " ", "> ", "- ", "\\", "!", "![a](u)", "[a](u)", "<", "<img src=u>", "py"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_prose_holds_no_html_and_no_image(text):
    assert "<img" not in MarkdownIt().render(prose(text))
