"""The names that programs import, checked against the installed smolagents."""

import importlib
import inspect
import json
import pkgutil
import subprocess
import sys

import pytest
from support.needs import CHECKOUT, need_module

import hutch

smolagents = need_module("smolagents")

GUIDE = (CHECKOUT / "docs" / "migration.md").read_text()
ABSENT = {"cli", "serialization", "tool_validation", "vision_web_browser"}
LEFTOVERS = {"tmp"}  # A scratch file that its wheel ships.
MODULES = sorted(
    {one.name for one in pkgutil.iter_modules(smolagents.__path__) if one.name[0] != "_"} - ABSENT - LEFTOVERS
)


def offered(module):
    return [name for name in vars(importlib.import_module(f"smolagents.{module}")) if name in hutch.__all__]


@pytest.mark.parametrize("module", MODULES)
def test_a_name_imports_from_every_module_that_offers_it(module):
    ours = importlib.import_module(f"hutch.{module}")
    assert offered(module)
    assert [name for name in offered(module) if getattr(ours, name, None) is not getattr(hutch, name)] == []
    assert not hasattr(ours, "no_such_name")


@pytest.mark.parametrize("module", MODULES)
def test_a_star_import_gives_what_it_gave_or_the_guide_says_so(module):
    ours, theirs = (importlib.import_module(f"{library}.{module}") for library in ("hutch", "smolagents"))
    names = getattr(theirs, "__all__", None) or offered(module)
    assert [name for name in names if name not in ours.__all__ and f"`{name}`" not in GUIDE] == []


def test_the_guide_lists_every_missing_name_and_no_other():
    theirs = {name: getattr(value, "__module__", "") for name, value in vars(smolagents).items()}
    public = [
        name for name, module in theirs.items() if module.startswith("smolagents.") and "cli" not in module
    ]
    missing = GUIDE.partition("## What is missing")[2]
    assert [
        name for name in [*public, *ABSENT] if name not in hutch.__all__ and f"`{name}`" not in missing
    ] == []
    helpers = next(line for line in missing.splitlines() if line.startswith("| Helpers"))
    assert [name for name in hutch.__all__ if f"`{name}`" in helpers] == []


def test_the_modules_are_attributes_and_load_nothing_until_a_name_is_used():
    program = f"import hutch, sys; [getattr(hutch, one) for one in {MODULES}]; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert sorted(name for name in loaded if name.startswith("hutch.")) == [f"hutch.{one}" for one in MODULES]
    assert set(MODULES).isdisjoint(hutch.__all__)


def test_a_type_checker_knows_the_names_in_each_module(tmp_path):
    need_module("basedpyright")
    lines = [f"from hutch.{module} import {', '.join(offered(module))}" for module in MODULES]
    (tmp_path / "program.py").write_text("\n".join([*lines, "from hutch.agents import Nothing"]))
    command = [
        sys.executable,
        "-m",
        "basedpyright",
        "--outputjson",
        "--pythonpath",
        sys.executable,
        "program.py",
    ]
    report = json.loads(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    errors = [one for one in report["generalDiagnostics"] if one["severity"] == "error"]
    assert [one["range"]["start"]["line"] for one in errors] == [len(lines)]


def helper_results(library):
    models, utils = library.models, library.utils
    call = models.get_tool_call_from_text('So: {"do": "f", "with": "{\\"a\\": 1}"}', "do", "with")
    picture = need_module("PIL.Image").new("RGB", (2, 2), "red")
    tool = type("Adder", (), {"name": "add", "description": "Adds.", "inputs": {"a": {"type": "integer"}}})
    return [
        library.agents.populate_template("{{ a }} {% for b in c %}{{ b }}{% endfor %}", {"a": 1, "c": "xy"}),
        [models.parse_json_if_needed(one) for one in ('{"a": 1}', "{oops", "", None, {"a": 1}, "3")],
        [models.remove_content_after_stop_sequences(one, ["b", "c"]) for one in ("acb", "a", "", None)],
        models.remove_content_after_stop_sequences("ab", None),
        (call.type, call.function.name, call.function.arguments),
        models.get_tool_json_schema(tool),
        utils.make_image_url(utils.encode_image_base64(picture)),
        [type(library.agent_types.handle_agent_output_types(one)).__name__ for one in ("a", picture, 1)],
        [
            list(inspect.signature(getattr(library.gradio_ui, name)).parameters)
            for name in ("pull_messages_from_step", "get_step_footnote_content", "stream_to_gradio")
        ],
    ]


def test_the_helpers_give_the_same():
    assert helper_results(hutch) == helper_results(smolagents)
