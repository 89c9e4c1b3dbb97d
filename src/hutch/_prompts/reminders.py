"""What the default prompt adds to a task with files, after which a small model has lost sight of the rules.

Such a model is sensitive to every word here. Try a change on `benchmarks/evidence/run.py dabench --practice`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

from hutch._types.steps import REMINDER_MARK

_ON_TABLES = (
    "Read tables with pandas. scipy.stats takes no missing values, so first drop those rows with "
    "dropna(subset=[only the columns that you pass it]). Its tests return statistic, p_value, in that order."
)
_PLAIN = (
    "Write short Python code with no comments. When it has the result, call final_answer once, in the "
    "task's format if it gives one."
)
_WITH_FORMAT = (
    'First write one line, "Format: " and then the format that the task gives, copied exactly. Then write '
    "short Python code with no comments, which puts each value in a variable and ends with one call of "
    "final_answer, of one f-string in that format."
)
_ANSWERS_FORMAT = re.compile(
    r"""\b(answer|reply|respond|your\ response|return\ the\ (result|answer))\b[^.\n]{0,80}
        \b(in|with|using)\ (the|this)(\ following)?\ format\b
    | \b(answer|reply|response|output|this|following)\ format:
    | \bformat\ (your|the)\ (answer|reply|response)\b
    | (^[ *-]*|[.?]\ )format:""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def with_reminders(task: str, files: str, libraries: Sequence[str], *, may_be_text: bool) -> str:
    """`files` are their descriptions. Unless it copies a format first, a model takes its labels for gaps."""
    has_format = may_be_text and _ANSWERS_FORMAT.search(task)
    is_for_pandas = "Columns: " in files and {"pandas", "scipy"} <= set(libraries)
    advice = f"\n\n{_ON_TABLES}" if is_for_pandas else ""
    return f"{task}\n\n{files}{advice}{REMINDER_MARK}{_WITH_FORMAT if has_format else _PLAIN}"
