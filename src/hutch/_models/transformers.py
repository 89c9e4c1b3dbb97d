"""Models run in this process by the transformers library."""

from __future__ import annotations

import queue
import threading
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from hutch._control.cancel import Cancelled, current_token, holding
from hutch._control.threads import spawn
from hutch._models.deltas import until_stop
from hutch._models.history import Message, is_image, url_of
from hutch._models.images import open_data_url
from hutch._models.streaming import StreamingModel
from hutch._types.errors import ContextOverflowError, ModelError
from hutch._types.messages import ChatMessageStreamDelta, TokenUsage
from hutch._values.extras import require

DEFAULT_MODEL_ID = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

_NO_LIMIT = 10**9


class TransformersModel(StreamingModel):
    """A text or vision model, from the Hub or a folder. Other keyword arguments go to its `generate`."""

    def __init__(
        self,
        model_id: str | None = None,
        device_map: str | None = None,
        torch_dtype: str | None = None,
        trust_remote_code: bool = False,
        model_kwargs: dict[str, Any] | None = None,
        max_new_tokens: int = 4096,
        max_tokens: int | None = None,
        apply_chat_template_kwargs: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        torch = _require("torch")
        self.device_map, self.torch_dtype = device_map, torch_dtype
        self.model_kwargs = model_kwargs or {}
        self.apply_chat_template_kwargs = apply_chat_template_kwargs or {}
        self.max_new_tokens = max_new_tokens if max_tokens is None else max_tokens
        self._turn = threading.Lock()
        name = str(model_id or DEFAULT_MODEL_ID)
        try:
            sees = self._load(
                name, device_map or ("cuda" if torch.cuda.is_available() else "cpu"), trust_remote_code
            )
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise ModelError(
                f"transformers could not load {name}. Check the model id or folder. {cause}"
            ) from error
        self._window = getattr(self.model.config.get_text_config(), "max_position_embeddings", None)
        defaults: dict[str, Any] = {"flatten_messages_as_text": not sees, "context_window": self._window}
        super().__init__(model_id=name, **defaults | kwargs)

    def _load(self, name: str, device_map: str, trust_remote_code: bool) -> bool:
        """Returns whether the model takes images."""
        transformers = _require("transformers")
        where = {
            key: self.model_kwargs[key]
            for key in self.model_kwargs.keys() & {"revision", "token", "cache_dir"}
        }
        where["trust_remote_code"] = trust_remote_code
        config = transformers.AutoConfig.from_pretrained(name, **where)
        sees = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        if sees or "AutoModelForImageTextToText" in getattr(config, "auto_map", {}):
            sees, loader = True, transformers.AutoModelForImageTextToText
            self.processor = transformers.AutoProcessor.from_pretrained(name, **where)
            self.tokenizer = self.processor.tokenizer
        else:
            loader = transformers.AutoModelForCausalLM
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name, **where)
        dtype = {"dtype": self.torch_dtype} if self.torch_dtype else {}
        self.model = loader.from_pretrained(
            name, **{"device_map": device_map, **dtype, **where, **self.model_kwargs}
        )
        return sees

    def _settings(self) -> dict[str, Any]:
        """Without `trust_remote_code`, which whoever loads the settings has to grant anew."""
        return super()._settings() | {
            "device_map": self.device_map,
            "torch_dtype": self.torch_dtype and str(self.torch_dtype).removeprefix("torch."),
            "model_kwargs": self.model_kwargs or None,
            "max_new_tokens": self.max_new_tokens,
            "apply_chat_template_kwargs": self.apply_chat_template_kwargs or None,
        }

    def _deltas(
        self, messages: Sequence[Message], options: dict[str, Any], stream: bool
    ) -> Generator[ChatMessageStreamDelta, None, None]:
        stops = options.pop("stop_sequences")
        request = self._prepare_completion_kwargs(
            messages, convert_images_to_image_urls=True, tool_choice=None, **options
        )
        if "response_format" in request:
            raise ValueError("TransformersModel cannot follow a response_format. LocalModel can.")
        with holding(self._turn):
            inputs = self._encode(request.pop("messages"), request.pop("tools", None))
            prompt_tokens = inputs["input_ids"].shape[1]
            room = (self._window or _NO_LIMIT) - prompt_tokens
            if room < 1:
                raise ContextOverflowError(
                    f"The prompt has {prompt_tokens:,} tokens; the model takes {self._window:,}."
                )
            limit = request.pop("max_tokens", None) or request.get("max_new_tokens") or self.max_new_tokens
            with closing(self._generate({**inputs, **request, "max_new_tokens": min(limit, room)})) as deltas:
                yield from until_stop(deltas, stops) if stops else deltas

    def _encode(self, messages: list[dict[str, Any]], tools: Any) -> Any:
        for message in messages:
            if isinstance(message["content"], list):
                message["content"] = [
                    {"type": "image", "image": open_data_url(url_of(part))} if is_image(part) else part
                    for part in message["content"]
                ]
        settings = {
            "add_generation_prompt": True,
            "tokenize": True,
            "return_dict": True,
            "return_tensors": "pt",
        }
        settings |= ({"tools": tools} if tools else {}) | self.apply_chat_template_kwargs
        encoder = getattr(self, "processor", self.tokenizer)
        return encoder.apply_chat_template(messages, **settings).to(self.model.device)

    def _generate(self, arguments: dict[str, Any]) -> Generator[ChatMessageStreamDelta, None, None]:
        token, halted = current_token(), threading.Event()
        prompt_tokens = arguments["input_ids"].shape[1]
        streamer = _streamer(self.tokenizer, prompt_tokens)

        def run() -> Any:
            with _interruptible(self.model, halted):
                return self.model.generate(**{"use_cache": True, **arguments}, streamer=streamer)

        future = spawn(run)
        future.add_done_callback(lambda _: streamer.deltas.put(None))
        try:
            with token.on_cancel(halted.set):
                yield from iter(streamer.deltas.get, None)
            token.check()
            output = future.result()
        finally:
            halted.set()
            future.exception()  # The next call must not start while this one still computes.
        tokens = getattr(output, "sequences", output)[0, prompt_tokens:]
        ends = self.model.generation_config.eos_token_id
        ended = int(tokens[-1]) in (ends if isinstance(ends, list) else [ends])
        cut_off = len(tokens) >= arguments["max_new_tokens"] and not ended
        yield ChatMessageStreamDelta(finish_reason="length" if cut_off else "stop")


def _require(module: str) -> Any:
    return require(module, extra="transformers", feature="TransformersModel")


def _streamer(tokenizer: Any, prompt_tokens: int) -> Any:
    """Turns tokens into deltas, each with the usage that has not been reported yet."""
    text_streamer: Any = _require("transformers").TextStreamer

    class Streamer(text_streamer):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
            self.deltas: queue.SimpleQueue[ChatMessageStreamDelta | None] = queue.SimpleQueue()
            self._unreported = TokenUsage(prompt_tokens, 0)

        def put(self, value: Any) -> None:
            if not self.next_tokens_are_prompt:
                self._unreported += TokenUsage(0, value.numel())
            super().put(value)

        def on_finalized_text(self, text: str, stream_end: bool = False) -> None:
            if text or stream_end:
                self.deltas.put(ChatMessageStreamDelta(text or None, token_usage=self._unreported))
                self._unreported = TokenUsage(0, 0)

    return Streamer()


@contextmanager
def _interruptible(model: Any, halted: threading.Event) -> Iterator[None]:
    """Check before every layer. Stopping criteria are asked only between tokens, after the whole prompt."""

    def check(*_: Any) -> None:
        if halted.is_set():
            raise Cancelled

    stacks = (module for module in model.modules() if isinstance(module, _require("torch").nn.ModuleList))
    with ExitStack() as hooks:
        for layer in (model, *(layer for stack in stacks for layer in stack)):
            hooks.enter_context(layer.register_forward_pre_hook(check))
        yield
