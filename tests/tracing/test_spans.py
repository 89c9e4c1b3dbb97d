import asyncio
import json
import time

import pytest
from support.exported import code_agent, scripted
from support.needs import need_module

from hutch import AgentGenerationError, ChatMessage, CodeAgent, CodeSession, MessageRole, tool
from hutch._tracing import conventions
from hutch._tracing.instrument import instrument
from hutch.testing import ScriptedModel

sdk = need_module("opentelemetry.sdk.trace")
export = need_module("opentelemetry.sdk.trace.export")
in_memory = need_module("opentelemetry.sdk.trace.export.in_memory_span_exporter")
trace = need_module("opentelemetry.trace")


class Traces:
    def __init__(self):
        self.provider, self.exporter = sdk.TracerProvider(), in_memory.InMemorySpanExporter()
        self.provider.add_span_processor(export.SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    @property
    def spans(self):
        return sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time)

    def named(self, name):
        return [span for span in self.spans if span.name == name]

    def tree(self, parent=None, depth=0):
        """Each span's name, indented under its parent's, with a mark if it failed."""
        lines = []
        for span in self.spans:
            if (span.parent and span.parent.span_id) == parent:
                lines.append("  " * depth + span.name + " !" * (not span.status.is_ok))
                lines += self.tree(span.context.span_id, depth + 1)
        return lines


@pytest.fixture
def traces(caplog):
    traces = Traces()
    instrument(traces.provider)
    yield traces
    instrument(traces.provider).uninstrument()
    assert caplog.get_records("call") == []


def price(item: str) -> int:
    """The price of an item."""
    return {"tea": 3, "jam": 7}[item]


def test_a_sessions_calls_are_spans_of_the_caller(traces):
    with traces.span("framework"), CodeSession([price]) as session:
        session.run("price('tea')\nprice('gold')")
    assert traces.tree() == ["framework", "  execute_tool price", "  execute_tool price !"]


def test_a_run_is_one_tree_with_tokens_cost_and_errors(traces):
    helper = code_agent("final_answer(price('jam'))", tools=[price], name="helper", description="Helps.")
    codes = "parallel(price, ['tea', 'tea'])\nprice('gold')", "final_answer(helper('ask'))"
    model = scripted(*codes, model_id="gpt-4o")
    with CodeAgent([price], model, managed_agents=[helper], verbosity_level=-1) as agent:
        result = agent.run("shop", return_full_result=True)
    assert traces.tree() == [
        "invoke_agent CodeAgent",
        "  step 1 !",
        "    chat gpt-4o",
        "    execute_tool price",
        "    execute_tool price",
        "    execute_tool price !",
        "  step 2",
        "    chat gpt-4o",
        "    execute_tool helper",
        "      invoke_agent helper",
        "        step 1",
        f"          {traces.spans[-2].name}",
        "          execute_tool price",
    ]
    assert len({span.context.trace_id for span in traces.spans}) == 1
    root = traces.spans[0].attributes
    chats = [span.attributes for span in traces.spans if span.name.startswith("chat")]
    assert sum(chat["gen_ai.usage.input_tokens"] for chat in chats) == result.token_usage.input_tokens
    assert chats[0]["gen_ai.usage.cost"] > 0
    assert chats[0]["gen_ai.provider.name"] == "ScriptedModel"
    assert (root["input.value"], root["output.value"], root["hutch.run.id"]) == ("shop", "7", result.run_id)
    assert [message["role"] for message in json.loads(chats[0]["gen_ai.input.messages"])] == [
        "system",
        "user",
    ]
    *_, failed, inner = (span.attributes for span in traces.named("execute_tool price"))
    assert failed["error.type"] == "KeyError"
    assert (inner["gen_ai.tool.call.arguments"], inner["gen_ai.tool.call.result"]) == ('{"item": "jam"}', "7")


def test_the_callers_tools_and_models_own_spans_nest(traces):
    async def fetch() -> int:
        """Fetch."""
        with traces.span("query"):
            return 1

    def reply(messages):
        with traces.span("POST"):
            return "```python\nfinal_answer(fetch())\n```"

    async def main():
        agent = CodeAgent([fetch], ScriptedModel([reply], model_id="m"), verbosity_level=-1)
        with agent, traces.span("request") as request:
            await agent.arun("go")
            assert trace.get_current_span() is request

    asyncio.run(main())
    assert traces.tree() == [
        "request",
        "  invoke_agent CodeAgent",
        "    step 1",
        "      chat m",
        "        POST",
        "      execute_tool fetch",
        "        query",
    ]


@pytest.mark.parametrize("by_variable", [False, True])
def test_content_can_be_switched_off(traces, monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "False")
    instrument(traces.provider, capture_content=None if by_variable else False)
    with code_agent("print('private')\nprice('private')", "final_answer('private')", tools=[price]) as agent:
        agent.run("private")
    assert len(traces.spans) == 6
    assert traces.named("execute_tool price")[0].status.description == "KeyError"
    assert not [span for span in traces.spans if "private" in span.to_json()]


def test_instrumenting_is_idempotent_and_can_be_undone(traces):
    instrumentation = instrument(traces.provider)
    with code_agent("final_answer(1)", "final_answer(2)", "final_answer(3)") as agent:
        agent.run("one")
        for _ in agent.run("two", stream=True):
            assert not trace.get_current_span().is_recording()
        instrumentation.uninstrument()
        agent.run("three")
    roots = traces.named("invoke_agent CodeAgent")
    assert [(span.attributes["input.value"], span.parent) for span in roots] == [("one", None), ("two", None)]


def test_a_failed_run_closes_every_span(traces):
    agent = CodeAgent([], ScriptedModel([OSError("down")], model_id="m"), verbosity_level=-1)
    with agent, pytest.raises(AgentGenerationError):
        agent.run("go")
    assert traces.tree() == ["invoke_agent CodeAgent !", "  step 1 !", "    chat m !"]
    assert traces.spans[-1].attributes["error.type"] == "AgentGenerationError"


def test_a_tool_that_is_left_behind_is_closed_too(traces):
    def stall() -> None:
        """Stop the run, and take a while."""
        agent.interrupt()
        time.sleep(1)

    with (
        code_agent("parallel(lambda _: stall(), [1])", tools=[stall]) as agent,
        pytest.raises(Exception, match="nterrupted"),
    ):
        agent.run("go")
    assert len(traces.named("execute_tool stall")) == 1
    assert traces.spans[0].attributes["hutch.run.state"] == "cancelled"


def test_a_pause_is_no_error_and_its_resume_names_the_same_run(traces, tmp_path):
    with code_agent(
        "final_answer(price('tea'))", tools=[tool(requires_approval=True)(price)], store=tmp_path / "db"
    ) as agent:
        paused = agent.run("go", return_full_result=True)
        agent.resume(paused.run_id, approvals={paused.calls[0].id: True})
    assert all(span.status.is_ok for span in traces.spans)
    assert traces.named("step 1")[0].events[0].name == "hutch.approval_requested"
    runs = [span.attributes for span in traces.named("invoke_agent CodeAgent")]
    assert [(run["gen_ai.conversation.id"], run["hutch.run.resumed"]) for run in runs] == [
        (paused.run_id, False),
        (paused.run_id, True),
    ]


def test_a_broken_span_processor_does_not_fail_the_run():
    class Broken(sdk.SpanProcessor):
        def on_end(self, span):
            raise RuntimeError("broken")

    provider = sdk.TracerProvider()
    provider.add_span_processor(Broken())
    instrumentation = instrument(provider)
    try:
        with code_agent("final_answer(1)") as agent:
            assert agent.run("go") == 1
    finally:
        instrumentation.uninstrument()


def test_a_long_prompt_is_cut_to_valid_json():
    messages = [ChatMessage(MessageRole.USER, f"{number} \ud800" + "x" * 30_000) for number in range(100)]
    content = conventions.prompt_content(messages)
    kept = [
        message["parts"][0]["content"].split()[0]
        for message in json.loads(content["gen_ai.input.messages"].encode())
    ]
    assert kept == ["0", "1", "96", "97", "98", "99"]
    assert content["hutch.messages_left_out"] == 94
