import copy
import enum
import io
import json
import pickle
import subprocess
import sys
import tempfile

import pytest
from support.needs import need_module

from hutch import AgentAudio, AgentImage, AgentText
from hutch._values.media import as_agent_type, as_image

Image, numpy = need_module("PIL.Image"), need_module("numpy")
RED, BLUE = (255, 0, 0), (0, 0, 255)


@pytest.fixture(autouse=True)
def files_stay_in_the_test(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_text():
    text = as_agent_type("a")
    assert (type(text), type(text.to_raw()), text.to_string(), f"{text}") == (AgentText, str, "a", "a")
    assert json.dumps(pickle.loads(pickle.dumps(text))) == '"a"'


def test_an_image_from_any_source_is_a_real_image(tmp_path):
    red = Image.new("RGB", (3, 2), RED)
    red.save(path := tmp_path / "red.png")
    for source in (red, path, str(path), path.read_bytes(), numpy.asarray(red), numpy.asarray(red) / 255):
        image = AgentImage(source)
        assert isinstance(image, Image.Image)
        assert image.resize((1, 1)).getpixel((0, 0)) == Image.open(str(image)).getpixel((0, 0)) == RED
        assert image == red == copy.deepcopy(image) == pickle.loads(pickle.dumps(image))
    assert AgentImage(red).to_raw() is as_image(AgentImage(red)) is red
    assert AgentImage(path).to_string() == str(path)


def test_drawing_on_an_image_leaves_its_source_and_shows_in_its_file():
    red = Image.new("RGB", (1, 1), RED)
    image = AgentImage(red)
    for colour in (BLUE, (0, 255, 0)):
        assert image.to_string() == image.to_string()
        image.save(io.BytesIO(), "PNG")
        image.putpixel((0, 0), colour)
        assert Image.open(image.to_string()).getpixel((0, 0)) == image.to_raw().getpixel((0, 0)) == colour
    assert red.getpixel((0, 0)) == RED


def test_audio():
    samples = numpy.linspace(-1, 1, 50)
    sound = AgentAudio((8000, samples))
    assert sound.to_raw() is samples
    again = AgentAudio(pickle.loads(pickle.dumps(sound)).to_string())
    assert numpy.allclose(again.to_raw(), samples, atol=1e-4)
    assert again.samplerate == 8000
    assert AgentAudio(str(AgentAudio(numpy.zeros((2, 9))))).to_raw().shape == (9, 2)


def test_only_media_is_wrapped():
    member = enum.StrEnum("Kind", "a").a
    for value in (3, None, [1], {"a": "b"}, b"x", member, numpy.zeros(2)):
        assert as_agent_type(value) is as_agent_type(value, "string") is value
        assert as_image(value) is None
    assert type(as_agent_type(Image.new("L", (1, 1)), "any")) is AgentImage
    assert type(as_agent_type(numpy.zeros(2), "audio")) is AgentAudio
    assert type(as_agent_type("No picture today.", "image")) is AgentText


def test_the_names_import_without_pillow():
    code = "import sys; sys.modules['PIL'] = None; from hutch import AgentImage; print('ok'); AgentImage(b'')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "ok"
    assert '".[vision]"' in result.stderr
