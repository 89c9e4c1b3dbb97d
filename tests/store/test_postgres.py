import signal
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.needs import need_module
from support.postgres import PASSWORD
from support.recorded import Writer, eventually, other_process

from hutch._store import postgres
from hutch._store.store import open_store
from hutch._types.errors import RunBusyError, StoreError

psycopg = need_module("psycopg")


def execute(url, sql):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(sql)


def test_no_message_holds_the_password(postgres_server, postgres_url):
    assert PASSWORD not in repr(open_store(postgres_url))
    address = f"127.0.0.1:{postgres_server.port}"
    tails = ["", "@hidden", "/hidden", "%zz-hidden", " hidden"]
    targets = [f"postgresql://hutch:hidden{tail}@{address}/postgres" for tail in tails]
    targets += [f"postgres://hutch@{address}/postgres?password=hidden", f"{targets[0]}?no_such_option=1"]
    for target in [*targets, Path(targets[0]), targets[0].replace("ql:", "ql+psycopg:")]:
        with pytest.raises(StoreError) as caught:
            open_store(target)
        assert "hidden" not in "".join(traceback.format_exception(caught.value))


def test_a_newer_database_is_refused(postgres_server):
    postgres_url = postgres_server.new_database(unix_socket=True)
    open_store(postgres_url)
    execute(postgres_url, "UPDATE hutch_version SET version = 999")
    with pytest.raises(StoreError, match="newer hutch"):
        open_store(postgres_url)


def test_many_clients_can_create_the_tables_together(postgres_url):
    urls = [f"{postgres_url}?application_name=client{number}" for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert [store.list() for store in pool.map(open_store, urls)] == [[]] * 8


def test_stores_in_two_schemas_are_apart(postgres_server):
    first, second = (open_store(postgres_server.new_schema()) for _ in range(2))
    with Writer(first) as run, second.claim("run"):
        run.start()
        assert second.list() == []


def test_a_run_outlives_a_restart_of_the_server(postgres_server, postgres_url):
    store, rival = open_store(postgres_url), open_store(f"{postgres_url}?application_name=rival")
    with Writer(store) as run:
        run.start()
        postgres_server.stop()
        postgres_server.start()
        run.result("after")
        assert store.info("run").last_seq == 1
        with pytest.raises(RunBusyError):
            rival.claim("run")


def test_a_silent_machine_loses_its_run_and_can_write_no_more(postgres_url):
    code = """
        from hutch._store import postgres
        postgres.SILENCE_SECONDS = 1
        run = Writer(open_store(sys.argv[1] + "?application_name=owner"))
        run.start()
        print("started")
        input()
        try:
            run.result("stale", seq=9)
        except RunBusyError as error:
            print(error)
    """
    store = open_store(postgres_url)
    with other_process(postgres_url, code) as owner:
        assert owner.stdout.readline() == "started\n"
        owner.send_signal(signal.SIGSTOP)
        eventually(lambda: store.info("run").state == "interrupted")
        with Writer(store, seq=1) as run:
            run.result("fresh")
        owner.send_signal(signal.SIGCONT)
        assert "lost its claim" in owner.communicate("\n")[0]
    assert [event.result for event in store.events("run", after=0)] == ["fresh"]


def test_a_quiet_but_live_owner_keeps_its_run(postgres_url, monkeypatch):
    monkeypatch.setattr(postgres, "SILENCE_SECONDS", 1.5)
    with Writer(open_store(postgres_url)) as run:
        run.start()
        time.sleep(2)
        with pytest.raises(RunBusyError):
            open_store(f"{postgres_url}?application_name=rival").claim("run")
        run.finish()
