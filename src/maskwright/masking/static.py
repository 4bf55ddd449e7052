"""BERT's static masking: a few fixed masked copies, regenerated from seeds and never stored."""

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
