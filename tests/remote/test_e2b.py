"""The real SDK, against a stand-in for the service."""

import gc
import json
import subprocess
import sys

import pytest
from support import remote
from support.executors import eventually

from hutch import E2BExecutor, SandboxError

HOST = """
import json, sys, time
from hutch import E2BExecutor
sandbox = E2BExecutor(timeout=int(sys.argv[2]), **json.loads(sys.argv[1]))
print(sandbox("1").output, flush=True)
sys.stdin.read()
"""


@pytest.fixture
def service():
    return remote.e2b_service()


def test_the_lease_is_renewed_until_cleanup(service):
    with remote.e2b(timeout=1, template="mine", metadata={"job": "7"}, machine_memory_mb=1024) as sandbox:
        sandbox("x = 1")
        machine = service.latest
        first_expiry = machine.expiry
        eventually(lambda: machine.renewals > 4 and machine.expiry > first_expiry + 1)
        assert sandbox("x").output == 1
        assert (sandbox.enforced["isolation"], sandbox.enforced["template"]) == ("e2b", "mine")
    assert machine.ending == "released"
    asked = {"templateID": "mine", "timeout": 1, "metadata": {"job": "7"}, "allow_internet_access": False}
    assert {**asked, "memoryMB": 1024}.items() <= machine.request.items()


def test_the_key_stays_here(service, monkeypatch):
    key = service.options["api_key"]
    monkeypatch.setenv("E2B_API_KEY", key)
    with remote.e2b(["os"], api_key=None, envs={"GIVEN": "yes"}, allow_internet_access=True) as sandbox:
        environment = sandbox("import os\ndict(os.environ)").output
        assert (environment["GIVEN"], service.latest.request["allow_internet_access"]) == ("yes", True)
        assert key not in repr([environment, sandbox.enforced, vars(sandbox), service.latest])


def test_a_missing_or_wrong_key_or_extra_names_the_fix(service, monkeypatch):
    monkeypatch.delenv("E2B_API_KEY", raising=False)
    with pytest.raises(SandboxError, match="Set E2B_API_KEY"):
        remote.e2b(api_key=None)
    with pytest.raises(SandboxError, match="Check E2B_API_KEY") as raised:
        remote.e2b(api_key="e2b_0123456789")("1")
    assert "e2b_0123456789" not in str(raised.value)
    monkeypatch.setitem(sys.modules, "e2b", None)
    with pytest.raises(ModuleNotFoundError, match=r"\.\[e2b\]"):
        E2BExecutor()


def test_it_is_released_when_it_fails_to_start_is_not_waited_for_or_is_dropped(service):
    with pytest.raises(SandboxError, match=r"(?s)pypy9.*python="):
        remote.e2b(python="pypy9")("1")
    assert service.latest.ending == "released"
    with remote.e2b() as sandbox:
        sandbox._warm_up()
    assert service.latest.ending == "released"
    remote.e2b()("1")
    gc.collect()
    assert service.latest.ending == "released"


@pytest.mark.parametrize(("is_killed", "lease", "ending"), [(False, 600, "released"), (True, 1, "expired")])
def test_it_does_not_outlive_the_host(service, is_killed, lease, ending):
    command = [sys.executable, "-c", HOST, json.dumps(service.options), str(lease)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as host:
        assert (host.stdout.readline(), service.latest.ending) == ("1\n", None)
        if is_killed:
            host.kill()
    eventually(service.latest.end_if_expired)
    assert service.latest.ending == ending


def test_packages_are_installed_and_then_the_network_is_shut(service, tmp_path):
    remote.wheel(tmp_path, "hutch_sample")
    target = tmp_path / "site-packages"
    python = tmp_path / "python"
    settings = f"PIP_NO_INDEX=1 PIP_FIND_LINKS={tmp_path} PIP_TARGET={target} PYTHONPATH={target}"
    python.write_text(f'#!/bin/sh\n{settings} exec {sys.executable} "$@"\n')
    python.chmod(0o755)
    with remote.e2b(["hutch_sample"], packages=None, python=str(python)) as sandbox:
        assert sandbox("import hutch_sample\nhutch_sample.ANSWER").output == 42
        assert service.latest.network == {"denyOut": ["0.0.0.0/0"]}
    with pytest.raises(SandboxError, match=r"(?s)pip failed.*nonesuch"):
        remote.e2b(packages=["nonesuch"], python=str(python))("1")
    assert service.latest.ending == "released"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timeout": 0.5}, "timeout must be"),
        ({"templat": "x"}, "no option called templat"),
        ({"allow_internet_access": True, "allow_network": False}, "contradicts"),
        ({"network": {"deny_out": []}}, "Add allow_network=True"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        remote.e2b(**options)
