"""Libraries' objects, from a program to the code and back."""

from support.agents import coder
from support.needs import need_module


def test_a_polars_frame_is_usable_and_cannot_write_the_hosts_files(tmp_path):
    frame = need_module("polars").DataFrame({"a": [1, 2]})
    (canary := tmp_path / "canary.csv").write_text("untouched")
    with coder(f"df.write_csv({str(canary)!r})", "final_answer(df.reverse())") as agent:
        answer = agent.run("Save the frame.", additional_args={"df": frame})
    assert canary.read_text() == "untouched"
    assert answer.equals(frame.reverse())


def test_a_model_that_answers_with_a_fit_is_told_and_can_answer_again():
    need_module("sklearn")
    fitting = (
        "from sklearn.linear_model import LinearRegression\nfit = LinearRegression().fit([[0], [1]], [1, 3])"
    )
    steps = f"{fitting}\nfinal_answer(fit)", "final_answer(round(fit.coef_[0]))"
    with coder(*steps, additional_authorized_imports=["sklearn.*"]) as agent:
        assert agent.run("Fit a line.") == 2
    assert "LinearRegression cannot leave the sandbox" in str(agent.memory.steps[1].error)
