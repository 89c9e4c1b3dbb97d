"""A batch's tasks, each paired with its run and result. They wait on disk, so that memory stays flat."""

from __future__ import annotations

import itertools
import json
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from hutch._batch.identity import content_hash, digest, task_hash
from hutch._batch.results import Result
from hutch._batch.tasks import Task, is_json, key_of

_SCHEMA = """
    PRAGMA cache_size = -256; PRAGMA journal_mode = OFF;
    CREATE TABLE tasks (
        number INTEGER PRIMARY KEY, id TEXT UNIQUE, task TEXT, task_hash TEXT, content_hash TEXT,
        run_id TEXT UNIQUE, nth INTEGER
    );
    CREATE INDEX by_content ON tasks (content_hash, nth);
    CREATE TABLE results (run_id TEXT PRIMARY KEY, id TEXT, hash TEXT, is_paired INTEGER, result TEXT);
    CREATE INDEX by_hash ON results (hash, is_paired);
    CREATE INDEX by_id ON results (id);
"""


class PlannedTask(NamedTuple):
    task: Task
    task_hash: str
    content_hash: str
    run_id: str
    result: Result | None


class Plan:
    """Tasks keep their order. Those with the same content are separate tasks, which differ only in id."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("")  # A temporary file, which has no name and so needs no removing.
        self._db.executescript(_SCHEMA)
        self._live: dict[int, Task] = {}
        """Tasks whose variables JSON would not give back as they are."""
        self.size = 0

    def close(self) -> None:
        self._db.close()

    def add(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            if found := self._row("SELECT number, task FROM tasks WHERE id = ?", task.key):
                place = self._task(*found).place
                raise task.problem(f"the id {task.id!r} is that of {place} too. Give each its own.")
            self.size += 1
            data = json.dumps(vars(task)) if is_json(task.variables) else None
            if data is None:
                self._live[self.size] = task
            row = (self.size, task.key, data, task_hash(task), content_hash(task))
            self._db.execute("INSERT INTO tasks VALUES (?, ?, ?, ?, ?, NULL, NULL)", row)

    def note(self, result: Result) -> None:
        """A run's later result replaces its earlier one."""
        content = result.get("content_hash", result["task_hash"])
        row = (result["run_id"], key_of(result["id"]), content, json.dumps(result))
        self._db.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?, 0, ?)", row)

    def has_result(self, run_id: str) -> bool:
        return self._row("SELECT 1 FROM results WHERE run_id = ?", run_id) is not None

    def pair(self, batch_id: str) -> None:
        """Give each task a result of its content, its own id's before any other's, or else a run's id."""
        self._db.executescript("UPDATE tasks SET run_id = NULL, nth = NULL; UPDATE results SET is_paired = 0")
        by_id = "SELECT run_id FROM results INDEXED BY by_id WHERE hash IN (?, ?) AND id = ?"
        for number, key, *hashes in self._unpaired():
            self._take(number, self._row(by_id, *hashes, key))
        by_content = "SELECT run_id FROM results WHERE hash IN (?, ?) AND is_paired = 0 LIMIT 1"
        for number, _, *hashes in self._unpaired():
            self._take(number, self._row(by_content, *hashes))
        # A run that was stopped has no result. Its id is found again because it follows from the content.
        for number, _, _, content in self._unpaired():
            (last,) = self._row("SELECT max(nth) FROM tasks WHERE content_hash = ?", content)
            for nth in itertools.count((last or 0) + 1):
                if not self.has_result(run_id := f"{batch_id}-{digest([content, nth])}"):
                    break
            self._db.execute("UPDATE tasks SET run_id = ?, nth = ? WHERE number = ?", (run_id, nth, number))

    def entries(self, limit: int | None = None) -> Iterator[PlannedTask]:
        sql = (
            "SELECT task, task_hash, content_hash, run_id, result FROM tasks "
            "LEFT JOIN results USING (run_id) WHERE number = ?"
        )
        for number in range(1, min(limit or self.size, self.size) + 1):
            task, printed, content, run_id, result = self._row(sql, number)
            yield PlannedTask(
                self._task(number, task), printed, content, run_id, result and json.loads(result)
            )

    def results(self, *, only_unpaired: bool = False) -> Iterator[Result]:
        unpaired = " WHERE NOT EXISTS (SELECT 1 FROM tasks WHERE run_id = results.run_id)"
        rows = self._db.execute(f"SELECT result FROM results{unpaired * only_unpaired}")
        return (json.loads(result) for (result,) in rows)

    def _unpaired(self) -> Iterator[Any]:
        sql = "SELECT number, id, task_hash, content_hash FROM tasks WHERE number = ? AND run_id IS NULL"
        return filter(None, (self._row(sql, number) for number in range(1, self.size + 1)))

    def _take(self, number: int, found: tuple[str] | None) -> None:
        if found:
            self._db.execute("UPDATE tasks SET run_id = ? WHERE number = ?", (*found, number))
            self._db.execute("UPDATE results SET is_paired = 1 WHERE run_id = ?", found)

    def _row(self, sql: str, *parameters: object) -> Any:
        return self._db.execute(sql, parameters).fetchone()

    def _task(self, number: int, data: str | None) -> Task:
        return self._live[number] if data is None else Task(**json.loads(data))
