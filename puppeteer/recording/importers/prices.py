"""List prices of known models, from the table that comes with genai-prices. Nothing is fetched."""

import polars as pl

from puppeteer.models.spec import Price

_PARTS = {"input": "input_mtok", "output": "output_mtok", "cached": "cache_read_mtok"}
_CLOSE = 0.02


def list_prices(calls: pl.DataFrame, agents: list[str]) -> dict[str, dict[str, float]]:
    """In dollars. An agent whose calls all have a cost gets a price only if that is what they were billed at."""
    found = {}
    for agent in agents:
        if price := _list_price(agent):
            own = calls.select("agent", "cost", "prompt_tokens", "completion_tokens").filter(agent=agent)
            listed = Price.model_validate(price).of_tokens(pl.col("prompt_tokens"), pl.col("completion_tokens"))
            gap = own.select((listed / pl.col("cost") - 1).abs().median()).item()
            if own["cost"].has_nulls() or (gap is not None and gap < _CLOSE):
                found[agent] = price
    return found


def _list_price(model: str) -> dict[str, float] | None:
    from genai_prices import Usage, calc_price

    try:
        listed = calc_price(Usage(), model.rpartition("/")[2]).model_price
    except LookupError:
        return None
    parts = {ours: getattr(listed, theirs, None) for ours, theirs in _PARTS.items()}
    # Some models cost more past a long prompt. The base price is that of the others.
    price = {name: float(getattr(part, "base", part)) for name, part in parts.items() if part is not None}
    return price if {"input", "output"} <= price.keys() else None
