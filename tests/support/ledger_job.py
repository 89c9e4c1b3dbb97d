"""A job that pays numbered invoices, for tests that kill it: `python ledger_job.py FOLDER STORE RUN_ID`.

Every effect is a line in a file of FOLDER, so that the tests see what really happened.
"""

import itertools
import json
import os
import re
import sys
import time
from pathlib import Path

from hutch import CodeAgent, StoreError, tool
from hutch._types.messages import text_of
from hutch.testing import ScriptedModel

# The model takes a stage again until it prints "done", since a resume refuses calls after an unknown outcome.
SETTLE = """
book = globals().get("book", {})
def settle(n):
    try:
        book[n] = book.get(n) or pay(n)
    except RuntimeError as error:
        if "unknown" in str(error):
            book[n] = -n
def delegate(n):
    try:
        if n not in book:
            book.update(clerk("pay", {"first": n}))
    except RuntimeError:
        pass
def close(name, last):
    if last in book and len(book) == last - min(book) + 1:
        with open("steps.txt", "a") as file:
            file.write(name + " ")
        print("done")
"""
STEPS = [
    f"{SETTLE}for n in range(1, 4): settle(n)\nclose('a', 3)",
    "parallel(settle, range(4, 12))\nclose('b', 11)",
    "prices = {n: price(n) for n in range(3)}\ndelegate(12)\nclose('c', 13)",
    "parallel(delegate, [14, 16])\nclose('d', 17)",
    "final_answer([[book[n] for n in sorted(book)], sum(prices.values()), open('steps.txt').read()])",
]
CLERK_STEPS = [
    f"{SETTLE}settle(first)\nclose('a', first)",
    "settle(first + 1)\nclose('b', first + 1)",
    "final_answer(book)",
]
INVOICES = list(range(1, 18))


def main(folder, store, run_id):
    def write(name, line):
        descriptor = os.open(Path(folder, name), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, f"{line}\n".encode())
        os.close(descriptor)

    def pay(n: int) -> int:
        time.sleep(0.002)
        write("paid", n)
        time.sleep(0.002)
        return n

    @tool(idempotent=True)
    def price(n: int) -> int:
        time.sleep(0.002)
        return 10 * n

    def model(steps):
        def reply(messages):
            turn = sum(message.role == "assistant" for message in messages)
            text = "\n".join(map(text_of, messages))
            write(
                "asked", f"{os.getpid()} {''.join(re.findall(r'first .int.: (.*)', text)) or 'boss'}/{turn}"
            )
            unknown = "".join(re.findall(r"outcome is unknown\. .*((?:\n- .*)+)", text))
            for n in re.findall(r"pay\(n=(\d+)\)", unknown):
                write("told", n)
            if "diverged" in text:
                write("diverged", text)
            time.sleep(0.005)
            stage = text.count("Observation:\ndone")
            return f"```python\n{steps[stage]}\n```"

        return ScriptedModel(itertools.repeat(reply))

    clerk = CodeAgent([pay], model(CLERK_STEPS), name="clerk", description="Pays.", verbosity_level=-1)
    boss = CodeAgent([pay, price], model(STEPS), managed_agents=[clerk], store=store, verbosity_level=-1)
    boss.clone().python_executor("1")  # So that kills land in the run rather than in start-up.
    print("ready", flush=True)
    try:
        answer = boss.resume(run_id)
    except StoreError as error:
        if "has no run" not in str(error):
            raise
        answer = boss.run("Pay the invoices.", run_id=run_id)
    print(json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
