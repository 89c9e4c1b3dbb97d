"""A run is owned through a session's lock, so a pooler must give each client a session of its own."""

import os
import socket
import subprocess
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from support.needs import need_module, need_program
from support.postgres import PASSWORD
from support.recorded import eventually

from hutch._store.postgres import PostgresBackend
from hutch._store.store import open_store
from hutch._types.errors import StoreError

psycopg = need_module("psycopg")
PGBOUNCER = need_program("pgbouncer", "/usr/sbin/pgbouncer")


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def pooled(postgres_server, postgres_url):
    """Starts PgBouncer with these settings, and gives the URL of the test's database through it."""

    @contextmanager
    def start(**settings):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        users, config = postgres_server.folder / "users", postgres_server.folder / "pgbouncer.ini"
        users.write_text(f'"{urlsplit(postgres_url).username}" "{PASSWORD}"')
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        settings |= {"auth_type": "plain", "auth_file": users}
        lines = ["[databases]", f"* = host=127.0.0.1 port={postgres_server.port}", "[pgbouncer]"]
        config.write_text("\n".join([*lines, *(f"{name} = {value}" for name, value in settings.items())]))
        as_nobody = ["--user", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        with subprocess.Popen([PGBOUNCER, *as_nobody, config]) as process:
            try:
                eventually(lambda: is_listening(port))
                yield postgres_url.replace(f":{postgres_server.port}/", f":{port}/")
            finally:
                process.kill()

    return start


@pytest.mark.parametrize(
    "settings",
    [
        {"pool_mode": "transaction"},
        {"pool_mode": "transaction", "default_pool_size": 1},
        {"pool_mode": "transaction", "server_round_robin": 1},
        {"pool_mode": "statement"},
    ],
    ids=str,
)
def test_shared_sessions_are_refused(pooled, settings):
    with pooled(**settings) as url:
        if "server_round_robin" in settings:  # With two sessions in turn, two clients could each keep one.
            with psycopg.connect(url) as first, psycopg.connect(url) as second:
                first.execute("SELECT 1")
                second.execute("SELECT 1")
        with pytest.raises(StoreError, match="pool_mode=session") as caught:
            open_store(url)
    assert PASSWORD not in str(caught.value)


def test_session_mode_keeps_one_driver(pooled):
    with pooled(pool_mode="session") as url:
        first, second = PostgresBackend(url), PostgresBackend(url)
        first.check()
        second.check()
        assert (first.lock("run"), second.lock("run")) == (True, False)
        first.unlock("run")
        assert second.lock("run")
        second.unlock("run")


def test_a_lock_is_not_taken_twice_on_a_session_that_came_to_be_shared(postgres_url):
    backend = PostgresBackend(postgres_url)
    backend.check()
    backend.read("SELECT pg_advisory_lock(?)", (backend._key("run"),))  # As the pooler's other client would.
    assert not backend.lock("run")
