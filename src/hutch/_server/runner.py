"""Starting, queueing, steering and stopping runs. Every method belongs to the server's event loop."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from hutch._agent.base import MultiStepAgent
from hutch._control.threads import caller_loop
from hutch._server import steering
from hutch._server.conversation import Conversation
from hutch._server.job import Job, in_thread, wait_for
from hutch._server.limits import Limits
from hutch._server.orders import Order
from hutch._server.problems import Problem, not_found
from hutch._server.shelf import Shelf
from hutch._store.store import RunInfo, RunStore
from hutch._types.errors import RunBusyError, RunSupersededError, StoreError
from hutch._values.secrets import redact_error

logger = logging.getLogger("hutch.server")

POLL_SECONDS = 0.25
"""How often the store is asked about a run that another process drives."""
_STOP_POLL_SECONDS = 2
_GRACE_SECONDS = 5
_UNWIND_SECONDS = 3


class Runner:
    def __init__(self, agent: MultiStepAgent, store: RunStore, limits: Limits) -> None:
        self.agent, self.store, self.limits = agent, store, limits
        self.jobs: dict[str, Job] = {}
        self.is_closing = False
        self._shelf = Shelf()
        self._tasks: set[asyncio.Task[None]] = set()

    def check_room(self) -> None:
        if self.is_closing:
            raise Problem(503, "shutting_down", "The server is shutting down.", {"retry-after": "1"})
        if len(self.jobs) >= self.limits.max_runs + self.limits.max_waiting:
            message = f"The server is full, with {len(self.jobs)} runs under way or waiting. Try again soon."
            raise Problem(429, "too_many_runs", message, {"retry-after": "1"})

    async def info(self, run_id: str) -> RunInfo:
        job = self.jobs.get(run_id)
        if job is not None and job.has_ended:  # Whoever has seen a run's end may act on it at once.
            await wait_for(job.done, _UNWIND_SECONDS)
        info = await in_thread(self.store.info, run_id)
        if info is None:
            raise not_found(f"There is no run {run_id[:200]!r}.")
        return info

    def state_of(self, info: RunInfo) -> str:
        job = self.jobs.get(info.id)
        return "queued" if job and info.state == "running" and not job.turn.is_set() else info.state

    async def start(self, order: Order) -> Job:
        earlier = await self._own_and_idle(order.continues) if order.continues is not None else None
        if await in_thread(self.store.info, order.run_id) or order.run_id in self.jobs:
            raise Problem(409, "run_exists", f"There is a run {order.run_id!r} already. Choose another id.")
        self.check_room()
        kept = self._shelf.take(earlier.id) if earlier else None

        def drive(job: Job, conversation: Conversation) -> None:
            job.drive(conversation.new_run(order, job.events), partial(order.hand_to, self.store))

        return await self._launch(order.run_id, drive, kept)

    async def resume(self, run_id: str) -> None:
        await self._own_and_idle(run_id)
        self.check_room()
        await self._launch(run_id, _carry_on)

    async def answer(self, run_id: str, call_id: str, approved: bool) -> None:
        """The answer is stored first. A driver looks for answers after it lets go, so none is missed."""
        info = await self.info(run_id)
        self._check_own(info)
        if info.state == "superseded":
            raise RunSupersededError(run_id, info.followed_by)
        if info.state == "running" and self.agent.approve is not None:
            raise Problem(409, "run_busy", "This agent's own approve= function answers its calls.")
        if run_id not in self.jobs and info.state == "awaiting_approval":
            self.check_room()
        if not await in_thread(steering.give_answer, self.store, run_id, call_id, approved):
            return
        info = await self.info(run_id)
        if job := self.jobs.get(run_id):
            job.has_new_answers = True
        elif info.state == "awaiting_approval" and not self.is_closing:
            with suppress(RunBusyError):
                await self._launch(run_id, _carry_on)

    async def cancel(self, run_id: str) -> None:
        info = await self.info(run_id)
        if job := self.jobs.get(run_id):
            job.cancel()
        elif info.state == "running":
            await in_thread(steering.ask_to_stop, self.store, info)
        await self.wait(run_id, _STOP_POLL_SECONDS + _UNWIND_SECONDS)
        info = await self.info(run_id)
        if info.state == "awaiting_approval" and run_id not in self.jobs:
            self._check_own(info)
            await wait_for((await self._launch(run_id, self._give_up)).done, _UNWIND_SECONDS)

    def _give_up(self, job: Job, conversation: Conversation) -> None:
        """Stop a paused run. Its calls are denied, or a late approval would set it going again."""
        steering.deny_unanswered(self.store, job.id)
        job.cancel()
        _carry_on(job, conversation)

    async def wait(self, run_id: str, seconds: float) -> None:
        """Until nobody drives the run, or the time is up."""
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            if job := self.jobs.get(run_id):
                await wait_for(job.done, left)
            elif self.is_closing or (await self.info(run_id)).state != "running":
                return
            else:
                await asyncio.sleep(min(left, POLL_SECONDS))

    async def aclose(self) -> None:
        """Stop every run so that it can be resumed, and release the sandboxes."""
        self.is_closing = True
        for stop, seconds in ((Job.wind_down, _GRACE_SECONDS), (Job.cancel, _UNWIND_SECONDS)):
            for job in list(self.jobs.values()):
                stop(job)
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=seconds)
        for job in list(self.jobs.values()):  # A tool blocks it. Its followers need not wait for that.
            self._retire(job)
        await self._shelf.aclose()

    async def _own_and_idle(self, run_id: str) -> RunInfo:
        info = await self.info(run_id)
        self._check_own(info)
        if info.state == "running" or run_id in self.jobs:
            raise Problem(409, "run_busy", f"Run {run_id!r} is under way. Wait for its end, or cancel it.")
        return info

    def _check_own(self, info: RunInfo) -> None:
        if (info.agent_type, info.agent_name) != (type(self.agent).__name__, self.agent.name):
            owner = info.agent_name or f"an unnamed {info.agent_type}"
            message = f"Run {info.id!r} was made by {owner}. Only a server of that agent can carry it on."
            raise Problem(409, "other_agent", message)

    async def _launch(
        self, run_id: str, drive: Callable[[Job, Conversation], None], kept: Conversation | None = None
    ) -> Job:
        job = self.jobs[run_id] = Job(run_id)
        self._admit()
        self._in_background(self._see_through(job, drive, kept))
        await job.recorded.wait()
        if job.refusal is not None:
            raise job.refusal
        return job

    async def _see_through(
        self, job: Job, drive: Callable[[Job, Conversation], None], conversation: Conversation | None
    ) -> None:
        caller_loop.set(asyncio.get_running_loop())  # Async tools share the application's connections.
        try:
            conversation = conversation or await in_thread(Conversation, self.agent, self.store)
            await self._supervise(job, partial(drive, job, conversation))
            while await self._is_answered(job):
                await self._supervise(job, partial(_carry_on, job, conversation))
        except Exception as error:
            if not job.recorded.is_set():
                job.refusal = error
            elif not isinstance(error, RunBusyError | RunSupersededError):  # Else another was quicker.
                logger.error("Run %r could not be carried on.", job.id, exc_info=redact_error(error))
            job.result = job.result if isinstance(error, RunBusyError) else None
        except asyncio.CancelledError:
            job.cancel()
            raise
        finally:
            self._retire(job)
            if conversation is not None:
                self._shelf.put(job.id, conversation, is_usable=bool(job.result and job.has_ended))
        if job.result is not None:
            logger.info("Run %r: %s", job.id, job.result.state)

    async def _supervise(self, job: Job, work: Callable[[], None]) -> None:
        working = asyncio.ensure_future(in_thread(work))
        while not (await asyncio.wait([working], timeout=_STOP_POLL_SECONDS))[0]:
            with suppress(StoreError):  # The run finds that out for itself.
                since = job.first_seq
                if since is not None and await in_thread(
                    steering.is_asked_to_stop, self.store, job.id, since
                ):
                    job.cancel()
        working.result()

    async def _is_answered(self, job: Job) -> bool:
        """Whether a call at which the run has paused got its answer meanwhile."""
        while job.result is not None and job.result.calls and not job.is_stopping:
            job.has_new_answers = False
            if await in_thread(steering.answers_to, self.store, job.id, [c.id for c in job.result.calls]):
                return True
            if not job.has_new_answers:
                break
        return False

    def _retire(self, job: Job) -> None:
        self.jobs.pop(job.id, None)
        job.finish()
        self._admit()

    def _admit(self) -> None:
        """Jobs are in order of arrival, so the first `max_runs` are those that may run."""
        for _, job in zip(range(self.limits.max_runs), self.jobs.values(), strict=False):
            if not job.turn.is_set():
                job.turn.set()

    def _in_background(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _carry_on(job: Job, conversation: Conversation) -> None:
    job.drive(conversation.resumed_run(job.id, job.events))
