"""The ReAct loop: plan if it is time to, ask the model, act, remember, until there is an answer."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from hutch import events
from hutch._loop.actions import Steps
from hutch._loop.answers import AnswerRejected
from hutch._loop.ask import ask
from hutch._parsing.reasoning import strip_reasoning
from hutch._prompts import notices
from hutch._types.errors import AgentExecutionError, AgentMaxStepsError, AgentParsingError
from hutch._types.messages import text_of
from hutch._types.steps import ActionStep, FinalAnswerStep, PlanningStep

if TYPE_CHECKING:
    from hutch._run.run import Run

_NO_ANSWER = object()


def react(run: Run) -> Steps[None]:
    """Each turn is decided by the last finished step alone, so a resumed run just carries on."""
    while True:
        last = run.steps[-1] if run.steps else None
        if isinstance(last, ActionStep) and (
            last.is_final_answer or isinstance(last.error, AgentMaxStepsError)
        ):
            return
        run.token.check()
        run.refresh_tools()
        number = run.session.step_number = _next_number(run)
        interval = run.agent.planning_interval
        step: ActionStep | PlanningStep
        if number > run.max_steps:
            step = yield from _last_answer(run, number)
        elif interval and (number - 1) % interval == 0 and not isinstance(last, PlanningStep):
            step = yield from _plan(run, number)
        else:
            step = yield from _action(run, number)
        yield _remember(run, step)


def _next_number(run: Run) -> int:
    return next((step.step_number + 1 for step in reversed(run.steps) if isinstance(step, ActionStep)), 1)


def _plan(run: Run, number: int) -> Steps[PlanningStep]:
    step = PlanningStep(request=run.agent._planning_request(number, run.max_steps))
    yield run.emit(events.StepStarted, step_number=number, kind="planning")
    reply = yield from ask(run, step)
    step.plan = strip_reasoning(text_of(reply))
    return step


def _action(run: Run, number: int) -> Steps[ActionStep]:
    step = ActionStep(number)
    yield run.emit(events.StepStarted, step_number=number, kind="action")
    if run.agent._overrides("step"):
        answer = run.agent.step(step)
        if answer is not (step.action_output if step.is_final_answer else None):
            step.action_output, step.is_final_answer = answer, answer is not None
            _check_answer(run, step)
    else:
        yield from act(run, step)
    return step


def act(run: Run, step: ActionStep) -> Steps[None]:
    """Fill in `step`. A mistake of the model's becomes the step's error, for it to read and mend."""
    reply = yield from ask(run, step, **run.actions.request_options())
    step.model_output = text_of(reply)
    gate = run.new_gate(run.unfinished)
    try:
        yield from run.actions.perform(step, reply, gate)
    except (AgentParsingError, AgentExecutionError) as error:
        step.error = type(error)(error.message)  # Without the traceback, which would keep the run alive.
        if reply.finish_reason == "length" and isinstance(error, AgentParsingError):
            step.model_output = notices.opening_of(text_of(reply))
    except BaseException as stop:
        # Not recorded, so a resumed run takes this step again; but a conversation that goes on must know.
        rolled_back = step.code_action is not None and run.session.sandbox._can_snapshot
        step.error = AgentExecutionError(notices.stopped(str(stop), rolled_back, gate.calls_made()))
        step.timing.end_time = time.time()
        run.session.memory.steps.append(step)
        raise
    if doubts := gate.settle():
        step.observations = "\n".join(filter(None, [step.observations, *doubts]))
        step.is_final_answer = False  # The model has not seen what it would be vouching for.
    _check_answer(run, step)


def _check_answer(run: Run, step: ActionStep) -> None:
    if not step.is_final_answer:
        return
    try:
        step.action_output = run.agent._answers().checked(step.action_output, run.agent)
    except AnswerRejected as rejection:
        step.is_final_answer = False
        step.error = AgentExecutionError(f"{rejection}\nMend that, then call final_answer again.")


def _last_answer(run: Run, number: int) -> Steps[ActionStep]:
    step = ActionStep(number, request=run.agent._last_answer_request(run.session.task))
    yield run.emit(events.StepStarted, step_number=number, kind="last_answer")
    if run.agent._overrides("provide_final_answer"):
        reply = step.model_output_message = run.agent.provide_final_answer(run.session.task or "")
        step.token_usage = reply.token_usage
    else:
        reply = yield from ask(run, step)
    step.model_output = text_of(reply)
    step.action_output = run.actions.best_guess(reply)
    step.error = AgentMaxStepsError("Reached max steps.")
    return step


def _remember(run: Run, step: ActionStep | PlanningStep) -> events.StepFinished:
    """Callbacks come first, so that what they change is what is remembered and recorded."""
    _close(run, step)
    checked = step.action_output if isinstance(step, ActionStep) and step.is_final_answer else _NO_ANSWER
    try:
        run.agent.step_callbacks.callback(step, agent=run.agent)
    finally:
        run.session.memory.steps.append(step)
    if isinstance(step, ActionStep) and step.action_output is not checked:
        _check_answer(run, step)
    run.steps.append(step)
    finished = run.emit(events.StepFinished, step=step)
    if isinstance(step, ActionStep) and (step.is_final_answer or isinstance(step.error, AgentMaxStepsError)):
        run.agent.step_callbacks.callback(FinalAnswerStep(step.action_output), agent=run.agent)
    elif isinstance(step, ActionStep) and step.code_action is not None:
        run.checkpoints.take()
    return finished


def _close(run: Run, step: ActionStep | PlanningStep) -> None:
    run.unfinished = None
    if isinstance(step, ActionStep):
        for release in run.toolbox.hooks("release_memory"):
            run.session.tell_when_over(release)
        for observe in run.toolbox.hooks("observe_step"):
            observe(step, run.session.memory)
    step.timing.end_time = time.time()
    run.session.monitor.update_metrics(step)


def take_step_by_hand(run: Run, step: ActionStep) -> Steps[None]:
    """The caller keeps the memory: the step is neither appended nor shown to callbacks."""
    run.session.step_number = step.step_number
    step.error, step.is_final_answer = None, False
    with run.ledger.clock():
        run.actions.prepare()
        yield run.emit(events.StepStarted, step_number=step.step_number, kind="action")
        yield from act(run, step)
    _close(run, step)
    yield run.emit(events.StepFinished, step=step)
