import asyncio
import os
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel
from support.agents import coder
from support.needs import need_module

from hutch import AgentAudio, AgentImage, Tool, tool
from hutch._gradio.tool_form import launch_gradio_demo
from hutch._tools.spec import ToolArgumentError, ToolSpec, as_tool

Image = need_module("PIL.Image")
LOOPBACK = {"server_name": "127.0.0.1", "prevent_thread_lock": True, "quiet": True, "ssr_mode": False}


class Stop(BaseModel):
    city: str


@pytest.fixture(scope="module")
def langchain():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGSMITH_TRACING", "false")
        yield need_module("langchain_core.tools")


def test_a_structured_langchain_tool(langchain):
    @langchain.tool("Plan-Trip", parse_docstring=True)
    def plan(stops: list[Stop], days: int, by: Literal["rail", "air"] = "rail") -> dict:
        """Plan a trip.

        Args:
            days: How long.
        """
        return {"first": stops[0].city, "days": days, "by": by}

    adapted = Tool.from_langchain(plan)
    assert ToolSpec(adapted).signature == (
        "plan_trip(stops: list[{'city': str}], days: int, by: Literal['rail', 'air'] = 'rail') -> Any"
    )
    assert "days: How long." in adapted.to_code_prompt()
    assert adapted([{"city": "Oslo"}], 2) == {"first": "Oslo", "days": 2, "by": "rail"}
    with pytest.raises(ToolArgumentError, match="'days' is missing"):
        adapted([])
    with pytest.raises(TypeError, match=r"Tool\.from_langchain"):
        as_tool(plan)


def test_other_kinds_of_langchain_tool(langchain):
    @langchain.tool
    async def double(n: int, user: Annotated[str, langchain.InjectedToolArg] = "me") -> int:
        """Double."""
        await asyncio.sleep(0)
        return 2 * n

    class Reverse(langchain.BaseTool):
        name: str = "reverse"
        description: str = "Reverse."

        def _run(self, text: str) -> str:
            return text[::-1]

    assert list(Tool.from_langchain(double).inputs) == ["n"]
    assert Tool.from_langchain(double)(4) == 8
    assert Tool.from_langchain(Reverse())("ab") == "ba"
    assert Tool.from_langchain(langchain.Tool("shout", lambda text: text.upper(), "Shout."))("a") == "A"


@pytest.fixture(scope="module")
def gradio():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
        yield need_module("gradio")


@pytest.fixture(scope="module")
def app(gradio):
    numpy = need_module("numpy")

    def repeat(text, times, case):
        """Say it again."""
        if times < 0:
            raise gradio.Error("times is negative")
        return (text.upper() if case == "upper" else text) * times

    def turn(image):
        return image.rotate(90, expand=True), 42

    def size(file):
        return os.path.getsize(file), "bytes"

    def hum():
        return 8000, numpy.full(800, 1000, "int16")

    with gradio.Blocks(analytics_enabled=False) as blocks:
        options = [gradio.Number(2, precision=0), gradio.Radio(["upper", "lower"], value="lower")]
        for function, inputs, outputs in [
            (repeat, [gradio.Textbox(), *options], [gradio.Textbox()]),
            (turn, [gradio.Image(type="pil")], [gradio.Image(), gradio.Number()]),
            (size, [gradio.File()], [gradio.Number(), gradio.Textbox()]),
            (hum, [], [gradio.Audio()]),
        ]:
            gradio.Button().click(function, inputs, outputs)
    blocks.launch(**LOOPBACK)
    yield blocks
    blocks.close()


def test_a_space(app):
    repeat = Tool.from_space(app.local_url, "repeat")
    assert ToolSpec(repeat).signature == (
        "repeat(text: str, times: int = 2, case: Literal['upper', 'lower'] = 'lower') -> str"
    )
    assert (repeat.description, repeat("a"), repeat("a", 3, case="upper")) == ("Say it again.", "aa", "AAA")
    with pytest.raises(Exception, match="times is negative"):
        repeat("a", -1)
    with pytest.raises(ValueError, match="It has: /repeat, /turn"):
        Tool.from_space(app.local_url, "x", api_name="/nope")


def test_images_and_audio_cross_as_such(app, tmp_path):
    turn = Tool.from_space(app.local_url, "turn", "Turn.", api_name="turn")
    Image.new("RGB", (4, 2)).save(tmp_path / "wide.png")
    for given in (Image.new("RGB", (4, 2)), str(tmp_path / "wide.png")):
        turned = turn(given)
        assert (type(turned), turned.size) == (AgentImage, (2, 4))
    sound = Tool.from_space(app.local_url, "hum", api_name="/hum")()
    assert (type(sound), len(sound.to_raw()), sound.samplerate) == (AgentAudio, 800, 8000)


def test_a_host_file_is_uploaded_only_where_allowed(app, tmp_path):
    canary = tmp_path / "canary.txt"
    canary.write_text("12345")
    (tmp_path / "disguise.png").symlink_to(canary)
    (tmp_path / "photo.png").write_text("123")
    size = Tool.from_space(app.local_url, "size", api_name="/size")

    def in_run(tool, path, **options):
        with coder(f"final_answer(size({str(path)!r}))", "final_answer(None)", tools=[tool]) as agent:
            return agent.run("Measure.", **options)

    for path in (canary, tmp_path / "disguise.png", tmp_path / "photo.png"):
        assert in_run(size, path) is None
    assert in_run(size, "canary.txt", files=[canary]) == size(canary) == (5, "bytes")
    with pytest.raises(ValueError, match="not as a dict"):
        size({"path": str(canary), "meta": {"_type": "gradio.FileData"}})
    assert size(b"123") == (3, "bytes")
    allowed = Tool.from_space(app.local_url, "size", api_name="/size", read=[tmp_path])
    assert in_run(allowed, canary) == (5, "bytes")


def test_from_gradio(app):
    class Repeater:
        name, description = "Repeat-It", "Repeats."

        def run(self, query: str) -> str:
            return app_tool(query)

    app_tool = Tool.from_gradio(app)
    adapted = Tool.from_gradio(Repeater())
    assert (ToolSpec(adapted).signature, adapted("ab")) == ("Repeat_It(query: str) -> str", "abab")


def test_a_tool_as_a_gradio_app(gradio):
    def add(a: int, b: int = 2) -> int:
        return a + b

    demo = launch_gradio_demo(add, **LOOPBACK)
    try:
        assert Tool.from_gradio(demo)(1) == 3
    finally:
        demo.close()


def test_a_tools_form_cannot_stand_in_for_approval(gradio):
    paid = []

    @tool(requires_approval=True)
    def pay(amount: int) -> None:
        paid.append(amount)

    demo = launch_gradio_demo(pay, **LOOPBACK)
    try:
        with pytest.raises(PermissionError, match="requires approval"):
            demo.fn(5)
    finally:
        demo.close()
    assert paid == []
