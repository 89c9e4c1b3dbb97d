"""What every provider must do, checked with its real client against a scripted server."""

import itertools
import json
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from support.model_server import Failure, ModelServer, Raw, Reply, chunk, completion, refusing_url
from support.needs import need_module

import hutch
from hutch import ContextOverflowError, MessageRole, ModelError
from hutch._control.cancel import Cancelled, CancelToken, using_token
from hutch._control.threads import spawn
from hutch._models.caller import ModelCaller
from hutch._models.resolve import resolve_model
from hutch._types.messages import text_message

KEY = "sk-test-0123456789abcdef"
HELLO = [text_message(MessageRole.SYSTEM, "Be brief."), text_message(MessageRole.USER, "Hello")]
ADD = SimpleNamespace(name="add", description="Adds.", inputs={"a": {"type": "integer", "description": "a"}})


def litellm_model(root, **options):
    return hutch.LiteLLMModel("openai/m", f"{root}/v1", KEY, **options)


def with_openai_sdk(root, **options):
    client = need_module("openai").OpenAI(base_url=f"{root}/v1", api_key=KEY, max_retries=0)
    return hutch.OpenAIModel("m", client=client, **options)


def with_anthropic_sdk(root, **options):
    client = need_module("anthropic").Anthropic(base_url=root, api_key=KEY, max_retries=0)
    return hutch.AnthropicModel("m", client=client, **options)


def with_hub_sdk(root, **options):
    client = need_module("huggingface_hub").InferenceClient(base_url=f"{root}/v1", token=KEY)
    return hutch.InferenceClientModel("m", client=client, **options)


PROVIDERS = {
    "openai": lambda root, **options: hutch.OpenAIModel("m", f"{root}/v1", KEY, **options),
    "azure": lambda root, **options: hutch.AzureOpenAIModel("m", root, KEY, "2024-10-21", **options),
    "anthropic": lambda root, **options: hutch.AnthropicModel("m", root, KEY, **options),
    "hf": lambda root, **options: hutch.InferenceClientModel("m", base_url=root, token=KEY, **options),
    "ollama": lambda root, **options: type(resolve_model("ollama:m", api_base=root))(
        "m", root, KEY, **options
    ),
    "litellm": litellm_model,
}
USERS_CLIENTS = {"openai-sdk": with_openai_sdk, "anthropic-sdk": with_anthropic_sdk, "hf-sdk": with_hub_sdk}
ALL = PROVIDERS | USERS_CLIENTS

pytestmark = pytest.mark.filterwarnings("ignore:::litellm.*", "ignore:::pydantic.*")
own_clients = pytest.mark.parametrize("provider", PROVIDERS)
openai_dialect = pytest.mark.parametrize("provider", [name for name in ALL if "anthropic" not in name])


@pytest.fixture(params=ALL)
def provider(request):
    return request.param


@pytest.fixture(autouse=True)
def litellm_is_installed(request):
    """Asked before the test: a skip on another thread would only leave it waiting."""
    if "provider" in request.fixturenames and request.getfixturevalue("provider") == "litellm":
        need_module("litellm")


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def streamed(request):
    return request.param


@pytest.fixture
def ask(provider, streamed):
    def ask(server, messages=HELLO, tools=None, **options):
        caller = ModelCaller(ALL[provider](server.root, **options))
        return caller.reply(messages, on_delta=(lambda _: False) if streamed else None, tools=tools)

    return ask


def calls_of(reply):
    return [(call.function.name, call.function.arguments) for call in reply.tool_calls]


def test_text_and_usage(ask):
    with ModelServer([Reply("Héllo,\n  wörld \u2028 🐇", usage=(20, 5), cached=8)], api_key=KEY) as server:
        reply = ask(server)
    assert (reply.content, reply.finish_reason) == ("Héllo,\n  wörld \u2028 🐇", "stop")
    usage = reply.token_usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (20, 5, 8)
    [request] = server.requests
    assert request.text == "Be brief.\nHello"
    assert not request.body.keys() & {"stop", "stop_sequences", "temperature", "tools", "tool_choice"}


def test_parallel_tool_calls_with_no_content(ask):
    calls = [("add", {"a": 1}), ("add", {"a": 2}), ("add", {})]
    with ModelServer([Reply(calls=calls)]) as server:
        reply = ask(server, tools=[ADD])
    assert (calls_of(reply), reply.content, reply.finish_reason) == (calls, "", "tool_calls")
    assert len({call.id for call in reply.tool_calls}) == 3
    assert '"add"' in json.dumps(server.requests[0].body["tools"])


def test_reasoning_stays_apart_from_the_content(ask):
    with ModelServer([Reply("Yes.", reasoning="Let me think.")]) as server:
        reply = ask(server)
    assert (reply.content, reply.reasoning) == ("Yes.", "Let me think.")


@pytest.mark.parametrize("finish", ["length", "refusal"])
def test_why_the_reply_ended(ask, finish):
    with ModelServer([Reply("I", finish=finish)]) as server:
        assert ask(server).finish_reason == finish


def test_null_usage_is_estimated(ask):
    with ModelServer([Reply("Some words here.", usage=None)]) as server:
        usage = ask(server).counted_usage
    assert usage.input_tokens > 0
    assert usage.output_tokens > 0


@pytest.mark.parametrize("cut", ["close", "drop"])
def test_a_reply_that_breaks_off_is_fetched_again(ask, cut):
    with ModelServer([Reply("delete_all(", cut=cut), "delete_all(dry_run=True)"]) as server:
        assert ask(server).content == "delete_all(dry_run=True)"


def test_a_stream_that_breaks_off_raises_for_its_direct_reader(provider):
    with ModelServer([Reply("half a", cut="close")]) as server, pytest.raises(ModelError, match="cut off"):
        list(ALL[provider](server.root).generate_stream(HELLO))


def test_retries_through_six_failures(ask):
    with ModelServer([*map(Failure, (429, 500, 502, 503, 529, 408)), "done"]) as server:
        assert ask(server).content == "done"
    assert len(server.requests) == 7


def test_gives_up_in_the_end(ask):
    with ModelServer(itertools.repeat(Failure(503))) as server, pytest.raises(ModelError) as caught:
        ask(server, max_retries=2)
    assert (caught.value.status, len(server.requests)) == (503, 3)


def test_obeys_retry_after(ask, monkeypatch):
    waits = []
    monkeypatch.setattr(CancelToken, "sleep", lambda _, seconds: waits.append(seconds))
    with ModelServer([Failure(429, headers={"Retry-After": "7"}), "done"]) as server:
        assert ask(server).content == "done"
    assert [7 <= wait < 8 for wait in waits] == [True]


@pytest.mark.parametrize(
    ("failure", "kind", "words"),
    [
        (Failure(401, f"Incorrect API key provided: {KEY}"), ModelError, "API key"),
        (
            Failure(429, "You exceeded your current quota", "insufficient_quota"),
            ModelError,
            "quota is used up",
        ),
        (Failure(404, "The model `m` does not exist", "model_not_found"), ModelError, "has no model"),
        (Failure(400, f"Bad header {KEY} \x1b[2J"), ModelError, "Bad header"),
        (Failure(400, "This model's maximum context length is 8 tokens"), ContextOverflowError, "too long"),
    ],
    ids=["key", "quota", "model", "request", "overflow"],
)
def test_lasting_failures_are_clear_and_not_retried(ask, failure, kind, words):
    with ModelServer(itertools.repeat(failure)) as server, pytest.raises(kind, match=words) as caught:
        ask(server)
    assert (len(server.requests), caught.value.status) == (1, failure.status)
    assert KEY not in "".join(traceback.format_exception(caught.value))
    assert str(caught.value).isprintable()


def test_an_unreachable_server_is_named_after_three_tries(ask):
    with (
        refusing_url() as url,
        pytest.raises(ModelError, match=r"Could not connect to .*127\.0\.0\.1.*3 times"),
    ):
        ask(SimpleNamespace(root=url.removesuffix("/v1")))


def test_images_are_sent_and_dropped_if_refused(ask):
    image = need_module("PIL.Image").new("RGB", (2, 2))
    with ModelServer([Failure(400, "This model does not support image input"), "no eyes"]) as server:
        assert ask(server, [text_message(MessageRole.USER, "Look", [image])]).content == "no eyes"
    assert ["iVBOR" in json.dumps(request.body) for request in server.requests] == [True, False]


@openai_dialect
def test_empty_choices(ask, streamed):
    empty = Raw([chunk(), "[DONE]"] if streamed else completion({}) | {"choices": []})
    with ModelServer([empty, "done"]) as server:
        assert ask(server).content == "done"
    with ModelServer(itertools.repeat(empty)) as server, pytest.raises(ModelError):
        ask(server)


@openai_dialect
def test_a_refusal_field(ask, provider, streamed):
    body = [chunk({"refusal": "I cannot."}), chunk({}, "stop"), "[DONE]"]
    with ModelServer(
        [Raw(body if streamed else completion({"content": None, "refusal": "I cannot."}))]
    ) as server:
        reply = ask(server)
    lost_by_client = provider == "litellm" and streamed
    assert (reply.content, reply.finish_reason) == ("I cannot.", "refusal") or (
        lost_by_client and not reply.content
    )


@openai_dialect
@pytest.mark.parametrize("ids", [("a", "b"), ("a", "a"), (None, None)])
def test_streamed_calls_that_share_an_index(provider, ids):
    pieces = [
        {
            "index": 0,
            "id": call_id,
            "type": "function",
            "function": {"name": "add", "arguments": f'{{"a": {n}}}'},
        }
        for n, call_id in enumerate(ids)
    ]
    events = [*(chunk({"tool_calls": [piece]}) for piece in pieces), chunk({}, "tool_calls"), "[DONE]"]
    with ModelServer([Raw(events)]) as server:
        reply = ModelCaller(ALL[provider](server.root)).reply(HELLO, on_delta=lambda _: False, tools=[ADD])
    assert calls_of(reply) == [("add", {"a": 0}), ("add", {"a": 1})]
    assert reply.tool_calls[0].id != reply.tool_calls[1].id


@own_clients
def test_ending_a_stream_early_hangs_up(provider):
    with ModelServer([Reply("one two three", stall="body")]) as server:
        reply = ModelCaller(ALL[provider](server.root)).reply(HELLO, on_delta=lambda d: d.content == " two")
        assert server.requests[0].hung_up.wait(20)
    assert (reply.content, reply.finish_reason) == ("one two", "stop")
    assert reply.counted_usage.input_tokens > 0
    assert reply.counted_usage.output_tokens > 0


@own_clients
@pytest.mark.parametrize("stall", ["headers", "body"])
def test_cancelling_hangs_up(ask, stall):
    token = CancelToken()
    with ModelServer([Reply("one two", stall=stall)]) as server, using_token(token):
        future = spawn(ask, server)
        request = server.wait_for_request()
        assert request.stalled.wait(20)
        token.cancel()
        assert isinstance(future.exception(20), Cancelled)
        assert request.hung_up.wait(20)
    assert len(server.requests) == 1


def test_cancelling_ends_a_backoff(ask):
    token = CancelToken()
    with ModelServer([Failure(429, headers={"retry-after": "120"})]) as server, using_token(token):
        future = spawn(ask, server)
        server.wait_for_request()
        time.sleep(0.03)
        token.cancel()
        assert isinstance(future.exception(20), Cancelled)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "litellm"])
def test_two_hundred_calls_overlap_on_one_model(provider, streamed):
    everyone = threading.Barrier(200)

    def echo(request):
        everyone.wait(60)
        return request.text

    with ModelServer(itertools.repeat(echo)) as server, ThreadPoolExecutor(200) as pool:
        caller = ModelCaller(ALL[provider](server.root))

        def call(n):
            messages = [text_message(MessageRole.USER, f"I am {n}")]
            return caller.reply(messages, on_delta=(lambda _: False) if streamed else None).content

        assert list(pool.map(call, range(200))) == [f"I am {n}" for n in range(200)]


@own_clients
def test_settings_survive_a_round_trip_without_the_key(provider, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-of-the-machine-that-loads-it")  # LiteLLM insists on one.
    with ModelServer(["again"]) as server:
        model = ALL[provider](server.root, max_tokens=9, extra_headers={"x-secret": KEY})
        saved = json.dumps(model.to_dict())
        copy = type(model).from_dict(json.loads(saved))
        assert copy.generate(HELLO).content == "again"
    assert KEY not in saved + repr(model) + json.dumps(server.requests[0].headers)
    assert copy.to_dict() == model.to_dict()
    assert server.requests[0].body["max_tokens"] == 9
