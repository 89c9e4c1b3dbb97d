"""Ways to follow the one blocking loop: as smolagents' steps, and from asyncio."""

from __future__ import annotations

import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import closing
from typing import TYPE_CHECKING, Any

from hutch import events
from hutch._code.awaiting import start_blocking, stop_blocking
from hutch._run.actions.base import ActionOutput, ToolOutput
from hutch._run.ending import raise_unless_answered
from hutch._run.publisher import EventOptions
from hutch._types.messages import ChatMessageStreamDelta, ToolCall
from hutch._types.steps import ActionStep, FinalAnswerStep, PlanningStep

if TYPE_CHECKING:
    from hutch._run.run import Run

StreamItem = (
    ChatMessageStreamDelta
    | ToolCall
    | ToolOutput
    | ActionOutput
    | PlanningStep
    | ActionStep
    | FinalAnswerStep
)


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


async def stream_events(make_run: Callable[[EventOptions], Run]) -> AsyncGenerator[events.Event, None]:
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

    run = make_run(EventOptions(listeners=[post], stream=True))
    finished = start_blocking(drive)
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
        await stop_blocking(finished, run.cancel)
