"""The Gradio reader. `test_page.py` drives the whole chat in a browser."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from support.agents import coder
from support.needs import need_module
from support.serving import by_task

from hutch._gradio.chat import GradioUI, _prose, stream_to_gradio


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


PIECES = ["```", "~~~", "`", "\n", " ", "> ", "- ", "\\", "!", "![a](u)", "[a](u)", "<", "<img src=u>", "py"]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_prose_holds_no_html_and_no_image(text):
    assert "<img" not in MarkdownIt().render(_prose(text))
