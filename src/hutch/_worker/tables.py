"""How much of a table is printed. The libraries' defaults suit a narrow terminal, and hide data."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

Options = dict[str, Any]

LEAST: dict[str, dict[str, int]] = {
    "numpy": {"threshold": 5000},
    "pandas": {
        "display.max_columns": 100,
        "display.max_rows": 200,
        "display.max_colwidth": 1000,
        "display.max_seq_items": 500,
        "display.width": 10_000,
    },
    "polars": {
        "POLARS_FMT_MAX_COLS": 100,
        "POLARS_FMT_MAX_ROWS": 100,
        "POLARS_FMT_STR_LEN": 1000,
        "POLARS_FMT_TABLE_CELL_LIST_LEN": 100,
        "POLARS_TABLE_WIDTH": 10_000,
    },
}
_READY_WITH = {"numpy": "test", "pandas": "test", "polars": "Config"}  # Another thread may be importing it.


def imported() -> list[str]:
    return [
        name for name, last in _READY_WITH.items() if last in getattr(sys.modules.get(name), "__dict__", ())
    ]


def read_options(library: str) -> Options:
    module = sys.modules[library]
    if library == "numpy":
        return {name: module.get_printoptions()[name] for name in LEAST[library]}
    read = module.get_option if library == "pandas" else os.environ.get
    return {name: read(name) for name in LEAST[library]}


def write_options(library: str, options: Options) -> None:
    module = sys.modules[library]
    if library == "numpy":
        module.set_printoptions(**options)
    elif library == "pandas":
        for name, value in options.items():
            module.set_option(name, value)
    else:
        texts = {name: None if value is None else str(value) for name, value in options.items()}
        module.Config.load(json.dumps({"environment": texts}))


def wide_options() -> dict[str, Options]:
    """For each library, room for a modest table, or for more if this process has asked for more."""
    wide: dict[str, Options] = dict(LEAST)
    for library in imported():
        own = read_options(library)
        wide[library] = {name: _larger(library, own[name], least) for name, least in LEAST[library].items()}
    return wide


def _larger(library: str, own: Any, least: int) -> Any:
    if library == "polars":  # Its options are text. None is the default, and -1 is no limit.
        return own if own == "-1" or (own and own.isdigit() and int(own) > least) else least
    return None if own is None else int(min(max(own, least), sys.maxsize))
