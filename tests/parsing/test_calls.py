import pytest

from hutch._parsing.calls import read_arguments, read_tool_calls
from hutch._types.errors import AgentParsingError

CALL = '{"name": "find", "arguments": {"q": "a"}}'
OTHER = '{"name": "pay", "arguments": {}}'


@pytest.mark.parametrize(
    "reply",
    [
        CALL,
        f"\ufeffAction:\r\n{CALL}\r\nThat fills the {{city}} slot.",
        f"I'll look. {CALL} Let's see.",
        f"```json\n{CALL}\n```",
        f"```json {CALL}```",
        f"```\n{CALL}\n```",
        f"```python\n{CALL}\n```",
        f"```json\n{CALL}",
        f"`{CALL}`",
        f"```\nAction:\n{CALL}\n```",
        f"total = 5\n{CALL}",
        f"<code>{CALL}</code>",
        f"<tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}",
        f"```xml\n<tool_call>{CALL}</tool_call>\n```",
        f"[TOOL_CALLS][{CALL}]",
        f"{CALL}}}",
        f'{{"tool_calls": [{{"id": "1", "type": "function", "function": {CALL}}}]}}',
        f'{{"thought": "x", "action": {CALL}}}',
        '{"name": "find", "parameters": {"q": "a"}}',
        '{"action": "find", "action_input": {"q": "a"}}',
        '{"arguments": "{\\"q\\": \\"a\\"}", "name": "functions.find"}',
        "{'name': 'find', 'arguments': {'q': 'a',},}",
        '{name: "find", arguments: {q: "a"}}',
        'Action: {"name": "find", "q": "a"}',
        'Action: find\nAction Input: {"q": "a"}',
        '<function=find>{"q": "a"}</function>',
        f'The user is {{"name": "Bo"}}, from {{"city": "Oslo"}}.\n{CALL}',
        f'The user is\n```json\n{{"name": "Bo"}}\n```\nAction:\n{CALL}',
        f'I send {{"name": ..., "arguments": ...}} now.\n{CALL}',
        f'{{"name": "pay", "description": "", "parameters": {{"properties": {{}}}}}}\n{CALL}',
        f"I could call {OTHER}, but the user did not ask for that.\nAction:\n{CALL}",
        f"I already called `{OTHER}` earlier, and it told me that it is done.\n{CALL}",
        f"I will call {CALL} to find out.\n<tool_call>\n{CALL}\n</tool_call>",
        f"{CALL}\n<tool_call>\n{CALL}\n</tool_call>",
        f"{CALL}\n<tool_call>\n{CALL.replace(chr(34), chr(39))}\n</tool_call>",
        f"{CALL}\n</tool_call>\n{CALL}\n</tool_call>",
        f"```json\n{CALL}\n```\nAction:\n{CALL}",
        f"{CALL}\nAfterwards I may call {OTHER}.",
        f"I will call {CALL} now.\nObservation: found.\n{OTHER}",
        f"{CALL}\n现在我们已经知道结果了可以继续付款。\n{OTHER}",
        f"<think>{OTHER}</think>{CALL}",
        f"{OTHER}\nNo.\n</think>\n{CALL}",
        f"Observation: none.\n{CALL}\nObservation: found.\n{OTHER}",
        f"<tool_call>{CALL}</tool_call><tool_response>1</tool_response>{OTHER}",
        f'{CALL}\nObservation: {{"name": "pay", "arguments": {{',
        f"```python\nprint({OTHER})\n```\n{CALL}",
    ],
)
def test_one_call(reply):
    read = read_tool_calls(reply)
    assert read.calls == [("find", {"q": "a"})]
    assert read_tool_calls(read.kept).calls == read.calls


@pytest.mark.parametrize(
    "layout",
    [
        "[%s, %s]",
        "%s%s",
        "I call %s and then %s.",
        "First: %s\nSecond: %s",
        "```json %s```\n%s",
        "%s,\n%s",
        "```json\n%s\n```\nThen:\n```json\n%s\n```",
        "<tool_call>%s</tool_call>\n" * 2,
        "I need two things, so here is the first.\n%s\nAnd also this one:\n%s\nThat is all that I need.",
    ],
)
def test_several_calls_keep_their_order(layout):
    assert read_tool_calls(layout % (CALL, OTHER)).calls == [("find", {"q": "a"}), ("pay", {})]


@pytest.mark.parametrize("wrapper", ["%s", "```json\n%s\n```", "<tool_call>\n%s\n</tool_call>"])
@pytest.mark.parametrize("later", [OTHER, '{"name": "find", "arguments": {"q": <result>}}', OTHER[:-4]])
def test_a_later_step_that_rests_on_guessed_results_is_dropped(wrapper, later):
    first = f"First, look it up.\n{wrapper % CALL}"
    read = read_tool_calls(f"{first}\n\nNow that we have it, we can go on.\n{wrapper % later}")
    assert (read.calls, read.kept) == ([("find", {"q": "a"})], first)


@pytest.mark.parametrize(
    "layout",
    [
        "{a}\n<tool_call>{a}</tool_call>\n{b}\n<tool_call>{b}</tool_call>",
        "{a}\n<tool_call>{a}</tool_call>\n{b}\n</tool_call>{b}</tool_call>",
        "{a}\n{b}\n<tool_call>{a}</tool_call><tool_call>{b}</tool_call>",
        "[{a}, {b}]\n<tool_call>{a}</tool_call>",
        "{a}\n{b}\n<tool_call>\n{a}\n{b}\n</tool_call>",
        "{a}\n{b}\nAction:\n{a},\n{b}",
        "{a}\nAction: {a}\n{b}\nAction: {b}",
        "{a}\n{b}\nAction: pay\nAction Input: {{}}",
    ],
)
def test_calls_that_are_shown_before_they_are_made_run_once(layout):
    assert read_tool_calls(layout.format(a=CALL, b=OTHER)).calls == [("find", {"q": "a"}), ("pay", {})]


@pytest.mark.parametrize(
    "layout",
    [
        "%s\n%s",
        "[%s, %s]",
        "Action:\n%s\n%s",
        "Action: %s\n" * 2,
        "<tool_call>%s</tool_call>\n" * 2,
        "<tool_call>\n%s\n%s\n</tool_call>",
    ],
)
def test_the_same_call_may_be_made_twice(layout):
    assert read_tool_calls(layout % (OTHER, OTHER)).calls == [("pay", {})] * 2


@pytest.mark.parametrize("layout", ["%s\n%s\n%s", "<tool_call>\n%s\n%s\n%s\n</tool_call>"])
def test_the_same_call_may_be_made_three_times(layout):
    assert read_tool_calls(layout % (OTHER, OTHER, OTHER)).calls == [("pay", {})] * 3


@pytest.mark.parametrize(("again", "count"), [('{"b": 2, "a": 1}', 1), ('{"a": true, "b": 2}', 2)])
def test_a_call_that_was_shown_is_known_by_its_values_in_any_order(again, count):
    call = '{"name": "pay", "arguments": %s}'
    reply = call % '{"a": 1, "b": 2}' + f"\n<tool_call>{call % again}</tool_call>"
    assert len(read_tool_calls(reply).calls) == count


def test_calls_to_one_tool_may_have_sentences_between_them():
    reply = f"{CALL}\nNext, I do the same for the other one.\n" + CALL.replace('"a"', '"b"')
    assert read_tool_calls(reply).calls == [("find", {"q": "a"}), ("find", {"q": "b"})]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ('{"q": "a\nb"}', {"q": "a\nb"}),
        ("{'q': 'a\nb', 'x': True, 'y': null, 'z': (-1,)}", {"q": "a\nb", "x": True, "y": None, "z": [-1]}),
        ('{"q": "}\n```\nObservation: </think>"}', {"q": "}\n```\nObservation: </think>"}),
        ('{"q": "\\ud83d\\ude00 \\d",}', {"q": "\U0001f600 \\d"}),
        (f'{{"q": {OTHER}}}', {"q": {"name": "pay", "arguments": {}}}),
        ('"Paris"', "Paris"),
        ('"42"', "42"),
        ("0", 0),
        ("null", {}),
    ],
)
@pytest.mark.filterwarnings("ignore:.*invalid escape")
def test_arguments(arguments, expected):
    reply = f'```json\n{{"name": "f", "arguments": {arguments}}}\n```'
    assert read_tool_calls(reply).calls == [("f", expected)]
    assert read_arguments(arguments) == expected


@pytest.mark.parametrize(
    "reply",
    [
        '{"name": "now"}',
        'Action: {"name": "now"}',
        '```json\n{"name": "now"}\n```',
        "Action: now\nAction Input: {}",
    ],
)
def test_a_call_with_no_arguments(reply):
    assert read_tool_calls(reply).calls == [("now", {})]


def test_the_models_own_keys():
    reply = '{"fn": "find", "with": {"q": 1}}\nObservation: x\n{"fn": "pay", "with": {}}'
    assert read_tool_calls(reply, "fn", "with").calls == [("find", {"q": 1})]


def test_thought_and_kept():
    reply = f"<think>Hm.</think>Look it up.\nAction:\n```json\n{CALL}\n```"
    read = read_tool_calls(f"{reply}\nObservation: 3")
    assert (read.thought, read.kept) == ("Look it up.", reply)


@pytest.mark.parametrize(
    ("reply", "says"),
    [
        (" ", "empty"),
        ("It is Paris.", "no tool call"),
        (f"<think>{CALL}", "inside its reasoning"),
        (CALL[:-1], "cannot be read"),
        (f'{{"name": "pay", "arguments": {{"q": <it>}}}}\n{CALL}', "cannot be read"),
        (f'{{"name": "f", "arguments": {{"inner": {OTHER}', "cannot be read"),
        ('{"name": "f", "arguments": {"q": open("x")}}', "cannot be read"),
        ('{"name": "f", "arguments": ' + "[" * 150 + "]" * 150 + "}", "levels deep"),
    ],
)
def test_replies_without_a_readable_call(reply, says):
    with pytest.raises(AgentParsingError, match=says):
        read_tool_calls(reply)


@pytest.mark.parametrize(
    ("raw", "value"),
    [
        ("", {}),
        (" ", {}),
        (None, {}),
        ({"a": 1}, {"a": 1}),
        ('"{\\"a\\": 1}"', {"a": 1}),
        ("```json\n{}\n```", {}),
    ],
)
def test_native_arguments(raw, value):
    assert read_arguments(raw) == value


@pytest.mark.parametrize(
    "raw", ['{"a": ', "{a}", "Paris", "[" * 10**5, '{"a": 1}{"a": 2}'], ids=lambda raw: raw[:20]
)
def test_broken_native_arguments(raw):
    with pytest.raises(AgentParsingError, match="not valid JSON"):
        read_arguments(raw)


@pytest.mark.parametrize("wrapper", ["%s", "Now.\n<tool_call>\n%s\n</tool_call>", "```xml\n%s\n```"])
@pytest.mark.parametrize(
    ("body", "arguments"),
    [
        ("\n", {}),
        ("<parameter=q>007</parameter><parameter=n>null</parameter>", {"q": "007", "n": None}),
        ("\n<parameter=q>\n\n</parameter>\n", {"q": ""}),
        ("\n<parameter=q>\n</parameter>\n", {"q": ""}),
        ("\n<parameter=q>\na\n<parameter=n>\n1\n", {"q": "a", "n": "1"}),
        (
            f"\n<parameter=q>\n {OTHER}</parameter>!\nError: x\n</parameter>\n",
            {"q": f" {OTHER}</parameter>!\nError: x"},
        ),
    ],
)
def test_calls_written_in_tags(wrapper, body, arguments):
    call = wrapper % f"<function=find>{body}</function>"
    reply = f"<think>{call}</think>\n{call}\n{call}\nObservation: 1\n{call}"
    assert read_tool_calls(reply).calls == [("find", arguments)] * 2


@pytest.mark.parametrize("wrapper", ["%s", "```json\n%s\n```", "<tool_call>\n%s\n</tool_call>"])
@pytest.mark.parametrize(
    ("broken", "says"),
    [('{"name": "pay", "argu', "cannot be read"), ("<function=pay>\n<parameter=amount>\n10", "incomplete")],
)
def test_reading_ends_at_an_unreadable_call(wrapper, broken, says):
    read = read_tool_calls(f"{wrapper % CALL}\n{wrapper.partition('%s')[0]}{broken}")
    assert (read.calls, read.kept) == ([("find", {"q": "a"})], wrapper % CALL)
    assert says in read.problem
