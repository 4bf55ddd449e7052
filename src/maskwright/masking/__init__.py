"""Masking strategies, one file each. NumPy only."""

from typing import Any

from maskwright.errors import require_choice
from maskwright.masking.dynamic import Dynamic
from maskwright.masking.span import SpanMasking
from maskwright.masking.static import Static
from maskwright.masking.strategy import MaskSettings, Strategy
from maskwright.masking.typhoon import Typhoon
from maskwright.masking.whole_word import WholeWord
from maskwright.options.training import MaskOptions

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


def mask_settings(options: MaskOptions, usual_rate: float = MaskSettings.mask_rate) -> MaskSettings:
    """Resolves the settings: explicit options, then the strategy's defaults, then `usual_rate`."""
    strategy = strategy_named(options.masking or MaskSettings.masking)
    values: dict[str, Any] = (
        {"mask_rate": usual_rate} | strategy.defaults.given() | options.given(MaskOptions)
    )
    if options.random_share is None and 0 <= (options.mask_share or -1) <= 1:
        default = strategy.defaults.into(MaskSettings).random_share
        values["random_share"] = min(default, round(1 - (options.mask_share or 0), 9))
    settings = MaskSettings(**values)
    strategy.check(settings)
    return settings
