"""One conversation: a clone of the agent, and the folder that holds its uploads. All of it blocks."""

from __future__ import annotations

import contextvars
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hutch._agent.base import MultiStepAgent
from hutch._prompts import notices
from hutch._run import opening
from hutch._run.gate import _outcome_text
from hutch._run.run import Run
from hutch._run.tree import Watch
from hutch._server import steering
from hutch._server.orders import Order, as_picture, conversation_uploads
from hutch._server.problems import invalid
from hutch._store.store import RunStore
from hutch._types.errors import AgentExecutionError, RunBusyError
from hutch._types.steps import ActionStep

_HANDOVER_SECONDS = 2


class Conversation:
    def __init__(self, template: MultiStepAgent, store: RunStore) -> None:
        self.agent = template.clone()
        self.agent.store = store  # type: ignore[assignment]
        self._store = store
        self._folders = ExitStack()

    def new_run(self, order: Order, watch: Watch) -> Run:
        if taken := sorted(order.variables.keys() & self.agent._toolbox().specs.keys()):
            raise invalid(f"additional_args: {taken[0]!r} would hide the tool of that name. Rename it.")
        pictures = {name: as_picture(name, content) for name, content in order.files.items()}
        others = [name for name, picture in pictures.items() if picture is None]
        if others and not self.agent._writes_code:
            raise invalid(f"This agent runs no code, so it cannot read {others[0]!r}. It takes only images.")
        return self.agent._new_run(
            order.task,
            reset=order.continues is None,
            images=[picture for picture in pictures.values() if picture is not None] or None,
            additional_args=order.variables,
            run_id=order.run_id,
            files=self._write(order.files).values() if self.agent._writes_code else None,
            watch=watch,
        )

    def resumed_run(self, run_id: str, watch: Watch) -> Run:
        self._bring_back_uploads(run_id)
        return self.agent._resumed_run(run_id, steering.untaken_answers(self._store, run_id), watch=watch)

    def recall(self, run_id: str) -> None:
        """Take up a recorded run's memory and variables, and leave the run as it is, finished or not."""
        self._bring_back_uploads(run_id)
        contextvars.copy_context().run(_load, self.agent._resumed_run(run_id))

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

    def _bring_back_uploads(self, run_id: str) -> None:
        """The record names its files by paths, which may have been another server's. Give it new ones."""
        store, key = self._store, f"{run_id}/inputs"
        with _claimed(store, run_id):
            if paths := self._write(conversation_uploads(store, run_id)):
                inputs = store.get(run_id, key, types=self.agent._team_types())
                inputs["files"] = [str(paths.get(Path(path).name, path)) for path in inputs["files"]]
                store.put(run_id, key, inputs)


def _load(run: Run) -> None:
    with ExitStack() as held:
        log = opening.claim_record(run, held)
        assert log is not None
        run._enter(held, reset=True)
        opening.resume(run, log)
        if (cut_off := log.unfinished).calls:  # The model must know what was done in the step that stopped.
            made = [_outcome_text(logged) for logged in cut_off.calls.values() if logged.started]
            error = AgentExecutionError(notices.stopped("Agent interrupted.", cut_off.code is not None, made))
            step = ActionStep(len(run.steps) + 1, code_action=cut_off.code, error=error)
            run.session.memory.steps.append(step)


@contextmanager
def _claimed(store: RunStore, run_id: str) -> Iterator[None]:
    """A run's driver lets go a moment after it has recorded the end, so that much is waited for."""
    deadline = time.monotonic() + _HANDOVER_SECONDS
    while True:
        try:
            claim = store.claim(run_id)
            break
        except RunBusyError:
            info = store.info(run_id)
            if info is None or info.state == "running" or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    with claim:
        yield
