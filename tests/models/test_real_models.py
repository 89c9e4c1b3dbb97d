"""Small real models, through each runtime. These check the plumbing, not the quality of answers."""

import json
import shutil
import socket
import subprocess
import sys
import time
from contextlib import closing

import httpx2
import pytest
from support import small_models
from support.needs import need_module, need_program

from hutch import ContextOverflowError, LocalModel, MessageRole, ModelError, OpenAIModel, TransformersModel
from hutch._control.cancel import Cancelled, CancelToken, using_token
from hutch._control.threads import spawn
from hutch._models.caller import ModelCaller
from hutch._models.deltas import agglomerate_stream_deltas
from hutch._models.local import resources
from hutch._types.messages import text_message

pytestmark = [pytest.mark.real_model, pytest.mark.usefixtures("one_thread"), pytest.mark.timeout(400)]

KEY = "llama-test-key"
SCHEMA = {
    "type": "object",
    "properties": {"ok": {"type": "boolean"}},
    "required": ["ok"],
    "additionalProperties": False,
}


def user(text, images=None):
    return [text_message(MessageRole.SYSTEM, "Help."), text_message(MessageRole.USER, text, images)]


FRANCE = user("What is the capital of France?")
STORY = user("Write a long story about a dog.")


@pytest.fixture(scope="module")
def llama_server(small_gguf):
    program = need_program("llama-server")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --ctx-size 256 --parallel 1 --threads 1 --api-key {KEY}"
    command = [program, "--model", small_gguf, *options.split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not is_healthy(port):
                assert process.poll() is None, "llama-server ended"
                time.sleep(0.1)
            yield OpenAIModel("small", f"http://127.0.0.1:{port}/v1", KEY, temperature=0)
        finally:
            process.kill()


def is_healthy(port):
    try:
        return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
    except httpx2.TransportError:
        return False


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    need_module("mistralrs")
    model = LocalModel(small_models.TEXT_MODEL, cache_dir=tmp_path_factory.mktemp("cache"))
    yield model
    model.close()


@pytest.fixture(scope="module")
def torch():
    need_module("transformers")
    torch = need_module("torch")
    torch.set_num_threads(1)
    return torch


@pytest.fixture(scope="module")
def transformers(torch, small_folder):
    return TransformersModel(str(small_folder), torch_dtype="float32", do_sample=False)


@pytest.fixture(params=["llama_server", "local", "transformers"])
def model(request):
    return request.getfixturevalue(request.param)


def test_whole_and_streamed_replies_agree(model):
    whole = model.generate(FRANCE, max_tokens=7)
    deltas = list(model.generate_stream(FRANCE, max_tokens=7))
    streamed = agglomerate_stream_deltas(deltas)
    assert streamed.content == whole.content == "The capital of France is Paris."
    assert streamed.token_usage.dict() == whole.token_usage.dict()
    assert len(deltas) > 3


def test_a_reply_that_ends_by_itself(model):
    assert model.generate(user("Hi"), max_tokens=60).finish_reason == "stop"


def test_a_reply_cut_by_max_tokens(model):
    reply = model.generate(STORY, max_tokens=3)
    assert (reply.finish_reason, reply.token_usage.output_tokens) == ("length", 3)


def test_stop_sequences(model):
    assert (
        model.generate(FRANCE, stop_sequences=["France"], max_tokens=20).content.strip() == "The capital of"
    )


def test_overflow(model):
    with pytest.raises(ContextOverflowError):
        ModelCaller(model).reply(user("one two " * 5000))


def test_the_model_is_free_again_after_a_cancelled_stream(model):
    token = CancelToken()
    with using_token(token), pytest.raises(Cancelled):
        ModelCaller(model).reply(STORY, on_delta=lambda _: token.cancel())
    assert model.generate(FRANCE, max_tokens=2).content.strip() == "The capital"


def test_images_are_left_out_for_a_text_model(model):
    caller = ModelCaller(model)
    image = need_module("PIL.Image").new("RGB", (8, 8))
    assert caller.reply(user("Say hello.", [image]), on_delta=lambda delta: bool(delta.content)).content
    assert not caller.takes_images


@pytest.mark.parametrize("model", ["llama_server", "local"], indirect=True)
def test_structured_output(model):
    response_format = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
    reply = model.generate(user("Reply in JSON."), response_format=response_format, max_tokens=30)
    assert json.loads(reply.content).keys() == {"ok"}


def test_llama_server_with_a_wrong_key(llama_server):
    with pytest.raises(ModelError, match="did not accept the API key"):
        OpenAIModel("small", llama_server.api_base, "wrong").generate(FRANCE)


def test_local_reuses_the_prompt_after_a_reply_that_was_ended_early(local):
    messages = user(
        "Count slowly from one to a hundred in words, and describe each of the numbers at length."
    )
    first = ModelCaller(local).reply(messages, on_delta=lambda _: True)
    usage = local.generate(
        [*messages, first, text_message(MessageRole.USER, "Go on.")], max_tokens=1
    ).token_usage
    assert usage.cache_read_tokens > usage.input_tokens / 2


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux tells a process's memory through /proc")
def test_the_prompts_that_local_keeps_do_not_fill_the_memory(monkeypatch):
    need_module("mistralrs")
    room, sizes, replies = 50e6, [], []
    monkeypatch.setattr(resources, "available_memory", lambda: room)
    with closing(LocalModel(small_models.TEXT_MODEL, check_resources=False, progress=False)) as local:
        for number in range(16):  # Each call leaves about 11 MB.
            replies.append(local.generate([*FRANCE, *user(f"Say {number}.")], max_tokens=1))
            sizes.append(resources.own_memory(local._engine._child._process.pid))
    assert 0 < max(sizes) - min(sizes) < 2 * room
    assert 0 < sum(not reply.token_usage.cache_read_tokens for reply in replies[1:]) < 8


def test_local_reloads_from_its_cache_offline_and_prints_only_to_stderr(local, capfd, monkeypatch):
    local.load()
    local.close()
    capfd.readouterr()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", "/nonexistent")
    assert local.generate(FRANCE, max_tokens=2).content == "The capital"
    out, err = capfd.readouterr()
    assert (out, "Loading" in err, "Quantising" in err, local.context_window) == ("", True, False, 8192)


def test_cancelling_ends_local_while_it_reads_a_long_prompt(local):
    local.load()
    process, token = local._engine._child._process, CancelToken()
    with using_token(token):
        future = spawn(local.generate, user("one two " * 3500))
    time.sleep(1)
    token.cancel()
    assert isinstance(future.exception(20), Cancelled)
    assert process.poll() is not None


def test_cancelling_ends_transformers_while_it_reads_the_prompt(transformers):
    token, layers, reached = CancelToken(), transformers.model.model.layers, []
    with (
        layers[0].register_forward_hook(lambda *_: token.cancel()),
        layers[-1].register_forward_hook(lambda *_: reached.append("last layer")),
        using_token(token),
        pytest.raises(Cancelled),
    ):
        transformers.generate(STORY)
    assert reached == []


def test_local_runs_a_gguf_file(small_gguf):
    need_module("mistralrs")
    model = LocalModel(small_gguf)
    assert "Paris" in model.generate(FRANCE, max_tokens=10).content
    model.close()


def test_transformers_sees_images(torch):
    folder = small_models.download(small_models.VISION_MODEL)
    model = TransformersModel(str(folder), torch_dtype="float32", max_new_tokens=4, do_sample=False)
    model.processor.image_processor.do_image_splitting = False  # One tile, not seventeen.
    image = need_module("PIL.Image").new("RGB", (64, 64), "red")
    question = [text_message(MessageRole.USER, "What colour is this image? Answer in one word.", [image])]
    assert "red" in ModelCaller(model).reply(question).content.lower()


@pytest.mark.parametrize("family", ["Qwen2", "Phi3", "SmolLM3", "Mixtral"])
def test_other_architectures(family, torch, small_folder, tmp_path):
    """A tiny random model gives the same first token with its weights quantised as without."""
    need_module("mistralrs")
    library = need_module("transformers")
    sizes = {"hidden_size": 256, "intermediate_size": 256, "num_hidden_layers": 1, "head_dim": 64}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 4, "max_position_embeddings": 256}
    tokens = {"vocab_size": 49152, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    torch.manual_seed(0)
    config = getattr(library, f"{family}Config")(**sizes, **heads, **tokens)
    library.AutoModelForCausalLM.from_config(config).save_pretrained(folder := tmp_path / "model")
    saved = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(saved | {"rope_theta": 10000.0, "rope_parameters": None}))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(small_folder / name, folder)
    replies = []
    for quantization in (None, "Q8_0"):
        model = LocalModel(folder, quantization=quantization, cache_dir=tmp_path)
        replies.append(model.generate(FRANCE, max_tokens=1).content)
        model.close()
    assert replies[0] == replies[1]
