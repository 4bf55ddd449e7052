"""Masking strategies, one file each. NumPy only."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from maskwright.errors import require_choice
from maskwright.masking.dynamic import Dynamic
from maskwright.masking.span import SpanMasking
from maskwright.masking.static import Static
from maskwright.masking.strategy import MaskSettings, Strategy
from maskwright.masking.typhoon import Typhoon
from maskwright.masking.whole_word import WholeWord

STRATEGIES: dict[str, type[Strategy]] = {
    "dynamic": Dynamic,
    "static": Static,
    "whole-word": WholeWord,
    "span": SpanMasking,
    "typhoon": Typhoon,
}


def strategy_named(name: str) -> type[Strategy]:
    require_choice("masking", name, STRATEGIES)
    return STRATEGIES[name]


def mask_settings(given: Mapping[str, Any], usual_rate: float) -> MaskSettings:
    """What was given wins over the strategy's own defaults, and they over the usual rate."""
    strategy = strategy_named(given.get("masking", MaskSettings.masking))
    values: dict[str, Any] = {"mask_rate": usual_rate, **strategy.defaults}
    values |= {f.name: given[f.name] for f in fields(MaskSettings) if f.name in given}
    if "mask_share" in given and 0 <= given["mask_share"] <= 1:
        room = round(1 - given["mask_share"], 9)
        usual = min(values.get("random_share", MaskSettings.random_share), room)
        values["random_share"] = given.get("random_share", usual)
    settings = MaskSettings(**values)
    strategy.check(settings)
    return settings
