"""A call that finishes after a stop keeps its result, and a stopped run can be resumed at once."""

import asyncio
import threading
import time

import anyio
import pytest
from support.agents import by_turn, caller, code, coder, last_prompt, native

from hutch import AgentError, RunBusyError, tool
from hutch._run import claims
from hutch._store.store import open_store
from hutch.events import ModelReplied

STORE = "runs.db"
RECEIPTS = ["receipt-1", "receipt-2", "receipt-3"]

pytestmark = pytest.mark.usefixtures("in_own_folder")


class SlowBank:
    def __init__(self, **options):
        self.paid, self.under_way, self.may_end = [], threading.Semaphore(0), threading.Event()

        def pay(amount: int) -> str:
            self.under_way.release()
            self.may_end.wait(30)
            self.paid.append(amount)
            return f"receipt-{amount}"

        self.pay = tool(pay, **options)

    def stop_during(self, calls, agent):
        def stop():
            for _ in range(calls):
                self.under_way.acquire(timeout=30)
            agent.interrupt()

        threading.Thread(target=stop).start()
        with pytest.raises(AgentError, match="interrupted"):
            agent.run("Pay.", run_id="job")


def in_parallel(pay):
    return coder(model=by_turn(code("final_answer(parallel(pay, [1, 2, 3]))")), tools=[pay], store=STORE)


def in_sub_agents(pay):
    clerk = coder(model=by_turn(code("final_answer(pay(n))")), tools=[pay], name="clerk", description="Pays.")
    plan = code("final_answer(parallel(lambda n: clerk('Pay.', {'n': n}), [1, 2, 3]))")
    return coder(model=by_turn(plan), managed_agents=[clerk], store=STORE)


@pytest.mark.parametrize("options", [{}, {"idempotent": True}, {"timeout": 60}], ids=str)
@pytest.mark.parametrize("make", [in_parallel, in_sub_agents])
def test_calls_that_finish_after_a_stop_keep_their_results(make, options):
    bank = SlowBank(**options)
    bank.stop_during(3, make(bank.pay))
    threading.Timer(0.2, bank.may_end.set).start()
    assert (make(bank.pay).resume("job"), sorted(bank.paid)) == (RECEIPTS, [1, 2, 3])


@pytest.mark.parametrize("store", [None, STORE])
def test_a_follow_up_is_told_of_results_that_came_after_the_stop(store):
    bank = SlowBank()
    replies = native(("pay", {"amount": 1}), ("pay", {"amount": 2})), native(("final_answer", {"answer": 0}))
    agent = caller(*replies, tools=[bank.pay], store=store)
    bank.stop_during(2, agent)
    bank.may_end.set()
    while any(record.finished is None for record in agent._conversation.stopped.calls):
        time.sleep(0.01)
    agent.run("What happened?", reset=False)
    assert "pay(amount=2) returned 'receipt-2'" in last_prompt(agent)


def test_a_call_that_never_ends_holds_up_a_resume_only_for_a_while(monkeypatch):
    monkeypatch.setattr(claims, "HANDOVER_SECONDS", 0.2)
    bank = SlowBank()
    bank.stop_during(3, in_parallel(bank.pay))
    agent = coder("final_answer('check first')", tools=[bank.pay], store=STORE)
    assert agent.resume("job") == "check first"
    assert "outcome is unknown" in last_prompt(agent)
    last_seq = open_store(STORE).info("job").last_seq
    bank.may_end.set()
    while len(bank.paid) < 3:
        time.sleep(0.01)
    assert open_store(STORE).info("job").last_seq == last_seq


def test_a_cancelled_run_whose_only_call_never_ends_is_taken_over(monkeypatch):
    monkeypatch.setattr(claims, "HANDOVER_SECONDS", 0.2)
    bank = SlowBank()

    async def main():
        agent = coder("final_answer(pay(1))", "final_answer('check first')", tools=[bank.pay], store=STORE)
        task = asyncio.create_task(agent.arun("go", run_id="job"))
        await asyncio.to_thread(bank.under_way.acquire)
        task.cancel()
        await asyncio.wait([task])
        return await agent.aresume("job")

    assert asyncio.run(main()) == "check first"
    bank.may_end.set()


def test_aresume_works_straight_after_a_stream_is_left():
    async def main():
        agent = coder("final_answer(42)", store=STORE)
        async for event in agent.astream("go", run_id="job"):
            if isinstance(event, ModelReplied):
                break
        return await agent.aresume("job")

    assert asyncio.run(main()) == 42


def test_a_run_that_is_at_work_is_busy_at_once():
    def intrude() -> bool:
        with pytest.raises(RunBusyError):
            coder(store=STORE).resume("job")
        return True

    assert coder("final_answer(intrude())", tools=[intrude], store=STORE).run("go", run_id="job") is True


def slow_agent(on_call):
    def look_up() -> int:
        on_call()
        time.sleep(0.4)
        return 42

    return coder("final_answer(look_up())", tools=[look_up], store=STORE)


def test_aresume_works_straight_after_a_cancel_scope():
    async def main():
        loop = asyncio.get_running_loop()
        with slow_agent(lambda: loop.call_soon_threadsafe(scope.cancel)) as agent:
            with anyio.CancelScope() as scope:
                await agent.arun("Look it up.", run_id="job")
            assert scope.cancelled_caught
            return await agent.aresume("job")

    assert anyio.run(main) == 42


def test_aresume_works_straight_after_a_task_is_cancelled_twice():
    async def main():
        loop, called = asyncio.get_running_loop(), asyncio.Event()
        with slow_agent(lambda: loop.call_soon_threadsafe(called.set)) as agent:
            task = asyncio.create_task(agent.arun("Look it up.", run_id="job"))
            await called.wait()
            for _ in range(2):
                task.cancel()
                await asyncio.sleep(0.01)
            with pytest.raises(asyncio.CancelledError):
                await task
            return await agent.aresume("job")

    assert asyncio.run(main()) == 42
