"""The local model's failures, resources and quantiser. Nothing here downloads a model."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.needs import need_module

from hutch import LocalModel, ModelError
from hutch._models.local import resources, sources, weights
from hutch._models.local.prompt import fit_to_template

np = need_module("numpy")
need_module("mistralrs")

from hutch._models.local import blocks, quantise  # noqa: E402

LAYER = "model.layers.0.mlp.down_proj.weight"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def folder(tmp_path):
    """The files of a model, though not one that runs."""
    (folder := tmp_path / "model").mkdir()
    values = np.random.default_rng(0).normal(size=(4, 256)).astype("f2")
    tensors = {LAYER: values, "model.norm.weight": values[0], "model.embed_tokens.weight": values}
    need_module("safetensors.numpy").save_file(tensors, folder / "model.safetensors")
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": "{{ messages }}"}))
    return folder


def config(model_id, cache):
    return weights.ModelConfig(str(model_id), None, "auto", str(cache), True)


@settings(derandomize=True, max_examples=40, deadline=None, database=None)
@given(
    seed=st.integers(0, 2**32), spread=st.sampled_from([0, 0.01, 1, 50]), shift=st.sampled_from([0, -1, 3])
)
@pytest.mark.parametrize(("form", "tolerance"), [(blocks.Q4K, 0.1), (blocks.Q8_0, 0.01)])
def test_blocks_decode_with_the_reference_library(form, tolerance, seed, spread, shift):
    gguf = need_module("gguf")
    values = (np.random.default_rng(seed).normal(shift, 1, 1024) * spread).astype("f4")
    decoded = gguf.quants.dequantize(
        np.ascontiguousarray(form.encode(values)), gguf.GGMLQuantizationType(form.code)
    )
    assert np.linalg.norm(decoded.ravel() - values) <= tolerance * np.linalg.norm(values)


def test_every_tensor_is_quantised_or_kept(folder, tmp_path):
    load, done = need_module("safetensors.numpy").load_file, []
    quantise.quantise(folder, tmp_path, "Q4K", done.append)
    layers = load(tmp_path / "weights-0.uqff")
    assert (layers[f"{LAYER}.dtype"], layers["model.embed_tokens.weight.dtype"]) == (12, 8)
    assert layers[LAYER].size == 4 * 144
    kept = load(tmp_path / "residual.safetensors")
    assert list(kept) == ["model.norm.weight"]
    assert (kept["model.norm.weight"] == load(folder / "model.safetensors")["model.norm.weight"]).all()
    assert (done[-1], sorted(done)) == (1, done)


def test_truncated_weights_are_named_and_not_cached(folder, tmp_path):
    os.truncate(folder / "model.safetensors", 1000)
    with pytest.raises(ModelError, match=r"model\.safetensors is damaged"):
        LocalModel(folder, cache_dir=tmp_path).load()
    assert [path.suffix for path in (tmp_path / "models").iterdir() if path.is_dir()] == []


def test_a_model_that_the_runtime_cannot_load(folder, tmp_path, capfd):
    with pytest.raises(ModelError, match="could not load"):
        LocalModel(folder, cache_dir=tmp_path, progress=False).generate(HELLO)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("name", "words"), [("absent.gguf", "no file or folder"), ("page.gguf", "not a GGUF"), ("", "one .gguf")]
)
def test_paths_that_hold_no_model(tmp_path, name, words):
    for file in ("page.gguf", "other.gguf"):
        (tmp_path / file).write_text("<html>")
    with pytest.raises(ModelError, match=words):
        LocalModel(tmp_path / name).load()


def test_offline_with_nothing_cached(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(ModelError, match="could not be downloaded"):
        LocalModel(cache_dir=tmp_path).load()


@pytest.mark.parametrize(("memory", "disk", "words"), [(1e9, 1e12, "of memory"), (1e12, 7e9, "on the disk")])
def test_too_little_room_is_reported_before_any_download(tmp_path, monkeypatch, memory, disk, words):
    source = sources.ModelFiles(tmp_path / "hub", 6 * 10**9, "a/b", [SimpleNamespace(file_size=6 * 10**9)])
    monkeypatch.setattr(source, "download", lambda _: pytest.fail("it downloaded"))
    monkeypatch.setattr(sources, "on_hub", lambda *_: source)
    monkeypatch.setattr(resources, "available_memory", lambda: memory)
    monkeypatch.setattr(resources.shutil, "disk_usage", lambda _: SimpleNamespace(free=disk))
    with pytest.raises(ModelError, match=rf"needs about \d+\.\d GB {words}"):
        weights.load(config("a/b", tmp_path), lambda *_: None)


def test_a_container_limit_counts(tmp_path):
    files = {
        "proc/meminfo": "MemAvailable:   9000 kB\n",
        "sys/fs/cgroup/memory.max": "5000\n",
        "sys/fs/cgroup/memory.stat": "anon 1000\nfile 3000\n",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.available_memory(tmp_path) == 4000
    (tmp_path / "sys/fs/cgroup/memory.max").write_text("max\n")
    assert resources.available_memory(tmp_path) == 9000 * 1024


def test_changed_weights_get_another_cache(folder, tmp_path):
    before = weights._cache_folder(config(folder, tmp_path), sources.on_disk(str(folder)))
    os.utime(folder / "model.safetensors", (1, 1))
    assert weights._cache_folder(config(folder, tmp_path), sources.on_disk(str(folder))) != before


@pytest.mark.skipif(sys.platform != "linux", reason="a parent's death is signalled on Linux only")
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_no_process_outlives_the_user_s(folder, tmp_path, how):
    psutil = need_module("psutil")
    cache = weights._cache_folder(config(folder, tmp_path), sources.on_disk(str(folder)))
    code = (
        "import hutch, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "hutch.LocalModel(sys.argv[1], cache_dir=sys.argv[2]).load()"
    )
    command = [sys.executable, "-c", code, folder, tmp_path]
    with weights._locked(cache, print), subprocess.Popen(command, stderr=subprocess.PIPE) as parent:
        assert b"Waiting for another process" in parent.stderr.readline()
        [child] = psutil.Process(parent.pid).children()
        parent.send_signal(how)
        parent.wait(20)
        deadline = time.monotonic() + 20
        while child.is_running() and child.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)


def test_arguments_are_checked_and_kept():
    with pytest.raises(TypeError, match="'api_key'"):
        LocalModel(api_key="x")
    with pytest.raises(ValueError, match="quantization"):
        LocalModel(quantization="Q1")
    model = LocalModel("a/b", quantization=None, revision="v2", top_p=0.5)
    saved = {"model_id": "a/b", "quantization": None, "revision": "v2", "top_p": 0.5}
    assert (
        LocalModel.from_dict(model.to_dict()).to_dict()
        == pickle.loads(pickle.dumps(model)).to_dict()
        == saved
    )


def test_fitting_the_chat_template():
    system = [{"role": "system", "content": "Be brief."}, *HELLO]
    tools = [{"function": {"name": "add"}}]
    smollm3 = '{% if "/system_override" in text %}{% elif tools %}{% endif %}'
    assert fit_to_template(system, None, "{{ messages }}") == (system, None)
    assert "/system_override" in fit_to_template(system, None, smollm3)[0][0]["content"]
    messages, shown = fit_to_template(system, tools, smollm3)
    assert ("/system_override" in messages[0]["content"], shown) == (False, tools)
    messages, shown = fit_to_template(HELLO, tools, "{{ messages }}")
    assert ('"add"' in messages[0]["content"], shown) == (True, None)


def test_without_the_runtime_both_ways_out_are_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "mistralrs", None)
    with pytest.raises(ImportError, match=r"(?s)\[local\].*HUTCH_MODEL"):
        LocalModel().load()
