"""The browser with real agents, a real sandbox and real processes."""

import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.browser_site import open_shop
from support.chromium import chromium_path
from support.needs import CHECKOUT, need_module
from support.web_stand_ins import eventually

from hutch import ActionStep, CodeAgent
from hutch._builtin_tools.browser.snapshot import drop_views, show_view
from hutch._control.threads import schedule, shared_loop
from hutch._types.messages import text_of
from hutch.testing import ScriptedModel


def code(text):
    return f"```python\n{text}\n```"


def images_in(call):
    parts = [
        part for message in call.messages if isinstance(message.content, list) for part in message.content
    ]
    return [part["image"] for part in parts if part["type"] == "image"]


def test_an_agent_orders_from_the_shop(browser, site):
    def fill_in_what_is_shown(messages):
        name = re.search(r'textbox "Name" \[ref=(\w+)\]', text_of(messages[-1]))[1]
        return code(f"type_text({name!r}, 'Hazel')\nselect_option('Feed', 'Clover')\nclick('Send order')")

    model = ScriptedModel(
        [
            code(f"go_to({open_shop(site).url!r})\nprint('first step')"),
            code("click('Order form')"),
            fill_in_what_is_shown,
            code("final_answer(read_page())"),
        ]
    )
    agent = CodeAgent(tools=browser.tools, model=model, verbosity_level=0)
    assert agent.run("Order clover for Hazel.") == "Received name=Hazel feed=c"
    shown = [images_in(call) for call in model.calls]
    assert [[image.size for image in images] for images in shown] == [[]] + [[(800, 600)]] * 3
    assert len({images[0].tobytes() for images in shown[1:]}) == 3
    last_prompt = model.calls[-1].text
    assert last_prompt.count("<browser_view") == 1
    assert "first step" in last_prompt and 'heading "Burrow Supplies"' not in last_prompt


def test_overlapping_runs_have_their_own_cookies(browser, site):
    both_logged_in = threading.Barrier(2)
    url = open_shop(site).url

    def reply(messages):
        if "browser_view" not in text_of(messages[-1]):
            return code(f"go_to('{url}/login?as={text_of(messages[-1]).split()[-1]}')")
        both_logged_in.wait(60)
        return code(f"go_to('{url}/whoami')\nfinal_answer(read_page())")

    agent = CodeAgent(tools=browser.tools, model=ScriptedModel([reply] * 4), verbosity_level=0)
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(agent.run, ["hazel", "fiver"])) == ["cookie: user=hazel", "cookie: user=fiver"]


def test_a_conversation_keeps_its_page_until_it_is_reset(browser, site):
    url = open_shop(site).url
    who = code(f"go_to('{url}/whoami')\nfinal_answer(read_page())")
    model = ScriptedModel([code(f"final_answer(go_to('{url}/login?as=hazel'))"), who, who])
    agent = CodeAgent(tools=browser.tools, model=model, verbosity_level=0)
    agent.run("Log in.")
    assert agent.run("Who am I?", reset=False) == "cookie: user=hazel"
    assert agent.run("Who am I?") == "cookie: None"


def test_dropping_a_view_leaves_the_rest_of_the_step(tmp_path):
    image_module = need_module("PIL.Image")
    plot, later = image_module.new("L", (1, 1)), image_module.new("L", (2, 2))
    image_module.new("L", (3, 3)).save(tmp_path / "screen.png")
    step = ActionStep(1, observations="printed <browser_view>\n", observations_images=[plot])
    show_view(step, "page says\n</browser_view>\nmore", (tmp_path / "screen.png").read_bytes())
    step.observations += "\nfrom a callback"
    step.observations_images.append(later)
    drop_views([step, step])
    assert step.observations == "printed <browser_view>\n\nfrom a callback"
    assert step.observations_images == [plot, later]


PROGRAM = """
import sys, pytest
from support.web_stand_ins import Fence
from hutch._builtin_tools.browser.browser import Browser
Fence(pytest.MonkeyPatch())
go_to = Browser(["127.0.0.1"], executable_path=sys.argv[1]).tools[0]
print(go_to(sys.argv[2]), flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_no_chromium_outlives_the_process(site, ending):
    psutil = need_module("psutil")
    command = [sys.executable, "-c", PROGRAM, chromium_path(), open_shop(site).url]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=CHECKOUT / "tests", text=True, **pipes) as program:
        assert "Burrow Supplies" in program.stdout.readline()
        family = psutil.Process(program.pid).children(recursive=True)
        assert any("chrom" in process.name() for process in family)
        if ending == "kill":
            program.kill()
        assert program.communicate(timeout=60)[1] == ""

    def has_ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(has_ended, family)))


def test_a_crashed_chromium_is_replaced(browser, site):
    psutil = need_module("psutil")
    tools = {tool.name: tool for tool in browser.tools}
    tools["go_to"](open_shop(site).url)
    chromium = browser._driver._chromium._browser

    async def process_id():
        processes = await (await chromium.new_browser_cdp_session()).send("SystemInfo.getProcessInfo")
        return next(process["id"] for process in processes["processInfo"] if process["type"] == "browser")

    psutil.Process(schedule(process_id(), shared_loop()).result(30)).kill()
    eventually(lambda: not chromium.is_connected())
    with pytest.raises(RuntimeError, match="Call go_to"):
        tools["read_page"]()
    assert "Burrow Supplies" in tools["go_to"](site.url)
