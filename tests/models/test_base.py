"""Messages, tools and deltas, in the forms that providers use."""

import base64
import copy
import io
import json
import time
from email.utils import formatdate
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.needs import need_module

from hutch import ChatMessage, ChatMessageStreamDelta, ChatMessageToolCallFunction, MessageRole, Model
from hutch._models.deltas import cut_at_stop, until_stop
from hutch._models.images import image_url, open_data_url
from hutch._models.retry import retry_after
from hutch._types.messages import ChatMessageToolCallStreamDelta, text_message
from hutch.models import REMOVE_PARAMETER, agglomerate_stream_deltas, get_tool_json_schema

quick = settings(derandomize=True, max_examples=150, deadline=None, database=None)


def test_roles_are_converted_and_merged_without_touching_the_history():
    history = [
        {"role": "user", "content": "task"},
        text_message(MessageRole.ASSISTANT, "code"),
        text_message(MessageRole.TOOL_CALL, "call"),
        ChatMessage(MessageRole.TOOL_RESPONSE, "result"),
        text_message(MessageRole.USER, "more"),
    ]
    before = copy.deepcopy(history)
    messages = Model(flatten_messages_as_text=True)._prepare_completion_kwargs(history)["messages"]
    expected = [("user", "task"), ("assistant", "code\ncall"), ("user", "result\nmore")]
    assert [(message["role"], message["content"]) for message in messages] == expected
    Model()._prepare_completion_kwargs(history)
    assert history == before


def test_the_model_s_keywords_win_and_can_remove():
    model = Model(temperature=0, stop=REMOVE_PARAMETER, tool_choice="auto")
    for candidate in (model, Model.from_dict(json.loads(json.dumps(model.to_dict())))):
        request = candidate._prepare_completion_kwargs([], ["x"], temperature=1, top_p=0.5)
        assert request == {"messages": [], "temperature": 0, "top_p": 0.5}


def test_a_tool_call_in_text():
    text = 'So {"x": 1} and {"tool": "add", "input": "{\\"a\\": 1}"}.'
    model = Model(tool_name_key="tool", tool_arguments_key="input")
    [call] = model.parse_tool_calls(ChatMessage("assistant", text)).tool_calls
    assert (call.function.name, call.function.arguments) == ("add", {"a": 1})
    with pytest.raises(ValueError, match="no tool call"):
        model.parse_tool_calls(ChatMessage("assistant", "nothing"))


def test_tool_schemas_are_json_schema():
    inputs = {"value": {"type": "any"}, "tags": {"type": "array", "nullable": True}}
    tool = SimpleNamespace(name="f", description="d", inputs=inputs)
    properties = {"value": {}, "tags": {"type": "array", "items": {}}}
    expected = {"type": "object", "properties": properties, "required": ["value"]}
    assert get_tool_json_schema(tool)["function"]["parameters"] == expected
    tool.parameters_schema = {"type": "object"}
    assert get_tool_json_schema(tool)["function"]["parameters"] == {"type": "object"}


@quick
@given(
    calls=st.lists(
        st.tuples(st.sampled_from("fg"), st.dictionaries(st.text(max_size=3), st.integers())), max_size=4
    ),
    size=st.integers(1, 9),
    numbering=st.sampled_from(["counted", "zero", "none"]),
    ids=st.sampled_from(["first", "every", "never"]),
)
def test_streamed_calls_survive_any_numbering(calls, size, numbering, ids):
    deltas = []
    for n, (name, arguments) in enumerate(calls):
        text, index = json.dumps(arguments), {"counted": n, "zero": 0, "none": None}[numbering]
        for start in range(0, len(text), size):
            call_id = f"id{n}" if ids == "every" or (ids == "first" and not start) else None
            function = ChatMessageToolCallFunction(text[start : start + size], "" if start else name)
            deltas.append(
                ChatMessageStreamDelta(None, [ChatMessageToolCallStreamDelta(index, call_id, None, function)])
            )
    assembled = agglomerate_stream_deltas(deltas).tool_calls or []
    assert [(call.function.name, json.loads(call.function.arguments)) for call in assembled] == calls


@quick
@given(pieces=st.lists(st.text("ab", max_size=4)), stop=st.text("ab", min_size=1, max_size=4))
def test_a_stop_sequence_is_found_across_pieces(pieces, stop):
    kept = agglomerate_stream_deltas(until_stop(map(ChatMessageStreamDelta, pieces), [stop])).content
    assert kept == cut_at_stop("".join(pieces), [stop]) == "".join(pieces).split(stop)[0]


def test_images_of_every_form(tmp_path):
    image = need_module("PIL.Image").new("RGB", (2, 1), "red")
    image.save(tmp_path / "a.bmp")
    image.save(buffer := io.BytesIO(), "PNG")
    array = need_module("numpy").asarray(image)
    inline = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    for form in (image, image.convert("CMYK"), tmp_path / "a.bmp", buffer.getvalue(), array, inline):
        assert open_data_url(image_url(form)).getpixel((0, 0)) == (255, 0, 0)
    image.putpixel((0, 0), (0, 0, 255))
    assert open_data_url(image_url(image)).getpixel((0, 0)) == (0, 0, 255)


def test_retry_after_in_every_form():
    assert retry_after({"Retry-After": "1.5"}) == 1.5
    assert retry_after({"retry-after-ms": "250", "retry-after": "1"}) == 0.25
    assert 3000 < retry_after({"retry-after": formatdate(time.time() + 3600, usegmt=True)}) <= 3600
    assert [retry_after({"retry-after": text}) for text in ("soon", "nan", "-1", "")] == [None] * 4
