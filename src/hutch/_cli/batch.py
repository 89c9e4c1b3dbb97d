"""`hutch batch`: many tasks, one result a line."""

from __future__ import annotations

import argparse
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from hutch._cli.agent_flags import _number, add_agent_arguments
from hutch._cli.exit_status import Status, UsageError
from hutch._cli.streams import reserve_stdout, say, write_result

if TYPE_CHECKING:
    from hutch._agent.base import MultiStepAgent
    from hutch._batch.batch import Batch
    from hutch._batch.summary import Summary

_SHARED_VARIABLES = ("HUTCH_MODEL", "HUTCH_STORE")
_STATUSES = {
    "error": Status.FAILED,
    "cancelled": Status.FAILED,
    "budget_exceeded": Status.OVER_BUDGET,
    "awaiting_approval": Status.AWAITING_APPROVAL,
}


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "batch",
        help="solve many tasks, here or on a Ray cluster",
        usage="hutch batch TASKS --out FILE [flags]",
        description="Solve each task of a file, and write one result a line. Run it again to carry on.",
    )
    add_batch_arguments(parser)
    parser.set_defaults(handler=batch)


def add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("tasks", nargs="?", metavar="TASKS", help="JSONL, CSV, TSV, Parquet or plain lines; - for a pipe")
    add("--out", metavar="FILE", help="the results: .jsonl, .json, .csv or .tsv")
    add("--task-column", metavar="NAME", help="the column with the task (default: task, or question)")
    add("--encoding", metavar="NAME", help="the task file's, such as cp1252 (default: detected)")
    add("--limit", type=_number(int), metavar="N", help="only the first N tasks")
    add(
        "--allow-other-agent",
        action="store_true",
        default=None,
        help="carry on with results that another agent began",
    )
    add("--json", action="store_true", help="print the summary as one JSON object")
    add = parser.add_argument_group("the whole batch").add_argument
    add("--concurrency", type=_number(int), metavar="N", help="runs at once on each machine (default: 8)")
    add("--requests-per-minute", type=_number(float), metavar="N", help="model calls, over all runs")
    add("--total-tokens", type=_number(int, allow_zero=True), metavar="N", help="the budget, in tokens")
    add("--total-cost", type=_number(float, allow_zero=True), metavar="DOLLARS", help="the budget, in money")
    add("--ray", metavar="ADDRESS", help="the Ray cluster to run on, such as auto or HOST:6379")
    add_agent_arguments(parser)


def batch(args: argparse.Namespace) -> int:
    from hutch._batch.batch import open_batch
    from hutch._batch.tasks import read_tasks
    from hutch._batch.terminal_report import summary_text

    check_arguments(args)
    stdout = reserve_stdout()
    tasks = read_tasks(args.tasks, task_column=args.task_column, encoding=args.encoding)
    with refusals_as_usage_errors(), open_batch(tasks, args.out, args.limit) as opened:
        summary = carry_out(opened, args)
    write_result(stdout, json.dumps(summary.dict()) if args.json else summary_text(summary))
    return conclude(summary)


def check_arguments(args: argparse.Namespace) -> None:
    if not args.tasks:
        advice = " Put it before --imports and --tools, which take every word." * bool(
            args.imports or args.tools
        )
        raise UsageError(f"There is no task file.{advice}")
    if not args.out:
        raise UsageError("Name a file for the results, as in --out results.jsonl.")
    if args.verbosity_level == 2:
        raise UsageError("A batch shows no replies. Read a run with `hutch show RUN_ID`.")


@contextmanager
def refusals_as_usage_errors() -> Iterator[None]:
    from hutch._batch.errors import BatchInputError

    try:
        yield
    except BatchInputError as error:
        raise UsageError(str(error)) from error


def carry_out(opened: Batch, args: argparse.Namespace) -> Summary:
    from hutch._batch.launch import BatchSettings, launch
    from hutch._run.budget import Budget

    budget = Budget(tokens=args.total_tokens, cost=args.total_cost)
    settings = BatchSettings(
        concurrency=args.concurrency,
        requests_per_minute=args.requests_per_minute,
        budget=None if budget == Budget() else budget,
        ray=args.ray,
        allow_other_agent=bool(args.allow_other_agent),
        show_progress=args.verbosity_level in (None, 1),
        show_failures=args.verbosity_level != -1,
    )
    variables = {name: os.environ[name] for name in _SHARED_VARIABLES if name in os.environ}
    try:
        return launch(opened, partial(_open_agent, args, os.getcwd(), variables), settings)
    except KeyboardInterrupt:
        say("The results so far are saved. The same command carries on.")
        raise


@contextmanager
def _open_agent(args: argparse.Namespace, folder: str, variables: dict[str, str]) -> Iterator[MultiStepAgent]:
    """A cluster's nodes call this too, and the flags must mean there what they mean here."""
    from hutch._cli.build import build_agent

    os.environ.update(variables)
    with suppress(OSError):
        os.chdir(folder)
    with build_agent(args, ask=False) as agent:
        yield agent


def conclude(summary: Summary) -> int:
    """Say what is left to do, and give the exit status."""
    from hutch._console.descriptions import counted

    left = summary.tasks - summary.finished + sum(summary.states[state] for state in _STATUSES)
    if not left:
        return Status.SUCCESS
    without = f"No answer yet for {counted(left, 'task')}."
    if summary.stopped:
        say(f"hutch: {summary.stopped} {without} To carry on, run it again with a larger total.")
        return Status.OVER_BUDGET
    say(f"hutch: {without} {summary.out.name} says why, and the same command tries again.")
    if summary.states["awaiting_approval"]:
        say("To answer a waiting call: hutch resume RUN_ID --approve CALL_ID, with the same agent flags.")
    return next(status for state, status in _STATUSES.items() if summary.states[state])
