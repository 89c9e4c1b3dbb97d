import os

import pytest
from support import small_models

from hutch._models import retry

_PROVIDER_PREFIXES = (
    "OPENAI_",
    "AZURE_",
    "ANTHROPIC_",
    "OLLAMA_",
    "HUTCH_MODEL",
    "HUTCH_API_KEY",
    "HF_TOKEN",
    "HUGGING_FACE_HUB_TOKEN",
)


@pytest.fixture(autouse=True)
def no_provider_settings(monkeypatch):
    for name in list(os.environ):
        if name.startswith(_PROVIDER_PREFIXES):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture(scope="session")
def one_thread():
    """The runtimes' threads spin while they wait for each other, which is very slow on a busy machine."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"):
            patch.setenv(name, "1")
        yield


@pytest.fixture(scope="session")
def small_folder():
    return small_models.download(small_models.TEXT_MODEL)


@pytest.fixture(scope="session")
def small_gguf(small_folder, tmp_path_factory):
    return small_models.write_gguf(small_folder, tmp_path_factory.mktemp("gguf") / "small.gguf")
