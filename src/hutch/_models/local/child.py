"""The process that holds a local model: it loads the weights, then answers jobs one at a time."""

from __future__ import annotations

import ctypes
import json
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

from hutch._models.conversion import member
from hutch._models.local import weights
from hutch._models.local.prompt import fit_to_template
from hutch._types.errors import ModelError

_PR_SET_PDEATHSIG = 1
# After an early stop, the model is often about to end by itself, and only then is its reply cached.
_WIND_DOWN_TOKENS = 3

Send = Callable[[dict[str, Any]], None]


class GenerationServer:
    def __init__(self, loaded: weights.LoadedModel, send: Send) -> None:
        self._loaded = loaded
        self._send = send
        self._jobs: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._tokens_left: dict[int, int] = {}

    def serve(self) -> None:
        threading.Thread(target=self._listen, daemon=True).start()
        self._send({"context_window": self._loaded.runner.max_sequence_length()})
        while True:
            job, error = self._jobs.get(), None
            try:
                self._answer(job)
            except Exception as failure:
                error = str(failure)
            self._tokens_left.pop(job["id"], None)
            self._send({"id": job["id"], "done": True, "error": error})

    def _listen(self) -> None:
        try:
            for line in sys.stdin.buffer:
                message = json.loads(line)
                if "halt" in message:
                    self._tokens_left[message["halt"]] = 0
                elif "wind_down" in message:
                    self._tokens_left[message["wind_down"]] = _WIND_DOWN_TOKENS
                else:
                    self._jobs.put(message)
        finally:
            os._exit(0)

    def _answer(self, job: dict[str, Any]) -> None:
        import mistralrs

        messages, tools = fit_to_template(job["messages"], job["tools"], self._loaded.template)
        settings: dict[str, Any] = {}
        if tools:
            schemas = [json.dumps(tool) for tool in tools]
            settings = {"tool_schemas": schemas, "tool_choice": mistralrs.ToolChoice.Auto}
        if job["may_end_early"]:
            self._cache_prompt(messages, settings)
        if job["schema"]:
            settings |= {"grammar": job["schema"], "grammar_type": "json_schema"}
        for chunk in self._request(messages, settings | job["sampling"]):
            left = self._tokens_left.get(job["id"])
            if left is None:
                self._send({"id": job["id"], **_piece(chunk)})
            elif left > 0:
                self._tokens_left[job["id"]] = left - 1
            else:
                return

    def _cache_prompt(self, messages: list[dict[str, str]], settings: dict[str, Any]) -> None:
        """The runtime caches only requests that run to their end, so send a one-token request first.

        Its ending differs, because a prompt that matches a cached one in full is not served from it.
        """
        last = messages[-1] | {"content": messages[-1]["content"] + " a"}
        list(self._request([*messages[:-1], last], settings | {"max_tokens": 1}))

    def _request(self, messages: list[dict[str, str]], settings: dict[str, Any]) -> Iterator[Any]:
        import mistralrs

        request = mistralrs.ChatCompletionRequest(
            messages=messages, model="default", stream=True, enable_thinking=False, **settings
        )
        chunks: Iterator[Any] = self._loaded.runner.send_chat_completion_request(request)
        return chunks


def _piece(chunk: Any) -> dict[str, Any]:
    choice, usage = chunk.choices[0], chunk.usage
    if choice.finish_reason == "error":
        raise ModelError("the runtime could not finish the reply")
    calls = [
        {"id": call.id, "function": {"name": call.function.name, "arguments": call.function.arguments}}
        for call in choice.delta.tool_calls or ()
    ]
    cached = member(usage, "prompt_tokens_details", "cached_tokens") or 0
    return {
        "content": choice.delta.content,
        "reasoning": choice.delta.reasoning_content,
        "tool_calls": calls,
        "finish_reason": choice.finish_reason,
        "usage": usage
        and {"input": usage.prompt_tokens, "output": usage.completion_tokens, "cached": cached},
    }


def _take_stdout() -> Send:
    """Keep the pipe for messages, and point the runtime's stdout at the log."""
    pipe = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    lock = threading.Lock()

    def send(message: dict[str, Any]) -> None:
        with lock:
            print(json.dumps(message), file=pipe, flush=True)

    return send


def _end_with_parent(parent: int) -> None:
    """No thread can watch stdin while the runtime loads, since it holds the GIL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent:
            sys.exit()


def main() -> None:
    config = weights.ModelConfig(**json.loads(sys.argv[1]))
    _end_with_parent(int(sys.argv[2]))
    send = _take_stdout()
    try:
        loaded = weights.load(config, lambda stage, detail: send({"stage": stage, "detail": detail}))
    except ModelError as error:
        send({"error": str(error)})
    except Exception as error:
        send({"error": f"The local model {config.model_id} could not be loaded: {weights.one_line(error)}"})
    else:
        GenerationServer(loaded, send).serve()


if __name__ == "__main__":
    main()
