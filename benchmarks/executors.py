"""Each executor's time to a first result, and a tool call's round trip.

    .ci/build-image && python benchmarks/executors.py [--image IMAGE] [--repeats 15]

The container is Podman's, beside a bare `podman run ... python3 -c pass`. E2B is the tests' stand-in on
loopback, so its figures are the SDK's cost, without the service's or the network's. Figures are medians,
and contenders take turns. The status is 1 if the target is missed.
"""

import argparse
import functools
import os
import platform
import statistics
import subprocess
import sys
import time
from pathlib import Path

from hutch import CommandExecutor, DockerExecutor, E2BExecutor, LocalPythonExecutor
from hutch._code.executors.inprocess import InProcessExecutor

TESTS = Path(__file__).resolve().parents[1] / "tests"
CALLS = 200
TARGET = 1.5


def executors(image):
    sys.path.insert(0, str(TESTS))
    from support.e2b_service import Service

    os.environ.setdefault("CONTAINERS_CONF", str(TESTS / "support" / "containers.conf"))
    return {
        "inprocess": InProcessExecutor,
        "local": LocalPythonExecutor,
        "command": functools.partial(CommandExecutor, [sys.executable]),
        "docker": functools.partial(DockerExecutor, engine="podman", image=image, pull=False),
        "e2b": functools.partial(E2BExecutor, **Service().options),
    }


def measure(make):
    began = time.perf_counter()
    with make() as executor:
        assert executor("6 * 7").output == 42
        start = time.perf_counter() - began
        executor.send_tools({"add": lambda a, b: a + b})
        executor("add(1, 1)")
        began = time.perf_counter()
        assert executor(f"sum(add(n, 1) > 0 for n in range({CALLS}))").output == CALLS
        return start, (time.perf_counter() - began) / CALLS


def bare_container(image):
    limits = ["--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096"]
    command = ["podman", "run", "--rm", "--pull=never", "--network=none", *limits, image]
    began = time.perf_counter()
    subprocess.run([*command, "python3", "-c", "pass"], check=True)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--image", default=os.environ.get("HUTCH_TEST_IMAGE", "localhost/hutch-test:latest"))
    parser.add_argument("--repeats", type=int, default=15)
    args = parser.parse_args()
    makers = executors(args.image)
    samples, bare = {name: [] for name in makers}, []
    for _ in range(args.repeats):
        bare.append(bare_container(args.image))
        for name, make in makers.items():
            samples[name].append(measure(make))

    print(f"{platform.platform()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    print("| Executor | First result, ms | Tool call, ms |\n|---|---|---|")
    medians = {name: [*map(statistics.median, zip(*pairs, strict=True))] for name, pairs in samples.items()}
    for name, (start, call) in medians.items():
        print(f"| {name} | {start * 1e3:.1f} | {call * 1e3:.3f} |")
    ratio = medians["docker"][0] / statistics.median(bare)
    print(
        f"\nA bare container takes {statistics.median(bare) * 1e3:.0f} ms. A first result takes {ratio:.2f} "
        f"times that; the target of {TARGET} is {'met' if ratio <= TARGET else 'MISSED'}."
    )
    return 0 if ratio <= TARGET else 1


if __name__ == "__main__":
    sys.exit(main())
