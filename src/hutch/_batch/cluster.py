"""Running jobs on a Ray cluster. Ray starts and watches the processes; resuming is the store's job."""

from __future__ import annotations

import dataclasses
import queue
import tempfile
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hutch._batch.errors import BatchInputError
from hutch._batch.identity import AgentIdentity
from hutch._batch.meter import BatchLimits, Meter, Metering
from hutch._batch.node import NodeWorker, OpenAgent, RemoteMeter, import_ray
from hutch._batch.results import Result
from hutch._batch.task_runner import BatchJob, failure
from hutch._executors.inputs import files_for

_SCAN_SECONDS = 2
_NO_WORKER_SECONDS = 300
_GRACE_SECONDS = 5
_MOST_DEATHS = 3
_HEAD_NODE = "node:__internal_head__"


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Ray, connected. "auto" also accepts a connection that the program has made already."""
    ray = import_ray()
    if ray.is_initialized():
        if address not in ("auto", ray.get_runtime_context().gcs_address):
            raise BatchInputError(f'Ray is connected already, and not to {address}. Pass ray="auto".')
        yield ray
        return
    try:
        ray.init(address=address, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise ConnectionError(f"No Ray cluster answers at {address}: {error}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


@dataclass(eq=False)
class _WorkerHandle:
    """One worker process. `place` is its node's id, and its number there."""

    place: tuple[str, int]
    host: str
    actor: Any
    slots: int
    is_ready: bool = False


class ClusterPool:
    """A node has a process for each of its CPUs, and these share `concurrency` runs."""

    meter: Metering

    def __init__(
        self,
        ray: Any,
        open_agent: OpenAgent,
        identity: AgentIdentity,
        limits: BatchLimits,
        concurrency: int,
        warn: Callable[[str], None],
        *,
        can_resume: bool,
    ) -> None:
        self._ray = ray
        self._concurrency = concurrency
        self._identity = identity
        self._warn = warn
        self._can_resume = can_resume
        try:
            self._pickled = ray.cloudpickle.dumps(open_agent)
        except Exception as error:
            raise BatchInputError(
                f"The function that makes the agent cannot be sent to the nodes: {error}. "
                "Make its model, tools and connections inside it."
            ) from error
        self._meter_actor = None
        if limits != BatchLimits():  # On the head, the one node that a cluster cannot outlive.
            self._meter_actor = ray.remote(num_cpus=0, resources={_HEAD_NODE: 0.001})(Meter).remote(limits)
        has_rate, has_budget = limits.requests_per_minute is not None, limits.budget is not None
        self.meter = RemoteMeter(self._meter_actor, has_rate=has_rate, has_budget=has_budget)
        self._worker_class = ray.remote(num_cpus=1)(NodeWorker)
        self._workers: dict[tuple[str, int], _WorkerHandle] = {}
        self._free: deque[_WorkerHandle] = deque()
        """A worker is here once for each run that it has room for."""
        self._replies: queue.SimpleQueue[tuple[_WorkerHandle, BatchJob | None, Future[Any]]] = (
            queue.SimpleQueue()
        )
        self._to_resume: deque[BatchJob] = deque()
        self._deaths: Counter[object] = Counter()
        self._next_scan = 0.0
        self._last_had_worker = time.monotonic()

    def results(
        self, jobs: Iterator[BatchJob], folder: Path
    ) -> Generator[tuple[BatchJob, Result], None, None]:
        upcoming, running = next(jobs, None), 0
        while upcoming or running or self._to_resume:
            self._scan_nodes()
            while self._free and (upcoming or self._to_resume):
                if self._to_resume:
                    self._send(self._to_resume.popleft())
                elif upcoming:
                    self._send(upcoming)
                    upcoming = next(jobs, None)
                running += 1
            try:
                worker, job, reply = self._replies.get(timeout=_SCAN_SECONDS)
            except queue.Empty:
                continue
            if job is None:
                self._note_started(worker, reply)
                continue
            running -= 1
            if result := self._collect(worker, job, reply, folder / job.run_id):
                self._deaths.pop(job.run_id, None)
                yield job, result

    def close(self) -> None:
        workers = self._workers.values()
        with suppress(self._ray.exceptions.RayError):
            stops = [worker.actor.stop.remote() for worker in workers if worker.is_ready]
            self._ray.wait(stops, num_returns=len(stops), timeout=_GRACE_SECONDS)
            for actor in filter(None, [self._meter_actor, *(worker.actor for worker in workers)]):
                self._ray.kill(actor)

    def _scan_nodes(self) -> None:
        """Start workers where there are none: at first, on nodes that join, and in place of dead ones."""
        now = time.monotonic()
        if now < self._next_scan:
            return
        self._next_scan = now + _SCAN_SECONDS
        for node in self._ray.nodes():
            count = min(int(node["Resources"].get("CPU", 0)), self._concurrency) if node["Alive"] else 0
            for number in range(count):
                if (place := (node["NodeID"], number)) not in self._workers:
                    slots = len(range(number, self._concurrency, count))
                    self._start_worker(place, node["NodeManagerHostname"], slots)
        if any(worker.is_ready for worker in self._workers.values()):
            self._last_had_worker = now
        elif now > self._last_had_worker + _NO_WORKER_SECONDS:
            raise ConnectionError(
                f"No node of the cluster has had a free CPU for {_NO_WORKER_SECONDS} seconds. "
                "Add one, and run the batch again."
            )

    def _start_worker(self, place: tuple[str, int], host: str, slots: int) -> None:
        from_node = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(place[0], soft=False)
        options = {"scheduling_strategy": from_node, "max_concurrency": slots + 1}  # One more, for `stop`.
        actor = self._worker_class.options(**options).remote()
        worker = self._workers[place] = _WorkerHandle(place, host, actor, slots)
        self._expect(worker, None, actor.start.remote(self._pickled, self._identity, self.meter, slots))

    def _send(self, job: BatchJob) -> None:
        worker = self._free.popleft()
        with tempfile.TemporaryDirectory() as folder:
            sources = [item for file in job.task.files for item in files_for(Path(file), folder).items()]
            inputs = {name: Path(source).read_bytes() for name, source in sources}
        self._expect(worker, job, worker.actor.solve.remote(job, inputs))

    def _expect(self, worker: _WorkerHandle, job: BatchJob | None, reference: Any) -> None:
        # The callback holds the reference, without which Ray may drop the reply.
        reference.future().add_done_callback(
            lambda reply, _=reference: self._replies.put((worker, job, reply))
        )

    def _note_started(self, worker: _WorkerHandle, reply: Future[Any]) -> None:
        try:
            problem = reply.result()
        except self._ray.exceptions.RayError as error:
            self._drop_worker(worker)
            self._deaths[worker.place] += 1
            if self._deaths[worker.place] < _MOST_DEATHS:
                return
            problem = str(error)
        if problem is not None:
            raise BatchInputError(
                f"The agent could not be made on the node {worker.host}. Every node needs hutch, your code "
                f"and its keys. {problem}"
            )
        worker.is_ready = True
        del self._deaths[worker.place]
        self._free.extend([worker] * worker.slots)

    def _collect(
        self, worker: _WorkerHandle, job: BatchJob, reply: Future[Any], folder: Path
    ) -> Result | None:
        """The job's result, or None if it is to go on elsewhere."""
        try:
            result, files = reply.result()
        except self._ray.exceptions.RayTaskError as error:
            result, files = failure(f"{type(error.cause).__name__}: {error.cause}"), {}
        except self._ray.exceptions.RayError:
            return self._after_worker_died(worker, job)
        if self._workers.get(worker.place) is worker:
            self._free.append(worker)
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return dict(result)

    def _after_worker_died(self, worker: _WorkerHandle, job: BatchJob) -> Result | None:
        if self._drop_worker(worker):
            self._warn(f"A worker on the node {worker.host} was lost.")
        self._deaths[job.run_id] += 1
        if not self._can_resume:
            return failure("Its worker was lost. Only a PostgreSQL store lets another node resume the run.")
        if self._deaths[job.run_id] >= _MOST_DEATHS:
            return failure(f"Its worker was lost {_MOST_DEATHS} times.")
        self._to_resume.append(dataclasses.replace(job, charged=None))
        return None

    def _drop_worker(self, worker: _WorkerHandle) -> bool:
        """False if that was done already. A worker that is only out of reach must not go on."""
        if self._workers.get(worker.place) is not worker:
            return False
        del self._workers[worker.place]
        self._free = deque(other for other in self._free if other is not worker)
        self._ray.kill(worker.actor)
        return True
