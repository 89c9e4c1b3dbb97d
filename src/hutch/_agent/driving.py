"""Ways to follow the one blocking loop: as smolagents' steps, and from asyncio."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Any

from hutch import events
from hutch._control.cancel import Stop
from hutch._control.threads import caller_loop, spawn
from hutch._loop.actions import ActionOutput
from hutch._run.ending import raise_unless_answered
from hutch._run.tree import Watch
from hutch._types.errors import AgentError
from hutch._types.result import RunResult
from hutch._types.steps import ActionStep, FinalAnswerStep

if TYPE_CHECKING:
    import asyncio

    from hutch._run.run import Run

_UNWIND_SECONDS = 0.8
"""How long a cancelled caller waits for its run to stop. Only a blocking tool takes longer."""


def stream_steps(run: Run) -> Generator[Any, None, None]:
    with closing(run.progress()) as progress:
        for item in progress:
            if isinstance(item, events.ModelDelta):
                yield item.delta
            elif isinstance(item, events.StepFinished):
                if isinstance(item.step, ActionStep) and item.step.error is None:
                    yield ActionOutput(item.step.action_output, item.step.is_final_answer)
                yield item.step
            elif not isinstance(item, events.Event):
                yield item
    assert run.result is not None
    raise_unless_answered(run.result)
    yield FinalAnswerStep(run.result.output)


async def finish_async(run: Run) -> RunResult:
    """Cancelling the task that awaits this stops the run."""
    import asyncio

    finished = _start(run.finish)
    try:
        await asyncio.wait([finished])
    except asyncio.CancelledError:
        await _stop(run, finished)
        raise
    result: RunResult = finished.result()
    return result


async def stream_events(make_run: Callable[[Watch], Run]) -> AsyncGenerator[events.Event, None]:
    """Every event of a run and its sub-agents. The loop moves on only once the reader has caught up."""
    import asyncio

    loop = asyncio.get_running_loop()
    inbox: asyncio.Queue[events.Event | threading.Event | None] = asyncio.Queue()

    def post(item: events.Event | threading.Event) -> None:
        try:
            loop.call_soon_threadsafe(inbox.put_nowait, item)
        except RuntimeError:  # The loop closed under a stream that nobody closed.
            run.cancel()

    def drive() -> None:
        for item in run.progress():
            if isinstance(item, events.ModelReplied | events.StepFinished):
                post(caught_up := threading.Event())
                with run.token.on_cancel(caught_up.set):
                    caught_up.wait()

    def stop_with_reader(task: asyncio.Task[Any]) -> None:
        if task.cancelled():  # It may have been between two events, where this generator hears nothing.
            run.cancel()

    run = make_run(Watch(listeners=[post], stream=True))
    finished = _start(drive)
    finished.add_done_callback(lambda _: inbox.put_nowait(None))
    last: events.Event | None = None
    reader = asyncio.current_task()
    assert reader is not None
    reader.add_done_callback(stop_with_reader)
    try:
        while (item := await inbox.get()) is not None:
            if isinstance(item, threading.Event):
                item.set()
            elif isinstance(item, events.RunFinished) and item.run_id == run.id:
                last = item  # Held until the run has let go of the agent and its record.
            else:
                yield item
        if last is not None:
            yield last
        finished.result()
    finally:
        reader.remove_done_callback(stop_with_reader)
        await _stop(run, finished)


def _start(drive: Callable[[], Any]) -> asyncio.Future[Any]:
    import asyncio

    loop = asyncio.get_running_loop()
    finished = loop.create_future()
    finished.add_done_callback(lambda _: finished.cancelled() or finished.exception())  # Never "unretrieved".

    def drive_for_loop() -> None:
        caller_loop.set(loop)
        settle: Callable[[Any], None]
        try:
            settle, value = finished.set_result, drive()
        except Stop as stop:  # An enclosing run's. Its own task is cancelled; any other must not get this.
            settle, value = finished.set_exception, AgentError(str(stop) or "Agent interrupted.")
        except BaseException as error:
            settle, value = finished.set_exception, error
        with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
            loop.call_soon_threadsafe(settle, value)

    spawn(drive_for_loop)
    return finished


async def _stop(run: Run, finished: asyncio.Future[Any]) -> None:
    import asyncio

    if not finished.done():
        run.cancel()
        await asyncio.wait([finished], timeout=_UNWIND_SECONDS)
