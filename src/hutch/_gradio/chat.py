"""A Gradio chat for an agent: a thin reader of its events."""

from __future__ import annotations

import os
import queue
import re
import shutil
import tempfile
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hutch import events
from hutch._console.words import call_text, usage_text
from hutch._control.threads import spawn
from hutch._export.pictures import as_png
from hutch._run.tree import Watch
from hutch._server.orders import as_picture
from hutch._server.previews import answer_text, is_table, preview
from hutch._values.extras import require
from hutch._values.media import AgentAudio
from hutch._values.text import printable, safe_str

if TYPE_CHECKING:
    from hutch._agent.base import MultiStepAgent
    from hutch._run.run import Run

_FENCED = re.compile(r"^ {0,3}```\w*\n(.*?)(?:^ {0,3}```[ \t]*$|\Z)", re.DOTALL | re.MULTILINE)
_ANSWER = re.compile(r"(Approve|Deny) (call_\w+)")


def _gradio() -> Any:
    return require("gradio", extra="gradio", feature="The Gradio interface")


def stream_to_gradio(
    agent: MultiStepAgent,
    task: str,
    task_images: list[Any] | None = None,
    reset_agent_memory: bool = False,
    additional_args: Mapping[str, Any] | None = None,
) -> Generator[Any, None, None]:
    """Run the agent, and yield `gradio.ChatMessage`s. With `stream_outputs`, also each reply so far, as text.

    Closing the generator stops the run.
    """
    _gradio()
    yield from _read(
        lambda watch: agent._new_run(task, reset_agent_memory, task_images, additional_args, watch=watch)
    )


@dataclass
class _Visitor:
    agent: MultiStepAgent
    run_id: str | None = None


class GradioUI:
    """A chat with `agent`. Each visitor talks to a clone of their own.

    With `file_upload_folder`, visitors can attach files, which are kept there. With `reset_agent_memory`,
    each message starts afresh.
    """

    def __init__(
        self,
        agent: MultiStepAgent,
        file_upload_folder: str | os.PathLike[str] | None = None,
        reset_agent_memory: bool = False,
    ) -> None:
        _gradio()
        self.agent = agent
        self.file_upload_folder = None if file_upload_folder is None else Path(file_upload_folder)
        self.reset_agent_memory = reset_agent_memory
        self.name = agent.name or "Agent"
        self.description = agent.description
        self._visitors: dict[str, _Visitor] = {}
        self._lock = threading.Lock()
        if self.file_upload_folder is not None:
            self.file_upload_folder.mkdir(parents=True, exist_ok=True)

    def launch(self, share: bool = False, **kwargs: Any) -> Any:
        """Serve the chat, with Gradio's arguments. `share=True` lets anyone with a link run the agent."""
        return self.create_app().launch(share=share, **kwargs)

    def create_app(self) -> Any:
        """The chat, as a `gradio.Blocks`."""
        gr = _gradio()

        def respond(message: Any, history: Any, request: Any) -> Iterator[list[Any]]:
            yield from self._respond(message, request.session_hash)

        def leave(request: Any) -> None:
            self._forget(request.session_hash)

        # Gradio passes the request by this annotation, which cannot name a module that may be missing.
        respond.__annotations__ = leave.__annotations__ = {"request": gr.Request}
        takes_files = self.file_upload_folder is not None
        chatbot = gr.Chatbot(show_label=False, scale=1, latex_delimiters=[], buttons=["copy"])
        app = gr.ChatInterface(
            respond,
            chatbot=chatbot,
            multimodal=takes_files,
            textbox=gr.MultimodalTextbox(file_count="multiple", stop_btn=False) if takes_files else None,
            title=self.name,
            description=self.description,
            concurrency_limit=None,
            analytics_enabled=False,
        )
        with app:
            chatbot.clear(leave, api_visibility="private")
            app.unload(leave)
        return app

    def _respond(self, message: str | dict[str, Any], session: str) -> Iterator[list[Any]]:
        gr = _gradio()
        text, files = (message, []) if isinstance(message, str) else (message["text"], message["files"])
        shown: list[Any] = []
        try:
            with closing(_read(lambda watch: self._next_run(session, text, files, watch))) as items:
                for item in items:
                    if isinstance(item, str):
                        yield [*shown, gr.ChatMessage(item)]
                    else:
                        shown.append(item)
                        yield list(shown)
        except Exception as error:
            yield [*shown, gr.ChatMessage(f"**Failed**\n\n{_fenced(safe_str(error))}")]

    def _next_run(self, session: str, text: str, files: list[str], watch: Watch) -> Run:
        with self._lock:
            if session not in self._visitors:
                self._visitors[session] = _Visitor(self.agent.clone())
            visitor = self._visitors[session]
        agent = visitor.agent
        if visitor.run_id and (answer := _ANSWER.fullmatch(text)):
            return agent._resumed_run(visitor.run_id, {answer[2]: answer[1] == "Approve"}, watch=watch)
        kept = [self._keep(Path(file)) for file in files]
        pictures = [as_picture(file.name, file.read_bytes()) for file in kept]
        if kept and not agent._writes_code:  # Only its tools can read them.
            text, kept = f"{text}\n\nAttached files: {', '.join(map(str, kept))}", []
        images = [picture for picture in pictures if picture is not None] or None
        run = agent._new_run(text, self.reset_agent_memory, images, files=kept, watch=watch)
        visitor.run_id = run.id
        return run

    def _keep(self, file: Path) -> Path:
        """In a folder of its own, since two visitors' files may share a name."""
        return Path(shutil.copy(file, tempfile.mkdtemp(dir=self.file_upload_folder))).absolute()

    def _forget(self, session: str) -> None:
        if visitor := self._visitors.pop(session, None):
            visitor.agent.cleanup()


def _read(make_run: Callable[[Watch], Run]) -> Generator[Any, None, None]:
    inbox: queue.SimpleQueue[events.Event | None] = queue.SimpleQueue()
    run = make_run(Watch([inbox.put]))
    finished = spawn(run.finish)
    finished.add_done_callback(lambda _: inbox.put(None))
    reader = _Reader()
    try:
        while (event := inbox.get()) is not None:
            yield from reader.read(event)
        yield from reader.ending(finished.result())
    finally:
        run.cancel()
        finished.exception()  # Waits, so that the next message finds the agent free.


class _Reader:
    def __init__(self) -> None:
        self._gr = _gradio()
        self._names: dict[str, str] = {}
        self._draft = ""

    def read(self, event: events.Event) -> Iterator[Any]:
        owner = self._names.get(event.run_id, "")
        match event:
            case events.RunStarted(parent_run_id=str()):
                self._names[event.run_id] = f"{event.agent_name}: "
            case events.StepStarted():
                self._draft = ""
                yield self._say(
                    f"**{owner}{'Plan' if event.kind == 'planning' else f'Step {event.step_number}'}**"
                )
            case events.ModelDelta(parent_run_id=None):
                self._draft += event.text
                yield _prose(self._draft)
            case events.CodeStarted():
                yield self._say(f"{_prose(event.thought)}\n\n{_fenced(event.code, 'python')}")
            case events.ToolFinished(call=call) if call.name != "final_answer":
                outcome = event.error or preview(event.result, "").get("text") or safe_str(event.result)
                yield self._aside(f"{owner}{call.name}", f"{call_text(call, 200)}\n\n{outcome}")
            case events.CodeFinished() if event.logs.strip():
                yield self._aside(f"{owner}Output", event.logs, status=None)
            case events.StepFinished():
                yield from self._step(event.step)

    def ending(self, result: Any) -> Iterator[Any]:
        if result.state == "awaiting_approval":
            calls = "\n".join(f"{call.id}: {printable(call_text(call))}" for call in result.calls)
            options = [
                {"value": f"{verb} {call.id}"} for call in result.calls for verb in ("Approve", "Deny")
            ]
            yield self._gr.ChatMessage(f"**Needs approval**\n\n{_fenced(calls)}", options=options)
        elif result.state == "budget_exceeded":
            yield self._say(f"**Over budget.** {result.reason}")
        else:
            for file in result.files:
                yield self._file(file.name, file.read_bytes())
            yield self._answer(result.output, "Final answer" if result.state == "success" else "Best guess")

    def _step(self, step: Any) -> Iterator[Any]:
        if plan := getattr(step, "plan", ""):
            yield self._say(_prose(plan))
        value = getattr(step, "action_output", None)
        if is_table(value) and not step.is_final_answer:
            yield self._say(_table(value))
        for png in filter(None, map(as_png, getattr(step, "observations_images", None) or ())):
            yield self._file("figure.png", png)
        if error := getattr(step, "error", None):
            yield self._aside("Error", str(error), status=None)
        yield self._say(f"*{usage_text(step.token_usage, None, step.timing.duration)}*")

    def _answer(self, output: Any, title: str) -> Any:
        if png := as_png(output):
            return self._file("answer.png", png)
        if isinstance(output, AgentAudio):  # Not any text that names a file: the model chooses that.
            return self._file(Path(output).name, Path(output).read_bytes())
        text = f"\n\n{_table(output)}" if is_table(output) else _prose(answer_text(output))
        return self._say(f"**{title}:** {text}")

    def _say(self, text: str) -> Any:
        return self._gr.ChatMessage(text)

    def _aside(self, title: str, text: str, status: str | None = "done") -> Any:
        """A box with a title, which starts closed if its status is "done"."""
        metadata = {"title": _prose(title)} | ({"status": status} if status else {})
        return self._gr.ChatMessage(_fenced(text), metadata=metadata)

    def _file(self, name: str, content: bytes) -> Any:
        from gradio import processing_utils, utils

        path = processing_utils.save_bytes_to_cache(content, name, utils.get_upload_folder())
        return self._gr.ChatMessage(self._gr.FileData(path=path, orig_name=name))


def _fenced(text: str, language: str = "") -> str:
    fence = "`" * max([2, *map(len, re.findall("`+", text))]) + "`"
    return f"{fence}{language}\n{text.rstrip()}\n{fence}"


def _prose(text: str) -> str:
    """Markdown in which Gradio finds no HTML and no image to load."""
    pieces = _FENCED.split(text)
    return "".join(f"\n\n{_fenced(one)}\n\n" if i % 2 else _defused(one) for i, one in enumerate(pieces))


def _defused(text: str) -> str:
    text = re.sub(r"<(?=[A-Za-z/!?])", "&lt;", text).replace("![", "!&#91;")
    return re.sub(r"`{3,}|~{3,}", lambda fence: "".join(f"&#{ord(mark)};" for mark in fence[0]), text)


def _table(frame: Any) -> str:
    table = preview(frame, "")
    rows = [table["columns"], ["---"] * len(table["columns"]), *table["rows"]]
    cells = [[_defused(" ".join(cell.split())).replace("|", "&#124;") for cell in row] for row in rows]
    rest = table["total_rows"] - len(table["rows"])
    return "\n".join(f"| {' | '.join(row)} |" for row in cells) + (
        f"\n\nand {rest:,} more rows" if rest else ""
    )
