import pytest
from support.recorded import Writer, every_kind_of_event

from hutch._types.errors import RunBusyError, StoreError


def record(store, run_id, task="a task", output=None, timestamp=1.0):
    with Writer(store, run_id) as run:
        run.start(task, timestamp=timestamp)
        run.finish(output)


def ids(runs):
    return [info.id for info in runs]


def test_info_follows_a_run_through_its_states(store):
    *under_way, ending = every_kind_of_event()
    with store.claim("run"):
        assert store.info("run") is None
        for event in under_way:
            store.append("run", event, durable=False)
        info = store.info("run")
    assert (info.task, info.agent_type, info.model_id) == ("Pay Zoë", "CodeAgent", "model-1")
    assert (info.state, info.steps, info.token_usage.total_tokens, info.cost) == ("running", 1, 18, 0.25)
    assert (info.started_at, info.updated_at, info.finished_at, info.last_seq) == (100, 115, None, 15)
    assert store.info("run").state == "interrupted"
    assert store.info("sub") is None
    with Writer(store, seq=ending.seq) as run:
        run.finish(state="awaiting_approval", timestamp=200.0)
        assert (store.info("run").state, store.info("run").finished_at) == ("awaiting_approval", 200)
        run.start(resumed=True)
        assert (store.info("run").state, store.info("run").started_at) == ("running", 100)


def test_search_takes_words_as_text_in_any_case(store):
    record(store, "a", "Größe of ÉCOLE", output={"city": "Zürich"})
    record(store, "b", "100% sure_thing! \0 '; DROP TABLE hutch_runs; --")
    record(store, "c", "100 surething ? \\")
    found = {
        words: ids(store.list(words))
        for words in ("école GRÖSSE", "zürich", "100%", "e_t", "g!", "'; drop", "?", "\\", "école 100", "\0")
    }
    assert list(found.values()) == [["a"], ["a"], ["b"], ["b"], ["b"], ["b"], ["c"], ["c"], [], ["b"]]


def test_pages_skip_nothing_when_runs_start_together(store):
    for name, timestamp in zip("abcde", [1.0, 2.0, 2.0, 2.0, 3.0], strict=True):
        record(store, name, timestamp=timestamp)
    first = store.list(limit=2)
    assert ids(first) == ["e", "d"]
    assert ids(store.list(before=first[-1])) == ids(store.list(before="d", limit=None)) == ["c", "b", "a"]
    assert ids(store.list(before=2)) == ["a"]


def test_find_takes_an_id_or_a_unique_start(store):
    for name in ("job-1", "job-10", "Other"):
        record(store, name)
    assert (store.find("job-1").id, store.find("O").id) == ("job-1", "Other")
    with pytest.raises(StoreError, match="Several runs"):
        store.find("job")
    for missing in ("o", "%", "", "\0", "\ud800"):
        with pytest.raises(StoreError, match="no run"):
            store.find(missing)


def test_delete_refuses_a_claimed_or_unknown_run(store):
    record(store, "run")
    with store.claim("run"), pytest.raises(RunBusyError):
        store.delete("run")
    with pytest.raises(StoreError, match="no run 'other'"):
        store.delete("other")
    assert ids(store.list()) == ["run"]


def test_bad_ids_are_refused(store):
    for run_id in ("", "a\0", "x" * 1001, 7):
        with pytest.raises(ValueError, match="A run's id must be text"):
            store.claim(run_id)
