"""What a model costs and how much it takes, from the tables that genai-prices ships."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hutch._types.messages import TokenUsage


@dataclass(frozen=True)
class ModelPrices:
    model: str
    provider: str
    context_window: int | None

    def cost(self, usage: TokenUsage) -> float:
        import genai_prices

        cached = usage.cache_read_tokens + usage.cache_write_tokens
        counts = genai_prices.Usage(
            input_tokens=max(usage.input_tokens, cached),
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens or None,
            cache_write_tokens=usage.cache_write_tokens or None,
        )
        return float(genai_prices.calc_price(counts, self.model, provider_id=self.provider).total_price)


@functools.lru_cache(maxsize=256)
def find_listing(model_id: str, address: str | None, provider: str | None) -> ModelPrices | None:
    """The model as its server lists it; for a server that is not known, as its maker does."""
    import genai_prices

    for name, where in _guesses(model_id, address, provider):
        try:
            found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name, **where)
        except LookupError:
            continue
        return ModelPrices(name, found.provider.id, found.model.context_window)
    return None


def _guesses(
    model_id: str, address: str | None, provider: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    if address:
        yield model_id, {"provider_api_url": address}
    if provider:
        yield model_id, {"provider_id": f"huggingface_{provider}"}
        yield model_id, {"provider_id": provider}
    prefix, _, rest = model_id.partition("/")
    if rest:
        yield rest, {"provider_id": prefix}
    yield model_id, {}
