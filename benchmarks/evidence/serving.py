"""One local model behind OpenAI's API on loopback, so that every side reaches it in the same way."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from hutch import ContextOverflowError, LocalModel, ModelError, TokenUsage
from hutch._models.history import get_clean_message_list
from hutch._models.local.prompt import fit_to_template


class Completer:
    def __init__(self, model_id):
        from transformers import AutoTokenizer

        self._tokenizer = AutoTokenizer.from_pretrained(model_id)
        self.model = LocalModel(model_id)
        self.model.load()

    @property
    def traits(self):
        return {"context_window": self.model.context_window, "flatten_messages_as_text": True}

    def read_ahead(self, system_prompt):
        """Each task meets a model that has read only its system prompt, and has room to keep the rest."""
        self.model.close()
        messages = [{"role": "system", "content": system_prompt}, {"role": "user", "content": "Hello."}]
        self.model.generate(messages, max_tokens=1)

    def complete(self, request):
        options = {name: request[name] for name in ("temperature", "max_tokens", "tools") if name in request}
        reply = self.model.generate(request["messages"], request.get("stop"), **options)
        usage = reply.token_usage or self.counted(request, reply.content or "")
        calls = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.function.name, "arguments": _as_text(call.function.arguments)},
            }
            for call in reply.tool_calls or ()
        ]
        message = {"role": "assistant", "content": reply.content or "", "tool_calls": calls or None}
        return {
            "id": "local",
            "object": "chat.completion",
            "created": 0,
            "model": request["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reply.finish_reason or "stop"}],
            "usage": {
                "prompt_tokens": usage.input_tokens,
                "completion_tokens": usage.output_tokens,
                "total_tokens": usage.total_tokens,
            },
        }

    def counted(self, request, text):
        """The runtime reports no usage for a reply that a stop sequence ended, as smolagents' replies are."""
        messages = get_clean_message_list(request["messages"], flatten_messages_as_text=True)
        messages, tools = fit_to_template(messages, request.get("tools"), self._tokenizer.chat_template)
        prompt = self._tokenizer.apply_chat_template(
            messages, tools=tools, add_generation_prompt=True, enable_thinking=False, tokenize=False
        )
        return TokenUsage(
            *(len(self._tokenizer.encode(one, add_special_tokens=False)) for one in (prompt, text))
        )


def _as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            status, body = 200, self.server.completer.complete(request)
        except ModelError as error:
            code = "context_length_exceeded" if isinstance(error, ContextOverflowError) else "model_failed"
            status, body = 400, {"error": {"message": str(error), "code": code}}
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


@contextmanager
def serving(completer):
    """The server's address."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.completer = completer
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
            completer.model.close()
