"""An error says how to mend a common mistake."""

import pytest
from support.agents import code as reply
from support.needs import need_module

from hutch import CodeAgent, InterpreterError, LocalPythonExecutor
from hutch._worker.interpreter import Interpreter
from hutch.testing import ScriptedModel

TABLE = "import pandas as pd\ndf = pd.DataFrame({'Town ': ['a', 'b'], 'Age': [1, None]})\n"
COLUMNS = "The table's columns are ['Town ', 'Age']."


@pytest.mark.parametrize(
    ("code", "ending"),
    [
        ("np.mean([1])", "\nImport it first: import numpy as np"),
        ("statistics.mean([1])", "import it first: import statistics"),
        ("total_sales = 1\ntotal_sale", "\nDid you mean 'total_sales'?"),
        ("unheard_of", "name 'unheard_of' is not defined"),
        ("{'a': 1}['b']", "KeyError: 'b'"),
    ],
)
def test_names(python, code, ending):
    assert python.run(code).error.endswith(ending)


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("df['age']", f"{COLUMNS}\nDid you mean 'Age'?"),
        ("df.groupby('Town')", f"{COLUMNS}\nDid you mean 'Town '?"),
        ("df.groupby('Age')['height']", COLUMNS),
        ("df[['Age', 'height']]", COLUMNS),
        ("df['Age'].astype(int)", "missing values"),
        ("df[df.Age < 0 | df.Age > 3]", "its own parentheses"),
        ("df[df.Age > 0 and df.Age < 3]", "its own parentheses"),
        ("pd.to_datetime(pd.Series(['May 1 2020']), format='%Y%m%d')", "Use pd.to_datetime(column, "),
        ("pd.Series(['15.17%']).astype(float)", "Remove the signs"),
        ("pd.to_numeric(pd.Series(['$5']))", "Remove the signs"),
        ("df.corr()", "Text was used as a number"),
    ],
)
def test_tables(code, advice):
    need_module("pandas")
    assert advice in Interpreter(["pandas"]).run(TABLE + code).error


@pytest.mark.parametrize(
    ("code", "successor"),
    [
        ("df.append(df)", "pd.concat("),
        ("df['Age'].iteritems()", "items()"),
        ("df.applymap(str)", "map()"),
        ("df.fillna(method='ffill')", "ffill()"),
        ("pd.read_csv('a.csv', error_bad_lines=False)", "on_bad_lines="),
        ("pd.read_csv('a.csv', delim_whitespace=True)", "sep="),
        ("metrics.mean_squared_error([1], [2], squared=False)", "mean_squared_error(y_true, y_pred) ** 0.5"),
        ("preprocessing.OneHotEncoder(sparse=False)", "sparse_output="),
        ("preprocessing.OneHotEncoder().get_feature_names()", "get_feature_names_out()"),
    ],
)
def test_what_a_library_has_removed(code, successor):
    need_module("sklearn")
    if need_module("pandas").__version__ < "3":
        pytest.skip("pandas 2 still has some of these")
    start = f"{TABLE}from sklearn import metrics, preprocessing\n"
    assert f"In its place, use {successor}" in Interpreter(["pandas", "sklearn.*"]).run(start + code).error


def test_a_placeholder_is_no_answer(python):
    outcome = python.run("final_answer(...)")
    assert not outcome.is_final and "placeholder" in outcome.error


@pytest.mark.parametrize("arguments", ["...", "", "a, b", "low=a, high=b"])
def test_a_misused_final_answer_is_shown_the_fix(arguments):
    replies = [reply(f"a, b = 1, 2\nfinal_answer({arguments})"), reply("final_answer([a, b])")]
    with CodeAgent(model=ScriptedModel(replies), verbosity_level=-1) as agent:
        assert agent.run("Give both.") == [1, 2]
        assert "into one value" in str(agent.memory.steps[1].error)
    example = str(agent.memory.steps[1].error).partition("like this:\n")[2].splitlines()[:2]
    assert Interpreter([]).run("\n".join(["first, second = 1, 2", *example])).is_final


def test_an_assignment_that_pandas_drops_is_an_error():
    if need_module("pandas").__version__ < "3":
        pytest.skip("pandas 2 makes the assignment")
    with LocalPythonExecutor(["pandas"]) as sandbox:
        sandbox(TABLE)
        for code in ("df['Age'].fillna(0, inplace=True)", "df['Age'][1] = 0"):
            with pytest.raises(InterpreterError, match="Leave out inplace=True"):
                sandbox(code)
        assert sandbox("df['Age'] = df['Age'].fillna(0)\nint(df['Age'].count())").output == 2
