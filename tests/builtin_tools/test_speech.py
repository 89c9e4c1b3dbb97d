import re
import subprocess

import pytest
from support.needs import need_module, need_program

from hutch import AgentAudio
from hutch._builtin_tools.sound import mono_samples
from hutch._builtin_tools.speech import SpeechToTextTool
from hutch._builtin_tools.web.addresses import AddressRule
from hutch._control.cancel import Cancelled, CancelToken, using_token
from hutch._values.file_access import FileAccess

numpy, soundfile = need_module("numpy"), need_module("soundfile")


def tone(rate):
    return 0.5 * numpy.sin(2 * numpy.pi * 440 * numpy.arange(rate) / rate)


def assert_is_the_tone(audio):
    samples = mono_samples(audio, 16_000, AddressRule(["127.0.0.1"]), FileAccess())
    assert samples.shape == (16_000,)
    assert numpy.abs(numpy.fft.rfft(samples)).argmax() == 440
    assert samples.std() == pytest.approx(0.5 / 2**0.5, rel=0.05)


@pytest.mark.parametrize("suffix", ["wav", "flac", "ogg", "mp3"])
def test_files_at_another_rate_in_stereo(tmp_path, site, suffix):
    path = tmp_path / f"tone.{suffix}"
    soundfile.write(path, numpy.stack([tone(44_100)] * 2, axis=1), 44_100)
    for audio in (path, str(path), path.read_bytes(), site.add("/", path.read_bytes(), "audio/x")):
        assert_is_the_tone(audio)


def test_samples():
    assert_is_the_tone(tone(16_000))
    assert_is_the_tone(tone(16_000).tolist())
    assert_is_the_tone((8_000, (tone(8_000) * 32768).astype("int16")))
    assert_is_the_tone((8_000, (tone(8_000) * 128 + 128).astype("uint8")))
    assert_is_the_tone((48_000, numpy.stack([tone(48_000)] * 2)))
    assert_is_the_tone(AgentAudio(tone(22_050), samplerate=22_050))


def test_bad_audio_is_refused_before_any_model_loads(tmp_path, site):
    transcribe = SpeechToTextTool(str(tmp_path / "no-model"))
    for audio, error, problem in [
        (site.url, PermissionError, "allow_private"),
        (str(tmp_path), FileNotFoundError, "no audio file"),
        (b"not sound", ValueError, "cannot be decoded"),
        ([], ValueError, "empty"),
        ((1, numpy.zeros(8_000)), ValueError, "limit of 120 minutes"),
        ({"a": 1}, TypeError, "not this dict"),
    ]:
        with pytest.raises(error, match=problem):
            transcribe(audio)
    assert site.connections == 0


@pytest.fixture(scope="module")
def transcribe():
    need_module("transformers")
    torch = need_module("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # On a busy machine, torch's threads spend their time waiting for each other.
    yield SpeechToTextTool("openai/whisper-tiny", device="cpu")
    torch.set_num_threads(threads)


def speak(text, folder):
    path = folder / "speech.wav"
    subprocess.run([need_program("espeak-ng"), "-v", "en-us", "-s", "130", "-w", path, text], check=True)
    return path


def words(text):
    return " ".join(re.findall(r"\w+", text.lower()))


@pytest.mark.real_model
def test_real_speech(transcribe, tmp_path):
    audio = AgentAudio(speak("Please open the window in the kitchen.", tmp_path))
    assert words(transcribe(audio, sanitize_inputs_outputs=True)) == "please open the window in the kitchen"


@pytest.mark.real_model
def test_speech_after_the_first_thirty_seconds_is_kept(transcribe, tmp_path):
    opening, rate = soundfile.read(speak("The weather is very nice today.", tmp_path))
    closing, _ = soundfile.read(speak("Please open the window in the kitchen.", tmp_path))
    text = words(transcribe((rate, numpy.concatenate([opening, numpy.zeros(29 * rate), closing]))))
    assert "today" in text and "window" in text


@pytest.mark.real_model
def test_cancelling_stops_the_model_itself(transcribe):
    token, calls = CancelToken(), []
    decoder = transcribe._load()[0].model.decoder
    cancelling = decoder.register_forward_hook(lambda *_: calls.append(token.cancel()))
    with cancelling, using_token(token), pytest.raises(Cancelled):
        transcribe._transcribe(tone(16_000))
    assert len(calls) <= 2  # One pass finds the language, and one gives the first token.
