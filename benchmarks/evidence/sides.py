"""The sides of an experiment. Each is run, timed, saved and scored by the same code."""

import threading
import time

from hutch._batch.batch import open_batch
from hutch._batch.local import LocalPool
from hutch._batch.meter import BatchLimits, Meter
from hutch._batch.progress import Progress
from hutch._batch.scoring import Scorer
from hutch._batch.task_runner import failure
from hutch._batch.tasks import read_tasks
from hutch._values.plain import to_plain
from hutch._values.text import error_text

_SLOWEST_REPLY_SECONDS = 3600


def make_agent(library, kind, tools, settings, server):
    """`library` is hutch or smolagents, whose classes take the same arguments. All else is its default."""
    model = library.OpenAIModel(
        settings["model"],
        **server,
        client_kwargs={"timeout": _SLOWEST_REPLY_SECONDS},
        temperature=settings["temperature"],
        max_tokens=settings["max_tokens"],
    )
    return getattr(library, kind)(tools, model, max_steps=settings["max_steps"], verbosity_level=-1)


def run_side(new_agent, tasks, out, limit, concurrency=1):
    """Add to `out` the tasks that it lacks. One that was cut off starts over, so that its time is whole."""
    own = threading.local()  # smolagents' agent serves one run at a time.

    def solve(job, _folder):
        agent = own.agent = getattr(own, "agent", None) or new_agent()
        began = time.perf_counter()
        try:
            result = agent.run(job.task.text, return_full_result=True)
            outcome = {"output": to_plain(result.output), "state": result.state, "error": None}
        except Exception as error:
            outcome = {"error": error_text(error)}
        seconds = round(time.perf_counter() - began, 3)
        _save_transcript(agent, out.with_suffix("") / f"{job.task.id}.txt")
        return failure("") | outcome | _spending(agent) | {"seconds": seconds}

    scorer = Scorer()
    scored = map(scorer.checked, read_tasks(tasks, answer_column="answer"))
    with open_batch(scored, out, limit, scorer) as batch, Progress(bar=True, failures=True) as progress:
        return batch.run(LocalPool(solve, Meter(BatchLimits()), concurrency), progress)


def _spending(agent):
    """A step is a reply of the model, the last request for a best guess included."""
    usages = [step.token_usage for step in agent.memory.steps if getattr(step, "token_usage", None)]
    names = ("input_tokens", "output_tokens", "total_tokens")
    totals = {name: sum(getattr(usage, name) for usage in usages) for name in names}
    return {"steps": len(usages), "token_usage": totals, "cost": None}


def _save_transcript(agent, path):
    parts = []
    for message in agent.write_memory_to_messages():
        content = message.content
        text = content if isinstance(content, str) else "\n".join(part["text"] for part in content)
        parts.append(f"=== {getattr(message.role, 'value', message.role)}\n{text}\n")
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(parts), encoding="utf-8", errors="backslashreplace")
