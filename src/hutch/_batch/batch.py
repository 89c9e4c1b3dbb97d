"""Bringing a results file up to date with its tasks."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager

from hutch._batch.errors import BatchInputError
from hutch._batch.identity import AgentIdentity
from hutch._batch.local import JobPool
from hutch._batch.meter import Metering
from hutch._batch.plan import Plan, PlannedTask
from hutch._batch.progress import Progress
from hutch._batch.results import FORMAT, Result, has_answer, spent
from hutch._batch.results_file import ResultsFile, open_results
from hutch._batch.summary import Summary
from hutch._batch.task_runner import BatchJob
from hutch._batch.tasks import Task

Score = Callable[[Task, Result], Result]
"""Gives the result with its verdict."""


@contextmanager
def open_batch(
    tasks: Iterable[Task], out: str | os.PathLike[str], limit: int | None = None, score: Score | None = None
) -> Iterator[Batch]:
    """Every task and earlier result is checked here, before anything is spent."""
    with closing(Plan()) as plan:
        plan.add(tasks)
        if not plan.size:
            raise BatchInputError("There are no tasks.")
        with open_results(out) as file:
            for result in file.earlier():
                plan.note(result)
            plan.pair(file.batch)
            yield Batch(plan, file, limit, score)


class Batch:
    def __init__(self, plan: Plan, file: ResultsFile, limit: int | None, score: Score | None) -> None:
        self.plan = plan
        self.file = file
        self._score = score
        self._size = min(limit or plan.size, plan.size)

    def entries(self) -> Iterator[PlannedTask]:
        return self.plan.entries(self._size)

    def run(self, pool: JobPool, progress: Progress, agent: AgentIdentity | None = None) -> Summary:
        """Solve the tasks that have no answer, and leave one line a task, in the tasks' order."""
        for entry in self.plan.entries():  # Rows may have moved, and the answer or the match changed.
            if entry.result:
                self.plan.note(self._scored(entry.task, {**entry.result, "id": entry.task.id}))
        self.file.begin(agent, self._results(), self.plan.results(only_unpaired=True))
        self._charge_earlier(pool.meter)
        progress.begin(sum(map(has_answer, self._results(self._size))), self._size)
        folder = self.file.path.with_name(f"{self.file.path.stem}-files")
        started: dict[str, PlannedTask] = {}
        try:
            with closing(pool.results(self._jobs(pool.meter, started), folder)) as finished:
                for job, outcome in finished:
                    files = [f"{folder.name}/{job.run_id}/{name}" for name in outcome["files"]]
                    result = self.labelled(started.pop(job.run_id), outcome | {"files": files}, agent)
                    self.plan.note(result)
                    self.file.append(result)
                    progress.advance(result)
        finally:
            self.file.rewrite(self._results())
        self.file.finish()
        return self._summary(pool.meter)

    def labelled(self, entry: PlannedTask, outcome: Result, agent: AgentIdentity | None) -> Result:
        result = {
            "id": entry.task.id,
            **outcome,
            "run_id": entry.run_id,
            "task_hash": entry.task_hash,
            "content_hash": entry.content_hash,
            **({"agent": agent} if agent else {}),
            "batch": self.file.batch,
            "format": FORMAT,
        }
        return self._scored(entry.task, result)

    def _scored(self, task: Task, result: Result) -> Result:
        return self._score(task, result) if self._score else result

    def _results(self, limit: int | None = None) -> Iterator[Result]:
        return (entry.result for entry in self.plan.entries(limit) if entry.result)

    def _charge_earlier(self, meter: Metering) -> None:
        tokens, cost = 0, 0.0
        for more_tokens, more_cost in map(spent, self.plan.results()):
            tokens, cost = tokens + more_tokens, cost + more_cost
        meter.charge(tokens, cost)

    def _jobs(self, meter: Metering, started: dict[str, PlannedTask]) -> Iterator[BatchJob]:
        for entry in self.entries():
            if entry.result and has_answer(entry.result):
                continue
            if meter.refusal():
                return
            started[entry.run_id] = entry
            yield BatchJob(entry.task, entry.run_id, spent(entry.result) if entry.result else (0, 0.0))

    def _summary(self, meter: Metering) -> Summary:
        summary = Summary(self.file.path, self._size)
        for result in self._results(self._size):
            summary._add(result)
        if summary.finished < summary.tasks or summary.states["budget_exceeded"]:
            summary.stopped = meter.refusal()
        return summary
