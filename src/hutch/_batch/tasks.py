"""From rows to tasks: which column is the task, the id and the answer, and which are variables."""

from __future__ import annotations

import json
import keyword
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hutch._batch.errors import BatchInputError
from hutch._batch.rows import Row, file_rows
from hutch._batch.tables import column_key
from hutch._values.plain import is_instance_of, to_plain

Tasks = str | os.PathLike[str] | Iterable[str | Mapping[str, Any]]

_GAIA_SIGNS = ({"task_id", "question", "level", "file_name"}, {"task_id", "question", "final_answer"})
_GSM8K_ENDING = re.compile(r"\n#### *(-?[\d,.]+)\s*\Z")


@dataclass(frozen=True)
class Task:
    """`match` is how its data set scores it. `delimiter` is that of its table, which hints at the locale."""

    id: str | int | float
    text: str
    source: str
    place: str
    variables: dict[str, Any] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    answer: Any = None
    match: str | None = None
    delimiter: str | None = None

    @property
    def key(self) -> str:
        return key_of(self.id)

    def problem(self, text: str) -> BatchInputError:
        return BatchInputError(f"{self.source}, {self.place}: {text}")


def key_of(task_id: object) -> str:
    """7 and "7" are one id, since a table cannot tell them apart."""
    return json.dumps(str(task_id))


def is_json(value: Any, depth: int = 0) -> bool:
    if depth > 60:
        return False
    if type(value) is dict:
        return all(type(key) is str and is_json(item, depth + 1) for key, item in value.items())
    if type(value) is list:
        return all(is_json(item, depth + 1) for item in value)
    return value is None or type(value) in (str, bool, int, float)


def read_tasks(
    tasks: Tasks,
    *,
    task_column: str | None = None,
    answer_column: str | None = None,
    encoding: str | None = None,
) -> Iterator[Task]:
    """With `answer_column`, every task must have an answer, which is no variable."""
    wanted = ("task", "question") if task_column is None else (column_key(task_column),)
    if isinstance(tasks, str | os.PathLike):
        path = Path(tasks).expanduser()
        rows, folder = file_rows(path, wanted, encoding), path.absolute().parent
    else:
        rows, folder = _given_rows(tasks, encoding), Path.cwd()
    reader = _TaskReader(wanted, answer_column, folder)
    for number, row in enumerate(rows, 1):
        if isinstance(row.content, str) and task_column is not None:
            raise row.problem(f"this is plain text, with no column {task_column!r}.")
        yield reader.task(row, number)


def _given_rows(tasks: Any, encoding: str | None) -> Iterator[Row]:
    if encoding is not None:
        raise BatchInputError("encoding applies only to a file of tasks.")
    if is_instance_of(tasks, "pandas", "DataFrame"):
        tasks = tasks.to_dict("records")
    if isinstance(tasks, Mapping | bytes) or not isinstance(tasks, Iterable):
        raise TypeError(f"tasks must be a path, or a list of strings or dicts, not {type(tasks).__name__}.")
    return (Row("The tasks", f"item {number}", content) for number, content in enumerate(tasks, 1))


class _TaskReader:
    def __init__(self, wanted: tuple[str, ...], answer_column: str | None, folder: Path) -> None:
        self._wanted = wanted
        self._answer_key = None if answer_column is None else column_key(answer_column)
        self._folder = folder
        self._first: tuple[str, bool] | None = None

    def task(self, row: Row, number: int) -> Task:
        content = {"task": row.content} if isinstance(row.content, str) else row.content
        if not isinstance(content, Mapping):
            raise row.problem(f'a task is text, or an object such as {{"task": "..."}}, not {content!r:.40}.')
        columns = {str(name): value for name, value in content.items()}
        is_gaia = any(sign.issubset(map(column_key, columns)) for sign in _GAIA_SIGNS)
        text = self._text(row, columns)
        task_id = self._id(row, _take(row, columns, "task_id" if is_gaia else "id"), number)
        if is_gaia:  # Its other columns hold the way to the answer, so none is a variable.
            files, answer = self._attachment(row, columns), self._gaia_answer(row, columns)
            return Task(task_id, text, row.source, row.place, {}, files, answer, "gaia")
        answer = self._answer(row, columns, self._answer_key)
        if isinstance(answer, str) and (ending := _GSM8K_ENDING.search(answer)):
            answer = ending[1].replace(",", "")
        variables = _variables(row, columns)
        return Task(task_id, text, row.source, row.place, variables, [], answer, None, row.delimiter)

    def _text(self, row: Row, columns: dict[str, Any]) -> str:
        names = [name for name in columns if column_key(name) in self._wanted]
        if len(names) > 1:
            raise row.problem(f"{names[0]!r} or {names[1]!r} could be the task. Choose with --task-column.")
        if not names:
            raise row.problem(
                f"there is no {' or '.join(map(repr, self._wanted))} among {list(columns)[:20]}. "
                "Name the task's column with --task-column."
            )
        text = columns.pop(names[0])
        if _is_blank(text):
            raise row.problem("the task is empty. Fill it in, or remove the row.")
        if not isinstance(text, str):
            raise row.problem(f"the task must be text, not {text!r:.40}.")
        return text.strip()

    def _id(self, row: Row, given: Any, number: int) -> str | int | float:
        has_id = not _is_blank(given)
        first_place, first_has_id = self._first = self._first or (row.place, has_id)
        if has_id != first_has_id:
            this, that = ("an id", "none") if has_id else ("no id", "one")
            raise row.problem(f"this has {this}, but {first_place} has {that}. Give every task one, or none.")
        if not has_id:
            return number
        task_id = to_plain(given)
        if isinstance(task_id, bool) or not isinstance(task_id, str | int | float):
            raise row.problem(f"an id is text or a number, not {given!r:.40}.")
        return task_id

    def _answer(self, row: Row, columns: dict[str, Any], key: str | None) -> Any:
        if key is None:
            return None
        if row.delimiter and key not in map(column_key, columns):
            raise BatchInputError(f"{row.source} has no column {key!r}. Name one with --answer-column.")
        answer = _take(row, columns, key)
        if _is_blank(answer):
            raise row.problem(f"there is no {key!r}. Fill it in, or name its column with --answer-column.")
        return to_plain(answer)

    def _gaia_answer(self, row: Row, columns: dict[str, Any]) -> Any:
        key = "final_answer" if self._answer_key == "answer" else self._answer_key
        answer = self._answer(row, columns, key)
        if answer == "?":
            raise row.problem("GAIA's test set hides its answers. Run it with `hutch batch`.")
        return answer

    def _attachment(self, row: Row, columns: dict[str, Any]) -> list[str]:
        name = _take(row, columns, "file_name")
        if _is_blank(name):
            return []
        if Path(str(name)).name != name or not os.path.isfile(self._folder / name):
            raise row.problem(f"its file {name!r} is not in {self._folder}. Put it there.")
        return [str(self._folder / name)]


def _take(row: Row, columns: dict[str, Any], key: str) -> Any:
    names = [name for name in columns if column_key(name) == key]
    if len(names) > 1:
        raise row.problem(f"{names[0]!r} and {names[1]!r} are the same name. Rename one.")
    return columns.pop(names[0]) if names else None


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    return value is None or (isinstance(value, float) and math.isnan(value))


def _variables(row: Row, columns: dict[str, Any]) -> dict[str, Any]:
    variables = {}
    for heading, value in columns.items():
        name = heading if heading.isidentifier() else column_key(heading)
        name = name if name.isidentifier() else f"column_{name}"
        name += "_" * keyword.iskeyword(name)
        if name in variables or not name.isidentifier():
            raise row.problem(f"the column {heading!r} cannot be the variable {name}. Rename it.")
        variables[name] = value
    return variables
