"""Transcribing speech with Whisper."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterable
from typing import Any

from hutch._builtin_tools.sound import mono_samples, need
from hutch._builtin_tools.web.addresses import AddressRule, AllowPrivate
from hutch._control.cancel import current_token, holding
from hutch._control.threads import spawn, wait
from hutch._tools.tool import Tool
from hutch._values.file_access import StrPath, access_to
from hutch._values.media import AgentText

_WHISPER_RATE = 16_000
_transcribing = threading.Lock()  # One transcription already uses every core.


class SpeechToTextTool(Tool):
    """Transcribes speech on this machine. The model loads at the first call.

    Args:
        model: A Whisper checkpoint's name or folder, or a loaded model.
        pre_processor: A processor, or its checkpoint. By default the model's.
        post_processor: What turns tokens into text. By default `pre_processor`.
        device: Where to run. By default an accelerator, if there is one.
        device_map: Spreads the model over devices, in place of `device`.
        model_kwargs: Options for loading the model.
        token: A Hugging Face token.
        allow_private: True, or a list of addresses and networks, to allow URLs that are not public.
        read: Files and folders that a model may have it open, beyond those that its run was given.
        **hub_kwargs: Options for every download, such as `revision` or `cache_dir`.
    """

    default_checkpoint = "openai/whisper-large-v3-turbo"

    name = "transcriber"
    description = "Transcribes speech, and returns the text."
    inputs = {"audio": {"type": "audio", "description": "A path, a URL, a sound file's bytes, or samples."}}
    output_type = "string"
    idempotent = True

    def __init__(
        self,
        model: Any = None,
        pre_processor: Any = None,
        post_processor: Any = None,
        device: Any = None,
        device_map: Any = None,
        model_kwargs: dict[str, Any] | None = None,
        token: str | None = None,
        *,
        allow_private: AllowPrivate = False,
        read: StrPath | Iterable[StrPath] = (),
        **hub_kwargs: Any,
    ) -> None:
        if device is not None and device_map is not None:
            raise ValueError("Pass device or device_map, not both.")
        AddressRule(allow_private)
        need("soundfile")
        self.model = self.default_checkpoint if model is None else model
        self.pre_processor = pre_processor or getattr(self.model, "name_or_path", self.model)
        self.post_processor = post_processor
        self.device = device
        self.device_map = device_map
        self.model_kwargs = dict(model_kwargs or {})
        self.token = token
        self.allow_private = allow_private
        self.read = [os.fspath(path) for path in ([read] if isinstance(read, str | os.PathLike) else read)]
        self.hub_kwargs = hub_kwargs
        super().__init__()

    def __call__(self, /, *args: Any, sanitize_inputs_outputs: bool = False, **kwargs: Any) -> Any:
        text = super().__call__(*args, **kwargs)  # Unwrapping an `AgentAudio` would lose its sample rate.
        return AgentText(text) if sanitize_inputs_outputs else text

    def forward(self, audio: Any) -> str:
        return wait(spawn(self._transcribe, audio))

    def _transcribe(self, audio: Any) -> str:
        samples = mono_samples(audio, _WHISPER_RATE, AddressRule(self.allow_private), access_to(self.read))
        with holding(_transcribing):
            model, processor, decoder = self._load()
            is_long = len(samples) > processor.feature_extractor.n_samples
            # By default the processor keeps the first 30 seconds, and drops the rest in silence.
            whole = {"truncation": False, "padding": "longest"} if is_long else {}
            inputs = processor(
                samples, sampling_rate=_WHISPER_RATE, return_tensors="pt", return_attention_mask=True, **whole
            )
            tokens = model.generate(
                **inputs.to(model.device, dtype=model.dtype),
                return_timestamps=is_long,
                stopping_criteria=need("transformers").StoppingCriteriaList([_stop_if_cancelled]),
            )
            return str(decoder.batch_decode(tokens, skip_special_tokens=True)[0]).strip()

    def _load(self) -> tuple[Any, Any, Any]:
        """Not in `setup`, where a run could not be cancelled during a download of gigabytes."""
        if not hasattr(self, "_loaded"):
            torch, transformers = need("torch"), need("transformers")
            placement = {} if self.device_map is None else {"device_map": self.device_map}
            model_class = transformers.WhisperForConditionalGeneration
            model = self._pretrained(model_class, self.model, **self.model_kwargs, **placement)
            if "device_map" not in {**self.model_kwargs, **placement}:
                best = torch.accelerator.current_accelerator(check_available=True) or "cpu"
                model.to(best if self.device is None else self.device)
            processor = self._pretrained(transformers.WhisperProcessor, self.pre_processor)
            decoder = self._pretrained(transformers.WhisperProcessor, self.post_processor or processor)
            self._loaded = model, processor, decoder
        return self._loaded

    def _pretrained(self, cls: Any, source: Any, **options: Any) -> Any:
        if not isinstance(source, str | os.PathLike):
            return source
        return cls.from_pretrained(source, token=self.token, **self.hub_kwargs, **options)


def _stop_if_cancelled(tokens: Any, scores: Any, **_: Any) -> bool:
    current_token().check()
    return False
