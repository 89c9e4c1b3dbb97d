import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.replies import calls_in, is_inventing, read_calls, read_code

from hutch._parsing.reasoning import strip_reasoning
from hutch._types.errors import AgentParsingError

MARKS = [
    "```", "```python", "```json", "~~~", "`", "<code>", "</code>", "<think>", "</think>", "<end_code>",
    "Observation:", "Error:", "Action:", '{"name":', '"arguments":', '{"code":', "{", "}", "[", "]", "'", '"',
    '"""', "#", "\\", "\n", "\n", "\r\n", " ", "f(1)", "x = ", "word", "\0", "é", "> ",
    "<tool_call>", "</tool_call>", "<function=f>", "<parameter=a>", "<|tool_call>call:f", "<tool_call|>",
]  # fmt: skip
SOUP = st.lists(st.sampled_from(MARKS), max_size=25).map("".join)
WRAPPERS = st.sampled_from(["```python\n%s\n```", "<code>\n%s\n</code>", "~~~py\n%s\n~~~"])
seeded = settings(derandomize=True, deadline=None, max_examples=300)


def read_every_way(reply):
    """What the readers keep of the reply. They may refuse it, and raise nothing else."""
    is_inventing(reply)
    kept = [reply, strip_reasoning(reply)]
    for read in (read_code, read_calls):
        with contextlib.suppress(AgentParsingError):
            kept.append(read(reply).kept)
    return kept


@seeded
@given(SOUP)
def test_any_reply_is_read_or_refused(reply):
    assert all(len(kept) <= 2 * len(reply) + 2 for kept in read_every_way(reply))


@seeded
@given(st.lists(st.tuples(SOUP, st.booleans(), WRAPPERS), min_size=1, max_size=3))
def test_strings_in_code_come_through_whatever_they_hold(blocks):
    codes = []
    for index, (text, multiline, _) in enumerate(blocks):
        literal = repr(text)
        if multiline:
            literal = (
                "'''" + text.replace("\\", "").replace("'", "").replace("\r", "").replace("\0", "") + "'''"
            )
        codes.append(f"f{index}({literal})")
    reply = "\nNext:\n".join(wrapper % code for code, (*_, wrapper) in zip(codes, blocks, strict=True))
    action = read_code(f"{reply}\nObservation: 1\n```python\ninvented()\n```")
    assert (action.code, action.kept) == ("\n".join(codes), reply)
    assert not any(is_inventing(reply[:length]) for length in range(0, len(reply), 3))


@seeded
@given(SOUP.filter(lambda draft: "think>" not in draft), WRAPPERS)
def test_no_draft_is_ever_run(draft, wrapper):
    assert read_code(f"<think>\n{draft}\n</think>\n{wrapper % 'real()'}").code == "real()"
    with pytest.raises(AgentParsingError):
        read_code(f"<think>\n{draft}")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | SOUP,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(SOUP, inner, max_size=3),
    max_leaves=6,
)


@seeded
@given(st.dictionaries(SOUP, VALUES, max_size=3), st.sampled_from([json.dumps, repr]))
def test_arguments_round_trip(arguments, write):
    call = write({"name": "tool", "arguments": arguments})
    assert calls_in(f"Action:\n{call}\nDone.") == [("tool", arguments)]


UNITS = [
    "`", "~", " ", "\n", "a", "<code>", "<code>'", "<code>\\'</code>", "<code>#</code>", "a <think> ",
    '{"a":',
    "{'a': '", "x = (\n", "```python\nf()\nError: x\n", "f()\nError: x\n", "```json\n", "f(1)\nsome words\n",
    "(\n", "a, b\n", "del x\nsome words\n", "<function=f><parameter=a>", "<code>'&lt;",
    '{"name": "f", "arguments": {}}\n', "```\n", "<tool_call>", "<tool_call>f", "```json\n{a: ", "</think>",
    "```python\nf()\n```\n", "\nAction: ", "<code>\n", '<|tool_call>call:f<|"|>',
]  # fmt: skip


@pytest.mark.parametrize("unit", UNITS)
def test_huge_repetitive_replies_are_read(unit):
    reply = unit * (60_000 // len(unit))
    assert len(read_every_way(f"Observation: \n{reply}")) >= 2
