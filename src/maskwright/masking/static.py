"""BERT's masking: a few fixed copies of the corpus. They recur by their seeds, and take no room."""

from maskwright.errors import require
from maskwright.masking.dynamic import Dynamic
from maskwright.masking.strategy import MaskSettings


class Static(Dynamic):
    @classmethod
    def check(cls, settings: MaskSettings) -> None:
        require(
            settings.mask_rate_end is None,
            "--masking static fixes its masks in advance, so it cannot follow --mask-rate-end",
        )

    @property
    def copies(self) -> int:
        return self.settings.static_copies
