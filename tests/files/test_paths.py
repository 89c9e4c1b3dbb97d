"""What a path means when the code passes it to a tool, and which host files a built-in tool opens."""

import dataclasses
import os
import wave
from pathlib import Path

import pytest
from support.agents import call, caller, coder, last_prompt
from support.executors import FACTORIES
from support.needs import need_module

from hutch import AgentAudio, FinalAnswerTool, SpeechToTextTool, expose, tool

IMPORTS = ["os", "pathlib"]
WRITE = "from pathlib import Path\nPath('summary.txt').write_text('new')\n"


@pytest.fixture(autouse=True)
def _old_summary(_in_own_folder):
    Path("summary.txt").write_text("old")


@dataclasses.dataclass(frozen=True)
class Letter:
    attachments: list[Path]


def read(path: Path) -> str:
    """Read a file."""
    return path.read_text()


def read_named(name: str) -> str:
    """Read a file."""
    return Path(name).read_text()


def send(letter: Letter) -> list[str]:
    """Send a letter."""
    return [path.read_text() for path in letter.attachments]


async def export(path: Path) -> Path:
    """Write a file, and another beside it."""
    path.write_text("exported")
    path.with_suffix(".log").write_text("log")
    return path


def names(folder: Path) -> list[str]:
    """List a folder."""
    return sorted(path.read_text() for path in folder.iterdir())


def say(text: str) -> str:
    """Repeat text."""
    return text


def run(executor, *steps, tools=(read, read_named, send, export, names, say), **options):
    with coder(*steps, "final_answer('failed')", executor=executor, tools=tools) as agent:
        return agent.run("Go.", **options), last_prompt(agent)


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("read(Path('summary.txt'))", "new"),
        ("read('summary.txt')", "new"),
        ("parallel(read, ['summary.txt'] * 4)", ["new"] * 4),
        ("send({'attachments': ['summary.txt']})", ["new"]),
        ("read_named(str(Path('summary.txt').resolve()))", "new"),
        ("say('summary.txt')", "summary.txt"),
        (
            "[export('summary.txt'), *map(Path.read_text, sorted(Path().glob('s*')))]",
            [Path("summary.txt"), "log", "exported"],
        ),
        ("[os.mkdir('d'), os.chdir('d'), Path('summary.txt').write_text('d'), read('summary.txt')][-1]", "d"),
        ("[read('summary.txt'), Path('summary.txt').write_text('2nd'), read('summary.txt')][-1]", "2nd"),
        ("[names('.'), os.remove('summary.txt'), names('.')]", [["new"], None, []]),
    ],
)
def test_a_tool_gets_the_codes_file(make, code, expected):
    assert run(make(IMPORTS), f"import os\n{WRITE}final_answer({code})")[0] == expected
    assert (os.listdir(), Path("summary.txt").read_text()) == (["summary.txt"], "old")


def test_what_a_generator_writes_reaches_the_code(make):
    def split(folder: Path):
        """Write parts."""
        (part := folder / "part").write_text("one")
        yield part

    assert run(make(IMPORTS), "final_answer(split('.')[0].read_text())", tools=[split])[0] == "one"


def test_an_exposed_objects_method_gets_the_codes_file(make):
    class Office:
        def read(self, path):
            return path.read_text()

    code = f"{WRITE}final_answer(office.read(Path('summary.txt')))"
    assert run(make(IMPORTS), code, additional_args={"office": expose(Office())})[0] == "new"


@pytest.mark.parametrize("kind", ["container", "e2b"])
def test_files_cross_to_tools_and_back_from_other_sandboxes(kind):
    code = f"{WRITE}final_answer([read('summary.txt'), export('out.txt').read_text()])"
    with FACTORIES[kind](IMPORTS) as executor:
        assert run(executor, code)[0] == ["new", "exported"]


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("read_named('summary.txt')", "another file than yours"),
        ("Path('b.txt').write_text('b')\nread_named('b.txt')", "/b.txt'."),
        ("Path('summary.txt').unlink()\nread('summary.txt')", "FileNotFoundError"),
        ("read('../summary.txt')", "leads out of the working folder"),
    ],
)
def test_the_model_is_told_when_it_does_not(make, code, told):
    answer, prompt = run(make(IMPORTS), f"{WRITE}{code}\nfinal_answer('passed')")
    assert (answer, told in prompt) == ("failed", True)


def test_a_model_that_was_told_may_mean_the_hosts_file(make):
    assert (
        run(make(IMPORTS), f"{WRITE}read_named('summary.txt')", "final_answer(read_named('summary.txt'))")[0]
        == "old"
    )


def test_a_tool_that_writes_beside_the_codes_file_does_not_leave_it_stale_in_silence(make):
    def download(target: str) -> None:
        """Download."""
        Path(target).write_text("fresh")

    prompt = run(make(IMPORTS), "open('a.csv', 'w').write('stale')\ndownload('a.csv')", tools=[download])[1]
    assert "wrote 'a.csv' in its own folder" in prompt


@pytest.mark.parametrize("call", ["read('d/link')", "export('d/link')", "names('d')"])
def test_no_link_is_followed_out_of_the_workspace(make, call):
    link = f"import os\nos.mkdir('d')\nos.symlink({os.path.abspath('summary.txt')!r}, 'd/link')"
    assert run(make(IMPORTS), f"{link}\nfinal_answer({call})")[0] in ("failed", [])
    assert Path("summary.txt").read_text() == "old"


def test_a_relative_path_that_a_tool_gave_keeps_its_meaning(make):
    def latest() -> list[Path]:
        """The newest reports."""
        return [Path("summary.txt")]

    assert run(make(IMPORTS), "final_answer(read(latest()[0]))", tools=[latest, read])[0] == "old"


@pytest.fixture
def listener(monkeypatch):
    """Makes the speech tool, which counts samples where it would load a model."""
    need_module("soundfile")
    with wave.open("voice.wav", "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(3_200))

    class Listener(SpeechToTextTool):
        def _load(self):
            raise LookupError("The sound was decoded.")

    return Listener


@pytest.mark.parametrize("absolute", [False, True])
def test_the_speech_tool_opens_only_what_the_run_was_given(make, listener, absolute):
    def is_heard(tools, before="", **options):
        path = os.path.abspath("voice.wav") if absolute else "voice.wav"
        prompt = run(make(IMPORTS), f"{before}\ntranscriber({path!r})", tools=tools, **options)[1]
        assert "was decoded" in prompt or "not among this run's files" in prompt
        return "was decoded" in prompt

    def record() -> AgentAudio:
        """Record."""
        return AgentAudio(os.path.abspath("voice.wav"))

    def echo(path: Path) -> Path:
        """Echo."""
        return path

    assert not is_heard([listener()])
    assert not is_heard([listener(), echo], f"echo({os.path.abspath('voice.wav')!r})")
    assert is_heard([listener()], files=["voice.wav"])
    assert is_heard([listener(read=".")])
    assert is_heard([listener(), record], "record()")
    with pytest.raises(LookupError, match="was decoded"):
        listener()("voice.wav")


def test_an_agent_without_code_is_given_what_its_user_names_and_no_more(listener):
    path = os.path.abspath("voice.wav")

    def helper(**options):
        return caller(
            call("transcriber", audio=path), call("final_answer", answer=1), tools=[listener()], **options
        )

    for variables, told in [({}, "not among"), ({"recordings": [path]}, "was decoded")]:
        (agent := helper()).run("Listen.", additional_args=variables)
        assert told in last_prompt(agent)
    managed = helper(name="helper", description="Listens.")
    code = f"final_answer(helper('Listen.', additional_args={{'file': {path!r}}}))"
    with coder(code, managed_agents=[managed]) as manager:
        manager.run("Delegate.")
    assert "not among" in last_prompt(managed)


def test_a_sound_parameter_or_an_image_answer_opens_no_other_host_file(make, listener):
    @tool
    def length(sound: AgentAudio) -> int:
        """Count samples."""
        return len(sound.to_raw())

    assert "not among" in run(make(IMPORTS), f"length({os.path.abspath('voice.wav')!r})", tools=[length])[1]

    class Picture(FinalAnswerTool):
        output_type = "image"

    need_module("PIL.Image").new("RGB", (9, 9)).save("private.png")
    own = "from PIL import Image\nImage.new('RGB', (2, 2)).save('private.png')\nfinal_answer('private.png')"
    steps = f"final_answer({os.path.abspath('private.png')!r})", own
    assert run(make(["PIL.*"]), *steps, tools=[Picture()])[0].size == (2, 2)


def test_the_model_is_told_of_a_file_that_only_the_program_has():
    with coder("read('summary.txt')", "final_answer(1)", tools=[read]) as agent:
        agent.run("Read it.")
    assert f"pass {os.path.abspath('summary.txt')!r}" in str(agent.memory.steps[1].error)
