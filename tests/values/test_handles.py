"""Host objects: opaque, exposed, and their exceptions."""

import copy
import dataclasses
import gc
import itertools
import json
import sqlite3
import subprocess
import urllib.error
import weakref

import pytest
from support.values import Link

from hutch import expose
from hutch._worker.values import RejectedValue, describe_error, rebuild_error


class Account:
    def __init__(self):
        self.balance, self._pin, self.bank = 10, "1234", Bank()

    def deposit(self, amount, *, note=""):
        """Adds money."""
        self.balance += amount
        return self

    def open_bank(self):
        return expose(self.bank)

    async def later(self):
        return "done"

    @property
    def broken(self):
        raise KeyError("x")

    def __repr__(self):
        return f"Account(pin={self._pin})"


class Bank:
    def __call__(self):
        return "called"

    def rob(self):
        return "robbed"


@pytest.fixture
def link():
    return Link()


def test_a_tool_gets_the_original_back(link):
    account = Account()
    handle = link.inward({"in": [account]})["in"][0]
    assert link.outward(copy.deepcopy([handle]))[0] is account
    assert handle == link.inward(account) != link.inward(Account())
    assert "Account" in repr(handle) and "1234" not in repr(handle)


@pytest.mark.parametrize(
    "use", ["h.deposit", "h.x = 1", "h()", "len(h)", "list(h)", "h[0]", "1 + h", "h < h"]
)
def test_any_other_use_names_expose(link, use):
    with pytest.raises((AttributeError, TypeError), match="expose"):
        exec(use, {"h": link.inward(Account())})


def test_an_exposed_object_answers_and_each_use_is_recorded(link):
    account = Account()
    db = link.variable(account, "account")
    assert db.deposit(5, note="hi").balance == 15
    db.balance = 1
    assert account.balance == 1 and db.later() == "done" and link.outward(db) is account
    assert link.uses == [
        ("account.deposit", {"amount": 5, "note": "hi"}),
        ("account.balance", {}),
        ("account.balance", {"value": 1}),
        ("account.later", {}),
    ]
    assert "deposit()" in repr(db) and db.deposit.__doc__ == "Adds money." and not hasattr(db, "nothing")
    with pytest.raises(KeyError):
        _ = db.broken


def test_authority_does_not_spread(link):
    account = link.inward(expose(Account()))
    with pytest.raises(AttributeError, match="expose"):
        account.bank.rob()
    assert account.open_bank().rob() == "robbed"


@pytest.mark.parametrize(
    ("operation", "name", "args"),
    [
        ("getattr", "_pin", ()),
        ("getattr", "__class__", ()),
        ("method", "__init__", ()),
        ("method", "bank", ()),
        ("getattr", "bank.rob", ()),
        ("setattr", "_pin", (1,)),
        ("setattr", "deposit", (1,)),
        ("setattr", "new", (1,)),
        ("call", "", ()),
        ("len", "", ()),
        ("reduce", "", ()),
        ("method", "deposit", range(3)),
    ],
)
def test_the_host_checks_each_request_itself(link, operation, name, args):
    handle_id = link.inward(expose(Account()))._id
    with pytest.raises((AttributeError, TypeError)):
        link._use_object(handle_id, operation, name, args, {})
    assert link.uses == []


def test_the_host_refuses_to_use_an_opaque_object(link):
    with pytest.raises(TypeError, match="expose"):
        link._use_object(link.inward(Account())._id, "getattr", "balance", (), {})


def test_variables_expose_callables_and_what_containers_hold(link):
    sent = link.variable({"banks": [Bank()], "double": lambda x: x * 2, "n": 1})
    assert (sent["banks"][0].rob(), sent["banks"][0](), sent["double"](4)) == ("robbed", "called", 8)
    assert sent["n"] == 1


def test_a_variable_with_methods_stays_live_even_if_it_is_a_dataclass(link):
    @dataclasses.dataclass
    class Tally:
        n: int = 0

        def add(self):
            self.n += 1

    tally = Tally()
    link.variable(tally).add()
    assert tally.n == 1


def test_a_connection_runs_queries_but_its_cursor_is_opaque(link):
    db = link.variable(sqlite3.connect(":memory:"), "db")
    with pytest.raises(AttributeError, match="expose"):
        db.execute("select 1").fetchall()
    assert link.uses[0][0] == "db.execute"
    db.close()


def test_length_iteration_and_indexing(link):
    items = [1, 2]
    shared = link.inward(expose(items))
    shared[0] = 5
    assert (len(shared), shared[-1], 5 in shared, [*iter(shared)], items) == (2, 2, True, [5, 2], [5, 2])
    endless = link.variable(itertools.count())
    assert [*itertools.islice(endless, 2), next(endless)] == [0, 1, 2]
    assert list(link.variable(n for n in (None, 1))) == [None, 1]


def test_methods_that_only_getattr_knows(link):
    class Remote:
        def __getattr__(self, name):
            return lambda x: f"{name}({x})"

    assert link.variable(Remote()).ping(1) == "ping(1)"


def test_clear_lets_go_and_old_handles_fail_cleanly(link):
    account = Account()
    handle, alive = link.inward(account), weakref.ref(account)
    del account
    assert alive()
    link.host.clear()
    gc.collect()
    assert not alive()
    with pytest.raises(RejectedValue, match="no longer exists"):
        link.outward(handle)


class QuotaError(KeyError):
    def __init__(self, user, token):
        super().__init__(user, token)

    def __str__(self):
        return "over quota"


def raised_again(error):
    link = Link()
    return rebuild_error(link.inward(describe_error(error)))


@pytest.mark.parametrize(
    "error",
    [
        ValueError(),
        KeyError("k"),
        KeyError((1, "a")),
        FileNotFoundError(2, "No such file", "a.txt"),
        json.JSONDecodeError("Bad", "{", 1),
        sqlite3.IntegrityError("UNIQUE"),
        StopIteration(1),
    ],
    ids=repr,
)
def test_a_standard_exception_keeps_its_class(error):
    again = raised_again(error)
    assert (type(again), str(again), again.args) == (type(error), str(error), error.args)


@pytest.mark.parametrize(
    ("error", "base"),
    [
        (QuotaError("ann", "sk-secret"), KeyError),
        (ValueError(object()), ValueError),
        (KeyError(dataclasses), KeyError),
        (UnicodeDecodeError("utf-8", b"\xff", 0, 1, "bad"), UnicodeDecodeError),
        (subprocess.CalledProcessError(1, ["ls"]), subprocess.CalledProcessError),
        (urllib.error.HTTPError("http://x/?key=sk-secret", 404, "Gone", {}, None), urllib.error.HTTPError),
        (ExceptionGroup("two", [ValueError()]), Exception),
        (SystemExit(3), Exception),
    ],
    ids=lambda value: type(value).__name__,
)
def test_any_exception_keeps_its_name_its_message_and_a_base_to_catch(error, base):
    again = raised_again(error)
    assert (type(again).__name__, str(again)) == (type(error).__name__, str(error))
    assert isinstance(again, base) and "sk-secret" not in repr(describe_error(error))
