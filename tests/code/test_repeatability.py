import pytest

from hutch._code.repeatability import Repeatability


@pytest.mark.parametrize(
    ("earlier", "code"),
    [
        ("", "total = sum(price(item) for item in ['a', 'b'])\nprint(f'{total:.2f}'.replace('.', ','))"),
        ("import math, json", "rows = json.loads('[4]')\nrows.append(math.sqrt(rows[0]))"),
        ("import pandas as pd\nframe = pd.DataFrame()\nunit = price('a')", "final_answer(unit * 2)"),
        ("log = open('log', 'a')\nprint(log)", "print(parallel(price, ['a']))"),
    ],
)
def test_plain_computation_and_tool_calls_may_run_again(earlier, code):
    repeatability = Repeatability()
    repeatability.judge(earlier, ["price"])
    assert repeatability.judge(code, ["price"])


@pytest.mark.parametrize(
    ("earlier", "code"),
    [
        ("", "open('log', 'a')"),
        ("", "import time"),
        ("", "from json import load"),
        ("", "path.write_text('x')"),
        ("", "path.replace(other)"),
        ("", "day.today()"),
        ("", "getattr(path, 'unlink')()"),
        ("", "().__class__"),
        ("from time import time as now", "began = now()"),
        ("def stamp():\n    import time\n    return time.time()", "began = stamp()"),
        ("def stamp(): return clock()\nfrom time import time as clock", "began = stamp()"),
        ("files = []\nalias = files\nfiles.append(open('a'))", "lines = [list(one) for one in alias]"),
        ("print = open('log', 'a').write", "print('x')"),
        ("import requests\nsession = requests.Session()", "session.get('x')"),
        ("from os import *", "remove('a')"),
    ],
)
def test_whatever_may_reach_outside_may_not(earlier, code):
    repeatability = Repeatability()
    repeatability.judge(earlier)
    assert not repeatability.judge(code)
