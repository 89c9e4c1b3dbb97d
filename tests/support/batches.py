"""An agent for batches, whose model runs the code that each task gives after "Run: "."""

import json
import re
from pathlib import Path

from hutch import ChatMessage, CodeAgent, Model, TokenUsage
from hutch._types.messages import text_of

TOKENS_A_CALL = 100


class Obedient(Model):
    """Steps are separated by " | ". It keeps nothing of its calls, and costs as `model_id` does."""

    def __init__(self, on_call=None, model_id=None):
        super().__init__(model_id=model_id)
        self.on_call = on_call

    def generate(self, messages):
        text = "\n".join(map(text_of, messages))
        if self.on_call:
            self.on_call(text)
        steps = re.search(r"Run: (.*)", text)[1].split(" | ")
        turn = sum(message.role == "assistant" for message in messages)
        return ChatMessage("assistant", f"```python\n{steps[turn]}\n```", token_usage=TokenUsage(90, 10))


def obedient(tools=(), on_call=None, model_id=None, **options):
    return CodeAgent(tools, Obedient(on_call, model_id), **options)


def answering(*values):
    return [f"Run: final_answer({value!r})" for value in values]


def lines_of(path):
    return Path(path).read_text().splitlines() if Path(path).exists() else []


def results_in(path):
    return [json.loads(line) for line in lines_of(path)]
