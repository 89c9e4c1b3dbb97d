"""One conversation: a clone of the agent, and the folder that holds its uploads. All of it blocks."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from hutch._agent.base import MultiStepAgent
from hutch._agent.runner import AgentRunner
from hutch._run.publisher import EventOptions
from hutch._run.run import Run
from hutch._server import approvals_and_stops
from hutch._server.errors import invalid
from hutch._server.submissions import TaskSubmission, as_picture, conversation_uploads
from hutch._store.store import RunStore


class ServedConversation:
    def __init__(self, template: MultiStepAgent, store: RunStore) -> None:
        self.agent = template.clone()
        self.agent.store = store  # type: ignore[assignment]
        self._store = store
        self._folders = ExitStack()

    def new_run(self, submission: TaskSubmission, events: EventOptions) -> Run:
        runner = AgentRunner(self.agent, events)
        if taken := sorted(submission.variables.keys() & runner.tool_names):
            raise invalid(f"additional_args: {taken[0]!r} would hide the tool of that name. Rename it.")
        pictures = {name: as_picture(name, content) for name, content in submission.files.items()}
        others = [name for name, picture in pictures.items() if picture is None]
        if others and not runner.reads_files:
            raise invalid(f"This agent runs no code, so it cannot read {others[0]!r}. It takes only images.")
        return runner.start(
            submission.task,
            images=[picture for picture in pictures.values() if picture is not None] or None,
            additional_args=submission.variables,
            run_id=submission.run_id,
            files=self._write(submission.files).values() if runner.reads_files else None,
            continues=submission.continues,
            find_file=self._upload_finder(submission.continues),
        )

    def resumed_run(self, run_id: str, events: EventOptions) -> Run:
        answers = approvals_and_stops.untaken_answers(self._store, run_id)
        return AgentRunner(self.agent, events).resume(run_id, answers, find_file=self._upload_finder(run_id))

    def close(self) -> None:
        with self._folders:
            self.agent.cleanup()

    def _write(self, files: Mapping[str, bytes]) -> dict[str, Path]:
        if not files:
            return {}
        folder = Path(self._folders.enter_context(tempfile.TemporaryDirectory(prefix="hutch-uploads-")))
        for name, content in files.items():
            (folder / name).write_bytes(content)
        return {name: folder / name for name in files}

    def _upload_finder(self, run_id: str | None) -> Callable[[Path], Path]:
        """A record names its files by paths, which may have been another server's."""
        uploads = cache(lambda: self._write(conversation_uploads(self._store, run_id)))
        return lambda path: uploads().get(path.name, path)
