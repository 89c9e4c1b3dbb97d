"""`hutch eval`: a batch whose outputs are scored, and the comparison of two such."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hutch._cli import user_code
from hutch._cli.agent_flags import given, path
from hutch._cli.batch import (
    add_batch_arguments,
    carry_out,
    check_arguments,
    conclude,
    refusals_as_usage_errors,
)
from hutch._cli.exit_status import Status, UsageError, as_usage_error
from hutch._cli.streams import reserve_stdout, say, write_result

if TYPE_CHECKING:
    from hutch._batch.report import Report
    from hutch._batch.scoring import Scorer
    from hutch._batch.summary import Summary

_REPORT_FLAGS = ("compare", "html", "json", "handler")


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "eval",
        help="score an agent on tasks with known answers, or compare two results files",
        usage="hutch eval TASKS --out FILE [flags]\n       hutch eval --compare FILE FILE [--html PAGE]",
        description="Run a batch, and score each output against an answer that the agent never sees.",
    )
    add = parser.add_argument_group("scoring").add_argument
    add("--answer-column", metavar="NAME", help="the column with the answer (default: answer)")
    add("--match", metavar="HOW", help="auto (default), exact, numeric, gaia, or FILE.py:FUNCTION")
    add("--compare", nargs="+", type=path, metavar="FILE", help="two results files; with TASKS, a baseline")
    add("--html", type=path, metavar="PAGE", help="also write the report as a page with plots")
    add_batch_arguments(parser)
    parser.set_defaults(handler=evaluate)


def evaluate(args: argparse.Namespace) -> int:
    from hutch._batch.html_report import check_page_path, write_page
    from hutch._batch.report import Report

    stdout, files = reserve_stdout(), [Path(name) for name in args.compare or ()]
    report: Report | None
    with refusals_as_usage_errors():
        if args.html is not None:
            check_page_path(Path(args.html), [args.tasks, args.out, *files])
        if args.tasks is None and files:
            _check_report_flags(args)
            summary, report = None, Report(files)
        else:
            summary = _run(args, files)
            is_wanted = summary.finished and (files or args.html)
            report = Report([*files, summary.out]) if is_wanted else None
    if report is not None and args.html is not None:
        write_page(report, Path(args.html))
    write_result(stdout, _text(summary, report, as_json=args.json))
    if summary is None:
        return Status.SUCCESS
    status = conclude(summary)
    if summary.match_errors:
        first = next(result["match_error"] for result in summary.results() if "match_error" in result)
        say(
            f"hutch: --match failed on {summary.match_errors:,} of the outputs, which count as wrong: {first}"
        )
        return status or Status.FAILED
    return status


def _check_report_flags(args: argparse.Namespace) -> None:
    if len(args.compare) > 2:
        raise UsageError("--compare takes at most two results files. Put TASKS before it.")
    if flags := given(args, [name for name in vars(args) if name not in _REPORT_FLAGS]):
        raise UsageError(f"{', '.join(flags)} cannot be used with no TASKS. Put TASKS before --compare.")


def _run(args: argparse.Namespace, baselines: list[Path]) -> Summary:
    from hutch._batch.batch import open_batch
    from hutch._batch.report import load_scored
    from hutch._batch.tasks import read_tasks

    check_arguments(args)
    if len(baselines) > 1:
        raise UsageError("With TASKS, --compare takes one file, to set beside --out.")
    for baseline in baselines:
        load_scored(baseline)
    scorer, answers = _scorer(args.match or "auto"), args.answer_column or "answer"
    tasks = read_tasks(
        args.tasks, task_column=args.task_column, answer_column=answers, encoding=args.encoding
    )
    with open_batch(map(scorer.checked, tasks), args.out, args.limit, scorer) as opened:
        return carry_out(opened, args)


def _scorer(match: str) -> Scorer:
    from hutch._batch.scoring import Scorer

    with as_usage_error("--match"):
        return Scorer(user_code.load(match, "--match") if user_code.is_reference(match) else match)


def _text(summary: Summary | None, report: Report | None, *, as_json: bool) -> str:
    from hutch._batch.terminal_report import report_text, summary_text

    if report is not None and len(report.sides) == 2:
        first, second = (side.summary.dict() for side in report.sides)
        data = {"first": first, "second": second, **report.comparison()}
        data["differing"] = [results[0]["id"] for results in report.differing]
        return json.dumps(data) if as_json else report_text(report)
    if summary is None:
        assert report is not None
        summary = report.sides[0].summary
    return json.dumps(summary.dict()) if as_json else summary_text(summary)
