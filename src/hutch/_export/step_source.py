"""One step's code, changed just enough to do in plain Python what it did in the run."""

from __future__ import annotations

import ast
import inspect
import io
import re
import tokenize
import warnings
from collections.abc import Collection, Iterable, Iterator

from hutch._memory.transcript import StepRecord
from hutch._values.text import cut_middle, printable
from hutch._worker.interpreter.awaiting import ASYNCIO_CALLS
from hutch._worker.interpreter.policy import ImportPolicy

_Insertion = tuple[int, int, str]
"""A line, a column, and the text to put there."""

_FAILING_LINE = re.compile(r"^Traceback \(most recent call last\):\n  line (\d+)$", re.MULTILINE)
_NEVER_RAN = "None of the code was run."
# Outside the sandbox such a statement would succeed, hang or exhaust the machine.
_REFUSED = re.compile(
    r"is not allowed|not permitted|Permission denied|Read-only file system|No space left|File too large"
    r"|\b(PermissionError|EOFError|MemoryError|OperationLimitError|ExecutionTimeoutError)\b|timeout_seconds"
)


def comment(text: str) -> str:
    """`text` as comments that no character in it can end."""
    return "\n".join(f"# {line}".rstrip() for line in printable(text).split("\n"))


def parse(code: str) -> ast.Module | None:
    return None if _flags(code) is None else _tree(code)


def _tree(code: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):  # Of bad escapes, say, which the run has seen already.
        return ast.parse(code)


def clean(code: str) -> str:
    return code.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").rstrip()


def bound_names(tree: ast.AST) -> Iterator[tuple[str, bool]]:
    """Each name that the code binds, and whether to something that passes for a function."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, True
        elif isinstance(node, ast.alias):
            yield node.asname or node.name, True
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id, False


def step_source(
    step: StepRecord, hidden: Collection[str], redefined: Collection[str], policy: ImportPolicy
) -> str:
    """`hidden` are the tools whose names the run's code reuses; `redefined` those it defines again."""
    code, outcome = clean(step.code or ""), step.outcome
    error = outcome.error if outcome else None if step.finished is None else step.error
    if outcome is None and step.finished is None:
        return _left_out(code, "The run stopped during this step.")
    if outcome is not None and outcome.rolled_back:
        return _left_out(code, f"This was stopped and rolled back: {_last_line(error or '')}")
    if parse(code) is None or _NEVER_RAN in (error or ""):
        return _left_out(code, f"This never ran: {_last_line((error or '').replace(_NEVER_RAN, ''))}")
    changes = [
        *_tool_names(code, hidden, redefined),
        *_refused_imports(code, policy),
        *_awaited_results(code),
    ]
    code = _inserted(code, changes)
    if error is not None:
        return _failed(step, code, error)
    if _answered(step) and _answers_early(_tree(code)):
        code = _within("until_answer", code)
    code = _runnable(code)
    return f"{code}\n{comment(f'Refused: {_last_line(step.error)}')}" if step.error else code


def _failed(step: StepRecord, code: str, error: str) -> str:
    """What came before the failure runs; what came after does not."""
    lines = code.split("\n")
    if (span := _failing_lines(_tree(code), error)) is None:  # It was stopped from outside.
        return _left_out(code, f"This was stopped: {_last_line(error)}")
    start, end = span
    before, failing, after = ("\n".join(part) for part in (lines[:start], lines[start:end], lines[end:]))
    tool_errors = [call.finished.error for call in step.calls if call.finished and call.finished.error]
    is_tools = "The user denied" in error or any(_last_line(error) in text for text in tool_errors)
    if _REFUSED.search(error) and not is_tools:
        failing = _left_out(failing, f"The sandbox refused this: {_last_line(error)}")
    else:
        failing = f"{comment(f'This failed: {_last_line(error)}')}\n{_within('failing', failing)}"
    parts = [before, failing, _left_out(after, "This was not reached:") if after.strip() else ""]
    return _runnable("\n".join(filter(None, parts)))


def _failing_lines(tree: ast.Module, error: str) -> tuple[int, int] | None:
    """The slice of lines that holds the top-level statement that failed."""
    spans: list[tuple[int, int]] = []
    for node in tree.body:
        start = min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1
        if spans and start < spans[-1][1]:  # After a semicolon.
            start = spans.pop()[0]
        spans.append((start, node.end_lineno or node.lineno))
    numbers = _FAILING_LINE.findall(error)
    return next((span for span in spans if numbers and span[0] < int(numbers[-1]) <= span[1]), None)


def _answered(step: StepRecord) -> bool:
    """Whether sound code gave an answer, which was taken, or refused by the agent's checks."""
    return bool(step.error or getattr(step.finished, "is_final_answer", True))


def _answers_early(tree: ast.Module) -> bool:
    """Whether code might follow a `final_answer`, which must then end the step."""
    last = tree.body[-1] if tree.body else None
    plain = last.value.func if isinstance(last, ast.Expr) and isinstance(last.value, ast.Call) else None
    named = (node for node in ast.walk(tree) if "final_answer" in (_get(node, "id"), _get(node, "attr")))
    return list(named) != [plain]


def _get(node: ast.AST, field: str) -> object:
    return getattr(node, field, None)


def _tool_names(code: str, hidden: Collection[str], redefined: Collection[str]) -> Iterator[_Insertion]:
    """In a run, a call by a tool's name reaches the tool, whatever the code has bound to that name."""
    tree = _tree(code)
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    called |= {
        id(node.args[0])
        for node in ast.walk(tree)
        if isinstance(node, ast.Call) and node.args and _get(node.func, "id") in ("parallel", "map")
    }
    names = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load) and node.id in hidden
        if id(node) in called or node.id in redefined
    ]
    lines = code.encode().split(b"\n")
    for node in names:
        if lines[node.lineno - 1][node.col_offset : node.end_col_offset] == node.id.encode():
            yield node.lineno, node.col_offset, "_hutch.tool."


def _refused_imports(code: str, policy: ImportPolicy) -> Iterator[_Insertion]:
    """The code may have caught the refusal. The script's `__import__` raises it again."""
    for node in ast.walk(_tree(code)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names = [alias.name for alias in node.names]
            module = node.module if isinstance(node, ast.ImportFrom) else None
            if not (module and policy.allows(module)):
                wanted = [f"{module}.{name}" for name in names] if module else names
                if refused := next((name for name in wanted if not policy.allows(name)), None):
                    yield node.lineno, node.col_offset, f"__import__({module or refused!r}); "


def _awaited_results(code: str) -> Iterator[_Insertion]:
    """In a run, a tool's result passes for a coroutine."""
    nodes, lines = list(ast.walk(_tree(code))), code.encode().split(b"\n")
    names = ASYNCIO_CALLS if "asyncio" in code else ASYNCIO_CALLS - {"run", "wait"}
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    wrapped = [
        (one, "accepting_results") for one in functions if (_get(one, "id") or _get(one, "attr")) in names
    ]
    wrapped += [(node.value, "awaitable") for node in nodes if isinstance(node, ast.Await)]
    for node, function in wrapped:
        # Python 3.11 misplaces what is inside some f-strings.
        if lines[node.lineno - 1][node.col_offset :].startswith((ast.unparse(node)[:1].encode(), b"(")):
            yield node.lineno, node.col_offset, f"_hutch.{function}("
            yield node.end_lineno or 0, node.end_col_offset or 0, ")"


def _inserted(code: str, insertions: Iterable[_Insertion]) -> str:
    """Of several at one place, the last comes first."""
    lines = code.encode().split(b"\n")  # Columns count bytes.
    for number, column, text in sorted(insertions, key=lambda one: one[:2], reverse=True):
        lines[number - 1] = lines[number - 1][:column] + text.encode() + lines[number - 1][column:]
    return b"\n".join(lines).decode()


def _within(manager: str, code: str) -> str:
    """`code` in a `with` block, with the insides of its strings left alone."""
    inside_strings: set[int] = set()
    for token in tokenize.generate_tokens(io.StringIO(code + "\n").readline):
        inside_strings.update(range(token.start[0] + 1, token.end[0] + 1))
    lines = (
        line if number in inside_strings or not line else f"    {line}"
        for number, line in enumerate(code.split("\n"), 1)
    )
    block = "\n".join([f"with _hutch.{manager}():", *lines])
    return block if parse(block) else f"with _hutch.{manager}():\n    _hutch.execute({code!r})"


def _runnable(code: str) -> str:
    """Top-level `await` and `from __future__` are legal in a step, but not in the middle of a script."""
    if (_flags(code) or 0) & inspect.CO_COROUTINE or _flags(f"pass\n{code}") is None:
        return "_hutch.execute(\n" + "".join(f"    {line + chr(10)!r}\n" for line in code.split("\n")) + ")"
    return code


def _flags(code: str) -> int | None:
    """The flags of the compiled code, or None if it does not compile."""
    try:
        with warnings.catch_warnings(action="ignore"):
            compiled = compile(code, "<step>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        return int(compiled.co_flags)
    except (SyntaxError, ValueError, RecursionError, MemoryError, OverflowError):
        return None


def _left_out(code: str, reason: str) -> str:
    return comment(f"{reason}\n{code}")


def _last_line(error: str) -> str:
    lines = error.strip().split("\n")
    named = [line for line in lines if re.match(r"[\w.]+(Error|Exception|Exit)\b", line)]
    return cut_middle((named or lines)[-1], 300).replace("\n", " ")
