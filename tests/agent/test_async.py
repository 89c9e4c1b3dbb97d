import asyncio
import dataclasses
import threading
from contextlib import aclosing

import pytest
from support.agents import by_turn, code, coder, last_prompt, wait_until

from hutch import ActionStep, AgentError, AgentGenerationError, events, tool
from hutch.testing import ScriptedModel

LONG = {"timeout_seconds": 600}


def test_async_tools_and_callbacks_run_on_the_callers_loop():
    loops = []

    async def fetch(n: int) -> int:
        loops.append(asyncio.get_running_loop())
        return n

    async def watch(step):
        loops.append(asyncio.get_running_loop())

    async def main():
        agent = coder(
            "final_answer([fetch(1), *parallel(fetch, [2, 3])])", tools=[fetch], step_callbacks=[watch]
        )
        assert await agent.arun("go") == [1, 2, 3]
        assert loops == [asyncio.get_running_loop()] * 4

    asyncio.run(main())


def test_sync_runs_work_inside_a_running_loop_and_inside_async_tools():
    async def inner() -> int:
        return 1

    async def outer() -> int:
        return coder("final_answer(inner())", tools=[inner]).run("go")

    async def notebook():
        agent = coder("final_answer(outer())", "final_answer(outer())", tools=[outer])
        return agent.run("go"), await agent.arun("go")

    assert asyncio.run(notebook()) == (1, 1)


def test_one_agent_serves_200_overlapping_runs():
    async def main():
        barrier = asyncio.Barrier(200)

        async def meet() -> str:
            await barrier.wait()
            return agent.memory.steps[0].task.split()[0]

        agent = coder(model=by_turn(code("seen = meet()"), code("final_answer([n, seen])")), tools=[meet])
        return await asyncio.gather(*(agent.arun(f"t{n}", additional_args={"n": n}) for n in range(200)))

    assert asyncio.run(main()) == [[n, f"t{n}"] for n in range(200)]


def test_astream_yields_frozen_events_in_order():
    async def main():
        agent = coder("print(ping())\nfinal_answer(1)", tools=[tool(lambda: "pong", name="ping")])
        return [event async for event in agent.astream("go", run_id="job-1")]

    seen = asyncio.run(main())
    assert list(dict.fromkeys(event.type for event in seen)) == [
        *("run_started", "step_started", "model_called", "model_delta", "model_replied", "code_started"),
        *("tool_started", "tool_finished", "code_printed", "code_finished", "step_finished", "run_finished"),
    ]
    assert {(event.run_id, event.parent_run_id) for event in seen} == {("job-1", None)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        seen[0].seq = 1


def test_astream_ends_a_failed_run_with_its_event_and_then_raises():
    seen = []

    async def main():
        async for event in coder(model=ScriptedModel([OSError("down")])).astream("go"):
            seen.append(event)

    with pytest.raises(AgentGenerationError):
        asyncio.run(main())
    assert (seen[-1].state, "down" in seen[-1].error) == ("error", True)


@pytest.mark.parametrize("how", ["cancel", "interrupt"])
@pytest.mark.parametrize("stuck_in", ["model", "code", "async tool"])
def test_stopping_a_run_stops_whatever_is_under_way(how, stuck_in):
    arrived, never, after = threading.Event(), threading.Event(), []

    def arrive() -> None:
        arrived.set()

    async def hang() -> None:
        arrive()
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            after.append("cancelled")
            raise

    stuck = {
        "model": lambda messages: arrive() or never.wait(600),
        "code": code("x = 2\narrive()\nwhile True: pass"),
        "async tool": code("x = 2\ntry: hang()\nfinally: later()"),
    }[stuck_in]
    model = ScriptedModel([code("x = 1"), stuck, code("final_answer(x)")])
    later = tool(lambda: after.append("later"), name="later")
    agent = coder(model=model, tools=[arrive, hang, later], executor_kwargs=LONG)

    async def main():
        task = asyncio.create_task(agent.arun("go"))
        await asyncio.to_thread(arrived.wait, 60)
        task.cancel() if how == "cancel" else agent.interrupt()
        with pytest.raises(asyncio.CancelledError if how == "cancel" else AgentError):
            await task
        await asyncio.to_thread(wait_until, lambda: not any(run.is_live for run in list(agent._runs)))
        return await agent.arun("go on", reset=False)

    assert asyncio.run(main()) == 1
    never.set()
    assert after == (["cancelled"] if stuck_in == "async tool" else [])
    if stuck_in != "model":
        told = {"code": "arrive() returned None", "async tool": "hang(), whose outcome is unknown"}[stuck_in]
        assert all(part in last_prompt(agent) for part in ("rolled back", told))


def test_a_stream_that_is_closed_at_a_reply_starts_no_tool_call():
    made = []
    agent = coder("pay()", tools=[tool(lambda: made.append(1), name="pay")])

    async def main():
        async with aclosing(agent.astream("go")) as stream:
            async for event in stream:
                if isinstance(event, events.ModelReplied):
                    await asyncio.sleep(0.3)
                    break

    asyncio.run(main())
    wait_until(lambda: not any(run.is_live for run in list(agent._runs)))
    assert made == []


def test_an_interrupt_does_not_outlast_its_run():
    agent = coder(
        "1", "final_answer(2)", step_callbacks=[lambda step, agent: step.is_final_answer or agent.interrupt()]
    )
    with pytest.raises(AgentError, match="interrupted") as caught:
        agent.run("go")
    assert (caught.value.result.state, len(caught.value.result.steps)) == ("cancelled", 2)
    assert agent.run("again") == 2


def test_a_task_that_a_callback_starts_can_run_an_agent_later():
    async def main():
        go, tasks = asyncio.Event(), []

        async def later():
            await go.wait()
            return await coder("final_answer(2)").arun("later")

        async def start(step):
            tasks.append(asyncio.create_task(later()))

        await coder("final_answer(1)", step_callbacks=[start]).arun("first")
        go.set()
        return await tasks[0]

    assert asyncio.run(main()) == 2


def test_a_sync_run_inside_an_async_tool_can_call_async_tools_in_parallel():
    async def inner(n: int) -> int:
        return n

    async def outer() -> list:
        return coder("final_answer(parallel(inner, [1, 2]))", tools=[inner]).run("go")

    agent = coder("final_answer(outer())", "final_answer(outer())", tools=[outer])
    assert agent.run("go") == asyncio.run(agent.arun("go")) == [1, 2]


def test_an_interrupt_reaches_a_run_that_has_not_begun():
    agent = coder("final_answer(1)")
    stream = agent.run("go", stream=True)
    agent.interrupt()
    with pytest.raises(AgentError, match="interrupted"):
        list(stream)
    assert agent.model.calls == []


def test_a_conversation_goes_on_after_a_stream_was_left():
    agent = coder("x = 1", "x += 1", "final_answer(x)")
    held = agent.run("go", stream=True)
    next(item for item in held if isinstance(item, ActionStep))

    async def main():
        async for event in agent.astream("more", reset=False):
            if isinstance(event, events.StepFinished):
                break
        return await agent.arun("and more", reset=False)

    assert next(agent.run("same thread", stream=True, reset=False, max_steps=1), None) is not None
    with pytest.raises(AgentError, match="interrupted"):
        next(held)
    agent.model = ScriptedModel([code("x += 1"), code("final_answer(x)")])
    assert asyncio.run(main()) == 2


def test_what_a_tool_puts_in_the_state_stays_out_of_overlapping_runs():
    async def main():
        barrier = asyncio.Barrier(2)

        async def log_in(name: str) -> None:
            await barrier.wait()
            agent.state["user"] = name
            await barrier.wait()

        agent = coder(model=by_turn(code("log_in(me)"), code("final_answer(user)")), tools=[log_in])
        return await asyncio.gather(*(agent.arun("go", additional_args={"me": name}) for name in "ab"))

    assert asyncio.run(main()) == ["a", "b"]
