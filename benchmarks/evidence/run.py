"""Three experiments with a real model. On two cores, each takes hours; run it again to carry on.

    pip install ".[local]" transformers "smolagents[openai]"
    python benchmarks/evidence/run.py gsm8k FOLDER --data PATH/TO/gsm8k/test.jsonl
    python benchmarks/evidence/run.py actions FOLDER
    python benchmarks/evidence/run.py dabench FOLDER --data PATH/TO/dabench    # pip install ".[data]" too

gsm8k and dabench set hutch's CodeAgent against smolagents', and actions sets code against JSON actions in
hutch. smolagents runs the model's code in this process, with no sandbox.
FOLDER/EXPERIMENT gets each side's results and transcripts, report.md and report.html. The status is 1 if a
target is missed, or a task has no answer because of an error.
"""

import argparse
import functools
import importlib
import json
import os
import platform
import sys
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import dabench as tables
from findings import figures_of, findings
from serving import Completer, serving
from shop import Shop
from sides import installed_libraries, make_agent, run_side

from hutch._batch.errors import BatchInputError
from hutch._batch.html_report import write_page
from hutch._batch.report import Report
from hutch._batch.results import read_results
from hutch._batch.tasks import read_tasks
from hutch._models.local.model import DEFAULT_MODEL_ID

GSM8K_PROBLEMS = 40
LEAST_REPORTED = 30
ROUND = 5
"""Under a time limit the sides take turns, this many tasks at a time, so that every task has a pair."""


@dataclass
class Experiment:
    """`sides` maps a name to a library and a class, the baseline first."""

    tasks: list
    tools: list
    sides: dict
    max_steps: int
    targets: dict
    match: object = "auto"
    max_tokens: int = 512
    hours: float | None = None
    least_tasks: int = 0
    settings: dict = field(default_factory=dict)


def gsm8k(args):
    if args.data is None or not args.data.is_file():
        sys.exit("Give GSM8K's test.jsonl with --data.")
    problems = [json.loads(line) for line in args.data.read_text(encoding="utf-8").splitlines()]
    start = GSM8K_PROBLEMS * args.practice
    sides = {"smolagents": ("smolagents", "CodeAgent"), "hutch": ("hutch", "CodeAgent")}
    targets = {"Accuracy": 0, "Prompt tokens": 0.25, "Seconds": 0.5}
    return Experiment(as_tasks(problems[start : start + GSM8K_PROBLEMS]), [], sides, 6, targets)


def actions(args):
    if args.data is not None:
        sys.exit("--data cannot apply: these tasks are generated.")
    shop = Shop(seed=0 if args.practice else args.seed)
    tasks = [{"task": case.task, "answer": case.answer} for case in shop.cases()]
    sides = {"json": ("hutch", "ToolCallingAgent"), "code": ("hutch", "CodeAgent")}
    # The CodeAct paper's limit. With independent calls in one reply, the longest task takes six steps.
    return Experiment(as_tasks(tasks), shop.tools(), sides, 10, {})


def dabench(args):
    if args.data is None:
        sys.exit("Give DABench's folder with --data.")
    if args.concurrency > 1 and args.only != "hutch":
        sys.exit("--concurrency needs --only hutch: smolagents' runs would share one current folder.")
    os.environ["MPLBACKEND"] = "Agg"  # smolagents' code must open no window.
    return Experiment(
        tables.read_questions(args.data / ("practice.jsonl" if args.practice else "report.jsonl")),
        [],
        {"smolagents": ("smolagents", "CodeAgent"), "hutch": ("hutch", "CodeAgent")},
        8,
        {"Accuracy": 0.15, "Prompt tokens": 0.25, "Seconds": 0.5},
        match=tables.is_right,
        max_tokens=1024,  # LocalModel's own.
        hours=4,
        least_tasks=0 if args.practice else LEAST_REPORTED,
        settings={"libraries": " ".join(installed_libraries())},
    )


def as_tasks(rows):
    return list(read_tasks(rows, answer_column="answer"))


EXPERIMENTS = {"gsm8k": gsm8k, "actions": actions, "dabench": dabench}


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("experiment", choices=EXPERIMENTS)
    add("folder", type=Path)
    add("--data", type=Path, help="GSM8K's test.jsonl, or DABench's folder")
    add("--model", default=DEFAULT_MODEL_ID, help="default: %(default)s")
    add(
        "--api-base",
        help="a server with OpenAI's API, in place of the local model; its key is OPENAI_API_KEY",
    )
    add("--practice", action="store_true", help="other tasks than the reported ones, to tune prompts on")
    add("--seed", type=int, default=4, help="of the tasks of actions (default: %(default)s)")
    add("--limit", type=int, help="only the first so many tasks; a later command may raise it")
    add("--max-steps", type=int, help="default: 6 for gsm8k, 10 for actions, 8 for dabench")
    add("--max-tokens", type=int, help="of one reply (default: 512, and 1024 for dabench)")
    add(
        "--hours",
        type=float,
        help=f"stop once both sides' tasks add up to this, over all commands (default: 4 for dabench, "
        f"which reports at least {LEAST_REPORTED} all the same)",
    )
    add("--only", metavar="SIDE", help="run one side, such as hutch, to read its transcripts")
    add(
        "--concurrency",
        type=int,
        default=1,
        help="tasks at once, for a server that batches; above 1, times mean little and report.md has none",
    )
    args = parser.parse_args()
    for name in ("concurrency", "limit", "hours", "max_steps", "max_tokens"):
        if (value := getattr(args, name)) is not None and not value > 0:
            parser.error(f"--{name.replace('_', '-')} must be above 0.")
    return args


def keep_settings(path, settings):
    """Results that were made with other settings must not be mixed in."""
    if not path.exists():
        draft = path.with_suffix(".new")
        draft.write_text(json.dumps(settings, indent=2))
        draft.replace(path)
    saved = json.loads(path.read_text())
    if changed := [name for name in settings if saved.get(name) != settings[name]]:
        sys.exit(f"{path.parent} was begun with another {', '.join(changed)}. Use a new folder.")


@contextmanager
def model_server(args):
    if args.api_base is not None:
        yield {"api_base": args.api_base, "api_key": os.environ.get("OPENAI_API_KEY", "none")}, None
        return
    with serving(completer := Completer(args.model)) as address:
        yield {"api_base": address, "api_key": "none"}, completer


def rounds(experiment, args, outs):
    """How many tasks each side is to have after each of its turns."""
    total, hours = min(args.limit or sys.maxsize, len(experiment.tasks)), args.hours or experiment.hours
    if hours is None:  # One turn each, since a turn may drop the other's system prompt from a server's cache.
        yield total
        return
    done = 0
    while done < total:
        results = [{one["id"]: one for one in read_results(out)} if out.exists() else {} for out in outs]
        spent = sum(one["seconds"] for side in results for one in side.values())
        behind, ahead = min(map(len, results)), max(map(len, results))
        begun = min(ahead, (behind // ROUND + 1) * ROUND, total)
        if spent >= hours * 3600 and max(done, begun) >= experiment.least_tasks:
            yield from [begun] * (begun > done)  # A command was stopped in the middle of this round.
            return
        yield (done := min((max(done + 1, begun) + ROUND - 1) // ROUND * ROUND, total))


def write_report(experiment, args, outs, settings):
    """Returns its text, and whether every target is met and no run has failed."""
    report = Report(outs)
    if len(outs) == 1:
        text, is_met = figures_of(report.sides[0]), True
    else:
        text, is_met = findings(report, experiment.targets, is_timed=args.concurrency == 1)
    if args.experiment == "dabench":
        text += f"\n\n{tables.failures(report)}"
    if errors := sum(side.summary.states["error"] for side in report.sides):
        text += f"\n\nNot final: {errors} runs ended in an error. The same command tries them again."
    text += "\n\n" + "; ".join(f"{name}: {value}" for name, value in settings.items()) + "\n"
    (outs[0].parent / "report.md").write_text(text, encoding="utf-8")
    write_page(report, outs[0].parent / "report.html")
    return text, is_met and not errors


def main():
    args = parse_arguments()
    experiment = EXPERIMENTS[args.experiment](args)
    if args.only not in (None, *experiment.sides):
        sys.exit(f"--only takes {' or '.join(experiment.sides)}.")
    folder = args.folder.absolute() / (args.experiment + "-practice" * args.practice)
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "model": args.model,
        "temperature": 0,
        "max_tokens": args.max_tokens or experiment.max_tokens,
        "max_steps": args.max_steps or experiment.max_steps,
        "concurrency": args.concurrency,
        "server": "local" if args.api_base is None else "other",
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        **{f"{library} version": version(library) for library, _ in experiment.sides.values()},
        **experiment.settings,
    }
    if args.experiment == "actions" and not args.practice:
        settings["seed"] = args.seed
    keep_settings(folder / "settings.json", settings)
    outs = {name: folder / f"{name}.jsonl" for name in experiment.sides if args.only in (None, name)}
    with model_server(args) as (server, local):
        traits, read_ahead = local and local.traits, local and local.read_ahead
        for limit in rounds(experiment, args, list(outs.values())):
            for name, out in outs.items():
                print(f"{name}, to task {limit}:", file=sys.stderr)
                library, kind = experiment.sides[name]
                module = importlib.import_module(library)
                new_agent = functools.partial(
                    make_agent, module, kind, experiment.tools, settings, server, traits
                )
                run_side(
                    new_agent, experiment.tasks, out, limit, args.concurrency, experiment.match, read_ahead
                )
            text, is_met = write_report(experiment, args, list(outs.values()), settings)
    print(text)
    return 0 if is_met else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BatchInputError as error:
        sys.exit(str(error))
