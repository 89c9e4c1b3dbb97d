"""One run, from claiming a conversation to reporting how it ended."""

from __future__ import annotations

import contextvars
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

from hutch import events
from hutch._console.logger import LogLevel
from hutch._control.cancel import (
    Cancelled,
    CancelToken,
    Ended,
    Failed,
    Stop,
    current_token,
    nested_token,
    using_token,
)
from hutch._control.threads import note_blocked_loop
from hutch._loop.actions import Actions, Progress, drain
from hutch._loop.loop import react, take_step_by_hand
from hutch._memory.memory import full_steps
from hutch._models.caller import ModelCaller
from hutch._run import opening
from hutch._run.budget import Ledger
from hutch._run.driver import Driver
from hutch._run.ending import Ending
from hutch._run.gate import Gate
from hutch._run.log import StepLog
from hutch._run.recovery import Checkpoints, recorded_files
from hutch._run.replay import Replay
from hutch._run.request import Request
from hutch._run.session import Session
from hutch._run.team import delegation_to
from hutch._run.toolbox import Toolbox
from hutch._run.tree import Tree, Watch
from hutch._run_scope import current_run
from hutch._tracing.observers import Listener
from hutch._types.errors import BudgetExceeded
from hutch._types.messages import Timing, ToolCall
from hutch._types.result import RunResult, StepsToConvert
from hutch._types.steps import ActionStep, PlanningStep

if TYPE_CHECKING:
    from hutch._agent.base import MultiStepAgent

E = TypeVar("E", bound=events.Event)

_GRACE_SECONDS = 0.5
"""How long a stopped run waits to record parallel calls, whose outcome would otherwise be unknown."""


class Run:
    """Nothing is claimed or started until `progress`, `finish` or `step_by_hand` is called."""

    session: Session
    actions: Actions
    toolbox: Toolbox
    checkpoints: Checkpoints

    def __init__(self, agent: MultiStepAgent, request: Request, watch: Watch | None = None) -> None:
        self.agent = agent
        self.request = request
        self.token = CancelToken()
        self.outer = current_run.get()
        """The run whose tool or callback started this one, be it a manager or not."""
        self.delegation = delegation_to(agent)
        self.parent: Run | None = self.delegation.manager if self.delegation else None
        self.id = self.delegation.next_run_id() if self.delegation else request.run_id or opening.new_run_id()
        self.tree: Tree = (
            self.parent.tree
            if self.parent
            else Tree(self.id, self.token, watch or Watch(), opening.store_of(agent))
        )
        self.ledger: Ledger = Ledger(agent.budget, self.token, self.parent.ledger if self.parent else None)
        self.approver: Callable[[ToolCall], Any] | None = agent.approve or (
            self.parent.approver if self.parent else None
        )
        self.max_steps = request.max_steps or agent.max_steps
        self.steps: list[ActionStep | PlanningStep] = []
        """This run's finished steps, whatever the user has since done to the memory."""
        self.unfinished: StepLog | None = None
        """The record of the step that a resumed run was in, until that step is taken again."""
        self.notices: list[str] = []
        """What the model is to be told before its next reply."""
        self.result: RunResult | None = None
        self.ending: Ending | None = None
        self.is_live = False
        self.is_by_hand = False
        self._console = self._make_console()
        self._driver = Driver(self.token)
        agent._note_run(self)

    @property
    def model(self) -> ModelCaller:
        return self.agent._caller()

    def cancel(self) -> None:
        self.token.cancel(Cancelled("Agent interrupted."))

    def abort(self, reason: Stop) -> NoReturn:
        self.token.cancel(reason)
        raise reason

    def emit(self, kind: type[E], /, **fields: Any) -> E:
        parent_id = self.parent.id if self.parent else None
        if self.result is not None and kind is not events.RunFinished:  # A straggling tool thread.
            return kind(seq=-1, run_id=self.id, parent_run_id=parent_id, **fields)
        return self.tree.publish(kind, self._console, run_id=self.id, parent_run_id=parent_id, **fields)

    def new_gate(self, logged: StepLog | None, *, allows_new: bool = True) -> Gate:
        return Gate(self, Replay(logged, allows_new=allows_new) if logged else None)

    def refresh_tools(self) -> None:
        """Take up changes to `agent.tools` or `agent.managed_agents`, in the prompt too."""
        if (toolbox := self.agent._toolbox()) is not self.toolbox:
            self.toolbox = toolbox
            self.session.memory.system_prompt.system_prompt = self.agent.system_prompt

    def progress(self) -> Generator[Progress, None, None]:
        """Drive the run. It pauses at each item until the next is asked for, and stops if closed."""
        return self._driver.drive(self._lifecycle())

    def finish(self) -> RunResult:
        """Drive the run to its end. A failure or an interruption raises."""
        for _ in self.progress():
            pass
        assert self.result is not None
        return self.result

    def step_by_hand(self, step: ActionStep) -> None:
        """Take one step of the latest conversation, outside any run."""
        self.tree.store, self.is_by_hand = None, True

        def take() -> None:
            note_blocked_loop()
            with ExitStack() as held:
                self._enter(held, reset=False)
                opening.continue_by_hand(self)
                try:
                    drain(take_step_by_hand(self, step))
                except Stop as stop:
                    raise Ending.of(stop).failure or BudgetExceeded(str(stop)) from None

        contextvars.copy_context().run(take)

    def _enter(self, held: ExitStack, *, reset: bool) -> None:
        held.enter_context(using_token(self._outer_token()))
        held.enter_context(nested_token(self.token))
        self.session = held.enter_context(self.agent._sessions.claim(self._driver, reset=reset))
        self.is_live = True
        held.callback(self._leave)
        current_run.set(self)
        self.toolbox = self.agent._toolbox()
        self.actions = self.agent._make_actions(self)
        self.checkpoints = Checkpoints(self)

    def _leave(self) -> None:
        self.is_live = False
        self.agent._note_run(self, has_ended=True)
        for helper in ("actions", "checkpoints"):  # They point back here, which would keep the sandbox alive.
            vars(self).pop(helper, None)

    def _outer_token(self) -> CancelToken:
        """Context outlives its run, in tasks that a tool has started. They must not inherit the run's end."""
        token = current_token()
        is_stale = isinstance(token.reason, Ended) or (self.outer is not None and not self.outer.is_live)
        return CancelToken() if is_stale and self.parent is None else token

    def _lifecycle(self) -> Generator[Progress, None, None]:
        outer_token, began = self._outer_token(), time.time()
        with ExitStack() as held:
            log = opening.claim_record(self, held)
            self._enter(held, reset=self.request.reset or log is not None)
            if log is None:
                opening.begin(self)
            elif ending := opening.resume(self, log):
                self._conclude(ending, began, announce=False)
                return self._report(outer_token)
            try:
                yield self._announce(resumed=log is not None)
                with self.ledger.clock():
                    self.actions.prepare()
                    yield from react(self)
                ending = Ending.of_last_step(self)
            except BaseException as error:
                ending = Ending.of(error)
            self._conclude(ending, began)
        return self._report(outer_token)

    def _announce(self, *, resumed: bool) -> events.RunStarted:
        return self.emit(
            events.RunStarted,
            task=self.session.task,
            agent_name=self.agent.name,
            agent_type=type(self.agent).__name__,
            model_id=self.model.model_id,
            parent_call_id=self.delegation.call.id if self.delegation else None,
            resumed=resumed,
        )

    def _conclude(self, ending: Ending, began: float, *, announce: bool = True) -> None:
        self.token.cancel(
            Ended()
        )  # Whatever is still under way, such as a model call, has nobody to answer to.
        if self.tree.store is not None and self.parent is None:
            self.tree.waiting_room.let_work_finish(_GRACE_SECONDS)
        with using_token(CancelToken()):
            self.checkpoints.settle()
            is_restored = announce and self.session.recovery is None
            files = self.actions.written_files() if is_restored else recorded_files(self)
        spent = self.ledger.spent
        shared: dict[str, Any] = {"cost": spent.cost, "files": files, "calls": ending.calls}
        steps: Any = StepsToConvert(list(self.session.memory.steps), full_steps)
        timing = Timing(began, time.time())
        self.ending = ending
        self.result = RunResult(
            ending.output,
            ending.state,
            steps,
            spent.usage,
            timing,
            run_id=self.id,
            reason=ending.reason,
            **shared,
        )
        if not announce:
            return
        try:
            fields = {"state": ending.state, "output": ending.output, "error": ending.reason}
            self.emit(events.RunFinished, token_usage=spent.usage, **fields, **shared)
        except Failed as failure:  # The store cannot take the ending, so that is the ending.
            self._conclude(Ending.of(failure), began)

    def _report(self, outer_token: CancelToken) -> None:
        """Raise what the ending calls for. A stop that came from above goes on upward."""
        assert self.ending is not None
        if not self.ending.is_answer:
            outer_token.check()
        if self.ending.failure is not None:
            with suppress(AttributeError):
                self.ending.failure.result = self.result  # type: ignore[attr-defined]
            raise self.ending.failure

    def _make_console(self) -> Listener | None:
        if self.tree.watch.quiet or self.agent.logger.level <= LogLevel.OFF:
            return None
        from hutch._console.view import ConsoleView

        return ConsoleView(self.agent.logger)
