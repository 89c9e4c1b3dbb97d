"""Two experiments with a real model. On two cores, each takes hours; run it again to carry on.

    pip install ".[local]" transformers "smolagents[openai]"
    python benchmarks/evidence/run.py gsm8k FOLDER --data PATH/TO/gsm8k/test.jsonl
    python benchmarks/evidence/run.py actions FOLDER

gsm8k sets hutch's CodeAgent against smolagents', and actions sets code against JSON actions in hutch.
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
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from findings import findings
from serving import Completer, serving
from shop import Shop
from sides import make_agent, run_side

from hutch._batch.errors import BatchInputError
from hutch._batch.html_report import write_page
from hutch._batch.report import Report
from hutch._models.local.model import DEFAULT_MODEL_ID

GSM8K_PROBLEMS = 40


@dataclass
class Experiment:
    """`sides` maps a name to a library and a class, the baseline first."""

    tasks: list
    tools: list
    sides: dict
    max_steps: int
    targets: dict


def gsm8k(args):
    if args.data is None or not args.data.is_file():
        sys.exit("Give GSM8K's test.jsonl with --data.")
    problems = [json.loads(line) for line in args.data.read_text(encoding="utf-8").splitlines()]
    start = GSM8K_PROBLEMS * args.practice
    sides = {"smolagents": ("smolagents", "CodeAgent"), "hutch": ("hutch", "CodeAgent")}
    targets = {"Accuracy": 0, "Prompt tokens": 0.25, "Seconds": 0.5}
    return Experiment(problems[start : start + GSM8K_PROBLEMS], [], sides, 6, targets)


def actions(args):
    if args.data is not None:
        sys.exit("--data cannot apply: these tasks are generated.")
    shop = Shop(seed=0 if args.practice else args.seed)
    tasks = [{"task": case.task, "answer": case.answer} for case in shop.cases()]
    sides = {"json": ("hutch", "ToolCallingAgent"), "code": ("hutch", "CodeAgent")}
    # The CodeAct paper's limit. With independent calls in one reply, the longest task takes six steps.
    return Experiment(tasks, shop.tools(), sides, 10, {})


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("experiment", choices=["gsm8k", "actions"])
    add("folder", type=Path)
    add("--data", type=Path, help="GSM8K's test.jsonl")
    add("--model", default=DEFAULT_MODEL_ID, help="default: %(default)s")
    add(
        "--api-base",
        help="a server with OpenAI's API, in place of the local model; its key is OPENAI_API_KEY",
    )
    add("--practice", action="store_true", help="other tasks than the reported ones, to tune prompts on")
    add("--seed", type=int, default=4, help="of the tasks of actions (default: %(default)s)")
    add("--limit", type=int, help="only the first so many tasks; a later command may raise it")
    add("--max-steps", type=int, help="default: 6 for gsm8k, 10 for actions")
    add("--max-tokens", type=int, default=512, help="of one reply (default: %(default)s)")
    add(
        "--concurrency",
        type=int,
        default=1,
        help="tasks at once, for a server that batches; above 1, times mean little and report.md has none",
    )
    args = parser.parse_args()
    if args.concurrency < 1:
        parser.error("--concurrency must be 1 or more.")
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
        yield {"api_base": args.api_base, "api_key": os.environ.get("OPENAI_API_KEY", "none")}
        return
    with serving(Completer(args.model)) as address:
        yield {"api_base": address, "api_key": "none"}


def main():
    args = parse_arguments()
    experiment = {"gsm8k": gsm8k, "actions": actions}[args.experiment](args)
    folder = args.folder / (args.experiment + "-practice" * args.practice)
    folder.mkdir(parents=True, exist_ok=True)
    settings = {
        "model": args.model,
        "temperature": 0,
        "max_tokens": args.max_tokens,
        "max_steps": args.max_steps or experiment.max_steps,
        "concurrency": args.concurrency,
        "server": "local" if args.api_base is None else "other",
        "machine": f"{platform.machine()}, {os.cpu_count()} cores",
        **{f"{library} version": version(library) for library, _ in experiment.sides.values()},
    }
    if args.experiment == "actions" and not args.practice:
        settings["seed"] = args.seed
    keep_settings(folder / "settings.json", settings)
    summaries = []
    with model_server(args) as server:
        # Side after side: taking turns would drop each one's system prompt from the model's cache.
        for name, (library, kind) in experiment.sides.items():
            print(f"{name}:", file=sys.stderr)
            module, out = importlib.import_module(library), folder / f"{name}.jsonl"
            new_agent = functools.partial(make_agent, module, kind, experiment.tools, settings, server)
            summaries.append(run_side(new_agent, experiment.tasks, out, args.limit, args.concurrency))
    report = Report([summary.out for summary in summaries])
    text, is_met = findings(report, experiment.targets, is_timed=args.concurrency == 1)
    if errors := sum(side.summary.states["error"] for side in report.sides):
        text += f"\n\nNot final: {errors} runs ended in an error. The same command tries them again."
    text += "\n\n" + "; ".join(f"{name}: {value}" for name, value in settings.items()) + "\n"
    (folder / "report.md").write_text(text, encoding="utf-8")
    write_page(report, folder / "report.html")
    print(text)
    return 0 if is_met and not errors else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except BatchInputError as error:
        sys.exit(str(error))
