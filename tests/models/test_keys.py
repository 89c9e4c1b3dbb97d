"""A key from the environment goes only where it belongs."""

import itertools

import httpx2
import pytest
from support.model_server import ModelServer, Raw
from support.needs import need_module

from hutch import AnthropicModel, CodeAgent, LiteLLMModel, MessageRole, ModelError
from hutch._cli.main import main
from hutch._models.resolve import resolve_model
from hutch._types.messages import text_message

KEY = "key-of-the-provider"
HELLO = [text_message(MessageRole.USER, "Hello")]
PROVIDERS = [
    ("openai:m", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("anthropic:m", "ANTHROPIC_API_KEY", "ANTHROPIC_BASE_URL"),
    ("azure:m", "AZURE_OPENAI_API_KEY", "AZURE_OPENAI_ENDPOINT"),
    ("azure:m", "AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_ENDPOINT"),
    ("ollama:m", "OLLAMA_API_KEY", "OLLAMA_HOST"),
    ("hf:m", "HF_TOKEN", None),
    ("litellm:openai/m", "OPENAI_API_KEY", "OPENAI_API_BASE"),
    ("litellm:openai/m", "OPENAI_API_KEY", "OPENAI_BASE_URL"),
    ("litellm:anthropic/m", "ANTHROPIC_API_KEY", "ANTHROPIC_API_BASE"),
    ("litellm:anthropic/m", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"),
    ("litellm:azure/m", "AZURE_API_KEY", "AZURE_API_BASE"),
    ("litellm:groq/m", "GROQ_API_KEY", "GROQ_API_BASE"),
    ("litellm:hosted_vllm/m", "HOSTED_VLLM_API_KEY", "HOSTED_VLLM_API_BASE"),
]


@pytest.fixture
def server():
    with ModelServer(itertools.repeat("final_answer(1)")) as server:
        yield server


@pytest.mark.parametrize(("spec", "key_variable", "address_variable"), PROVIDERS)
def test_the_address_decides_which_key_is_sent(server, monkeypatch, spec, key_variable, address_variable):
    def sent(**options):
        resolve_model(spec, **options).generate(HELLO)
        return str(server.requests[-1])

    if "litellm" in spec:
        need_module("litellm")
    monkeypatch.setenv(key_variable, KEY)
    with ModelServer(api_key=KEY) as other:
        if address_variable:
            monkeypatch.setenv(address_variable, server.root)
        with pytest.raises(ModelError, match=r"401.*No key was sent: pass api_key, or set HUTCH_API_KEY"):
            resolve_model(spec, api_base=other.root).generate(HELLO)
        assert KEY not in str(other.requests)
    monkeypatch.setenv("HUTCH_API_KEY", "key-for-others")
    if address_variable:
        assert KEY in sent(api_base=server.root) and KEY not in sent(api_base=server.root, api_key="")
        assert "key-for-others" not in str(server.requests)
        monkeypatch.delenv(address_variable)
    assert "key-for-others" in sent(api_base=server.root)
    assert "key-given" in sent(api_base=server.root, api_key="key-given")
    assert KEY not in str(server.requests[-2:])


@pytest.mark.parametrize(
    ("spec", "address", "is_own"),
    [
        ("openai:m", None, True),
        ("openai:m", "https://EU.api.openai.com/v1", True),
        ("openai:m", "http://api.openai.com/v1", False),
        ("openai:m", "https://api.openai.com.example/v1", False),
        ("openai:m", "https://api.openai.com@example.org/v1", False),
        ("openai:m", "https://api.anthropic.com", False),
        ("anthropic:m", "https://api.anthropic.com/v1", True),
        ("azure:m", "https://shop.openai.azure.com", True),
        ("azure:m", "https://shop.cloudapp.azure.com", False),
        ("ollama:m", "https://ollama.com", True),
        ("ollama:m", "https://notollama.com", False),
        ("litellm:openai/m", "https://api.openai.com/v1", True),
        ("litellm:groq/m", "https://api.groq.com/openai/v1", True),
        ("litellm:openai/m", "https://api.groq.com/openai/v1", False),
    ],
)
def test_own_hosts_are_told_from_lookalikes(monkeypatch, spec, address, is_own):
    """No request is made."""
    for variable in ("OPENAI", "ANTHROPIC", "AZURE_OPENAI", "OLLAMA"):
        monkeypatch.setenv(f"{variable}_API_KEY", KEY)
    if "litellm" in spec:
        need_module("litellm")
        key = resolve_model(spec)._key_for({"api_base": address, "api_key": None})
        assert (key is None) == is_own
    else:
        assert (KEY in str(resolve_model(spec, api_base=address)._auth_headers())) == is_own


@pytest.mark.parametrize("model_id", ["bedrock/m", "vertex_ai/m", "sagemaker/m"])
def test_cloud_credentials_stay_away_from_another_address(server, model_id):
    need_module("litellm")
    with pytest.raises(ModelError, match="cloud credentials"):
        LiteLLMModel(model_id)._key_for({"api_base": server.root, "api_key": None})


def test_the_command_and_a_loaded_agent_keep_the_key_too(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_ORG_ID", KEY)
    assert main(["run", "Hello", "--model", "openai:m", "--api-base", server.url, "--no-store"]) == 0
    saved = CodeAgent([], resolve_model("openai:m", api_base=server.url)).to_dict()
    CodeAgent.from_dict(saved).model.generate(HELLO)
    assert len(server.requests) == 2 and KEY not in str(server.requests)


@pytest.mark.parametrize("client", [None, httpx2.Client, httpx2.AsyncClient])
def test_a_redirect_is_not_followed(server, client):
    settings = {"http_client": client(follow_redirects=True)} if client else {}
    moved = Raw({}, 307, {"location": f"{server.url}/messages"})
    with ModelServer([moved]) as first, pytest.raises(ModelError, match="redirects to"):
        AnthropicModel("m", first.url, KEY, client_kwargs=settings).generate(HELLO)
    assert server.requests == []
