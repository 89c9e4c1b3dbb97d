"""Keeping a recorded run's variables and files, and bringing them back.

After each step the sandbox serialises its variables while the model is thinking. Steps after the last such
checkpoint run again, with their tool results taken from the record.
"""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hutch._control.cancel import Failed
from hutch._control.threads import spawn, wait
from hutch._executors.stored import holds_unrestorable
from hutch._loop.doubt import assigned_names, with_dependants
from hutch._prompts import notices
from hutch._run.log import StepLog
from hutch._types.errors import InterpreterError, SandboxError, StoreError

if TYPE_CHECKING:
    from hutch._loop.code_actions import CodeActions
    from hutch._run.run import Run

_CHEAP_SECONDS = 0.1
_SETTLE_SECONDS = 10
_FREE_CHECKPOINTS = 8
_WORK_PER_CHECKPOINT = 9
"""But for the first few cheap ones, checkpoints are spaced to take at most a tenth of the run's time."""

_MOST_AT_ONCE = 4
_under_way: set[Future[None]] = set()
"""Of all runs. When they pile up, the processor is better spent on the runs themselves."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_under_way.clear)


class Checkpoints:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._saving: Future[None] | None = None
        self._not_before = 0.0
        self._taken = 0

    def take(self, *, now: bool = False) -> None:
        """Start to save the variables and files as they are after the run's finished steps."""
        run = self._run
        if run.tree.store is None or run.session.supply is None:
            return
        if (
            run.notices and not now
        ):  # A new checkpoint would hide the losses that the model has yet to hear of.
            return
        if self._saving is not None:
            if self._taken < _FREE_CHECKPOINTS:
                with suppress(TimeoutError):
                    wait(self._saving, _CHEAP_SECONDS)
            if not self._saving.done() or time.monotonic() < self._not_before:
                return
        if len(_under_way) >= _MOST_AT_ONCE and not now:
            return
        began, sandbox = time.monotonic(), run.session.sandbox
        if (variables := sandbox._begin_snapshot()) is not None:
            self._taken += 1
            self._saving = spawn(self._save, len(run.steps), variables, sandbox._read_workspace(), began)
            _under_way.add(self._saving)
            self._saving.add_done_callback(_under_way.discard)
            if now:
                wait(self._saving)

    def settle(self) -> None:
        """Let a checkpoint that is under way finish, so that a resume need not replay."""
        if self._saving is not None:
            with suppress(TimeoutError):
                wait(self._saving, _SETTLE_SECONDS)

    def _save(self, position: int, variables: Future[bytes], files: dict[str, Any], began: float) -> None:
        run, store = self._run, self._run.tree.store
        assert store is not None
        try:
            checkpoint = {"position": position, "variables": variables.result(), "files": files}
            store.put(run.tree.root_id, f"{run.id}/checkpoint", checkpoint)
        except (InterpreterError, SandboxError):
            pass  # The last checkpoint stands, and the steps since can be replayed.
        except StoreError as error:
            run.tree.fail(Failed(error))
        if (cost := time.monotonic() - began) > _CHEAP_SECONDS or self._taken >= _FREE_CHECKPOINTS:
            self._not_before = time.monotonic() + cost * _WORK_PER_CHECKPOINT


@dataclass
class Recovery:
    """`lost` names the run's inputs that were live objects. A run that `continues` had earlier variables."""

    checkpoint: dict[str, Any] | None
    steps: list[StepLog]
    lost: dict[str, str]
    continues: bool

    def apply(self, run: Run, actions: CodeActions) -> set[str] | None:
        """Rebuild the sandbox. Returns the names that are not to be trusted; None if that is all of them."""
        sandbox, lost, position = run.session.sandbox, dict(self.lost), 0
        if self.checkpoint is not None:
            position = self.checkpoint["position"]
            if lost_files := sandbox._write_workspace(self.checkpoint["files"]):
                run.notices.append(notices.lost("files", lost_files))
            given = {**run.agent._state, **run.session.variables, **sandbox._seed.variables()}
            reasons = sandbox._restore(self.checkpoint["variables"])
            # A live object is never in a checkpoint, but one that the user has given again is there.
            lost |= {name: why for name, why in reasons.items() if not holds_unrestorable(given.get(name))}
        elif self.continues and run.session.supply is not None and not sandbox._can_snapshot:
            lost["all from earlier tasks"] = "this executor cannot save variables"
        diverged = False
        for logged in self.steps[position:]:
            number = getattr(logged.step, "step_number", 0)
            if logged.code is None or logged.outcome is None:
                continue
            if logged.outcome.rolled_back:
                run.notices.append(notices.files_gone(number))
                continue
            names = assigned_names(logged.code)
            if actions.repeat(logged):
                lost = {name: why for name, why in lost.items() if name not in names}
            else:
                diverged = True
                run.notices.append(notices.earlier_step_diverged(number, names))
        if lost:
            run.notices.append(notices.lost("variables", lost))
        earlier = (getattr(step, "code_action", None) for step in run.session.memory.steps)
        return None if diverged else with_dependants(set(lost), filter(None, earlier))


def restorable(variables: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The variables that came back from a store whole, and why each of the others did not."""
    lost = {name: "it was a live object" for name, value in variables.items() if holds_unrestorable(value)}
    return {name: value for name, value in variables.items() if name not in lost}, lost


def recorded_files(run: Run) -> list[Path]:
    """The files that a run had written when it last ended, copied out of the store."""
    store = run.tree.store
    assert store is not None
    kept = [file for file in store.files(run.tree.root_id, run.id) if file.digest is not None]
    if not kept:
        return []
    from hutch._executors.workspace import Workspace

    folder = Workspace(None)
    folder.put_back({file.name: store.read_file(file) for file in kept})
    return folder.written_files()
