import html
import re

import pytest
from support.batches import obedient, results_in
from support.needs import need_module

from hutch._batch.api import evaluate
from hutch._batch.html_report import histogram
from hutch._batch.report import Report
from hutch._batch.scoring import Scorer
from hutch._batch.statistics import mcnemar_p, paired_interval, wilson_interval
from hutch._batch.tasks import Task


def cases(*pairs):
    return [{"task": f"Run: final_answer({output!r})", "answer": answer} for output, answer in pairs]


@pytest.mark.parametrize(
    ("match", "answer", "right", "wrong"),
    [
        (
            "auto",
            "18",
            [18, 18.0, "18", "$18.00", "She makes 18 dollars."],
            [-18, 180, "17 or 18", [18], None],
        ),
        ("auto", 1, [1.0000000001, "1"], [True, 1.001, "inf"]),
        ("auto", "1,234.5", [1234.5, "1.234,50 €", "1\u00a0234,5", "1 234.5"], [1234, "1, 234.5"]),
        ("auto", "3,5", [3.5, "7/2"], [35, 3]),
        ("auto", "2,125", [2125, "$2,125."], [2.125]),
        ("auto", -3, ["\u22123", "-$3", "It is -3."], [3, "7-3"]),
        ("auto", 0.3, [0.1 + 0.2, ".3", "3e-1"], [0.31]),
        ("auto", 10**20 + 1, [10**20 + 1], [10**20]),
        ("auto", 1e-9, [1e-9], [0, 2e-9]),
        ("auto", "007", ["007"], [7, "7"]),
        ("auto", "2024-01-02", ["2024-01-02"], [2024]),
        ("auto", "Oslo", [" Oslo\n"], ["oslo", "Oslo, Norway", ["Oslo"]]),
        ("auto", "Zoe\u0308\u00a0M", ["Zo\u00eb M"], ["Zoe M"]),
        ("auto", "TRUE", [True], [1, False]),
        ("auto", '[1, "a"]', [[1, "a"]], [[True, "a"], ["a", 1]]),
        ("exact", "18", [18, "18"], ["18 dollars", "18.0", 18.1]),
        ("exact", {"a": 0}, [{"a": 0}], [{"a": False}, {"a": 0, "b": 1}]),
        ("numeric", "12 apples", [12], [13]),
        ("gaia", "St. Petersburg", ["st petersburg"], ["Saint Petersburg"]),
        ("gaia", "1500", ["$1,500", 1500.0], ["1500 people"]),
        ("gaia", "b, 2.0; e.g.", ["B,2,E.g.", ["b", 2, "e.g."]], ["2, b, e.g.", "b, 2, eg", "b, 2"]),
    ],
)
def test_matches(match, answer, right, wrong):
    task = Task(1, "", "", "", answer=answer)
    scored = [Scorer(match)(task, {"state": "success", "output": output}) for output in right + wrong]
    assert [one["output"] for one in scored if one["correct"]] == right
    assert not any("match_error" in one for one in scored)


def test_the_agent_never_sees_the_answer(out):
    prompts = []
    tasks = [{"task": "Run: print(answer) | print(Answer) | final_answer(n)", "n": 2, "Answer ": "s3cret"}]
    summary = evaluate(obedient(on_call=prompts.append), tasks, out)
    assert (len(prompts), summary.correct, results_in(out)[0]["answer"]) == (3, 0, "s3cret")
    assert "s3cret" not in "".join(prompts)


def test_a_failed_run_is_wrong_and_a_new_match_needs_no_new_run(out):
    calls = []
    tasks = [*cases((0, 0), ("OSLO", "Oslo"), (3, 4)), {"task": "no code", "answer": "null"}]
    summary = evaluate(obedient(on_call=calls.append), tasks, out)
    assert (summary.accuracy, summary.interval) == (0.25, pytest.approx((0.0456, 0.6994), abs=1e-4))

    async def loosely(output, answer):
        return output.lower() == answer.lower()

    summary = evaluate(obedient(on_call=calls.append), tasks, out, match=loosely)
    assert [result["correct"] for result in results_in(out)] == [False, True, False, False]
    assert (summary.match_errors, len(calls)) == (2, 5)


def test_answers_that_cannot_be_scored_are_refused_first(out, tmp_path):
    (tmp_path / "t.csv").write_text("task;answer\na;1,5\nb;1,250\n")
    for tasks, match, message in [
        (tmp_path / "t.csv", "auto", "line 3: .* could have decimals or thousands"),
        (cases((1, 1), (1, "")), "auto", "item 2: there is no 'answer'"),
        (cases((1, "Oslo")), "numeric", "item 1: the answer 'Oslo' is not one number"),
        (cases((1, 1)), "fuzzy", "match must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            evaluate(obedient(), tasks, out, match=match)


def test_statistics_agree_with_scipy():
    stats = need_module("scipy.stats")
    for successes, trials in [(0, 5), (5, 5), (17, 40), (900, 2000)]:
        test = stats.binomtest(successes, trials)
        assert wilson_interval(successes, trials) == pytest.approx(test.proportion_ci(method="wilson"))
        assert mcnemar_p(successes, trials - successes) == pytest.approx(test.pvalue)
    assert mcnemar_p(0, 0) == 1


@pytest.mark.parametrize("chances", [(0.5, 0.1, 0.3, 0.1), (0.25,) * 4, (0.05, 0.02, 0.6, 0.33)])
def test_the_paired_interval_covers_the_true_difference_95_times_in_100(chances):
    tables = need_module("numpy.random").default_rng(0).multinomial(40, chances, 4000).tolist()
    intervals = [paired_interval(*table) for table in tables]
    assert 0.935 < sum(low <= chances[2] - chances[1] <= high for low, high in intervals) / 4000 < 0.975


def test_a_histogram_counts_every_value():
    plot = histogram("Steps", [[1, 1, 3], [2]])
    assert (plot.starts, plot.counts) == ([1, 2, 3], [[2, 0, 1], [0, 1, 0]])
    assert histogram("Seconds", [[0.0, 0.0]]).counts == [[2]]


def test_the_page_compares_and_keeps_text_as_text(out, tmp_path):
    markup, page = "<script>alert(1)</script>", tmp_path / "report" / "page.html"
    tasks = [
        {"id": markup + str(n), "task": f"Run: final_answer(f({n})) # {markup}", "answer": n}
        for n in range(4)
    ]

    def agent(f):
        made = obedient(executor_type="inprocess")
        made.state["f"] = f
        return made

    evaluate(agent(lambda n: n or markup), tasks, tmp_path / "old.jsonl")
    evaluate(agent(lambda n: 0), tasks, out, limit=3, html=page, compare=tmp_path / "old.jsonl")
    text = page.read_text()
    assert ("<script" in text, html.escape(markup) in text, text.count("<svg")) == (False, True, 4)
    assert "Correct in both: 0. Only in old: 2. Only in results: 1. In neither: 0." in text
    assert "results minus old: -33.3 points" in text
    assert "Left out: 1 task that only old has." in text
    assert re.findall(r'width="([\d.]+)" height="30"', text) == [str(350 * (2 / 3)), str(350 * (1 / 3))]


def test_results_of_different_tasks_are_not_compared(out, tmp_path):
    evaluate(obedient(), cases((1, 1)), out)
    evaluate(obedient(), cases((2, 1)), tmp_path / "other.jsonl")
    with pytest.raises(ValueError, match="no task in common"):
        Report([out, tmp_path / "other.jsonl"])
    evaluate(obedient(), cases((2, 1), (1, 5)), tmp_path / "other.jsonl")
    with pytest.raises(ValueError, match="The id 1 has another task or answer"):
        Report([out, tmp_path / "other.jsonl"])
    with pytest.raises(ValueError, match="would replace"):
        evaluate(obedient(), cases((1, 1)), out, html=out)
