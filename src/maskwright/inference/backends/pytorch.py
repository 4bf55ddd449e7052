"""Running a model folder's weights in PyTorch."""

from collections.abc import Sequence

import torch
from torch import Tensor

from maskwright.arrays import Floats
from maskwright.errors import require
from maskwright.inference.backends.base import TASK, VOCABULARY, OutputKind
from maskwright.model.io import load_model
from maskwright.model.kernels.matmul import arrange_for_inference
from maskwright.objectives.outputs import outputs_of, packed, rows_read
from maskwright.spec.info import ModelInfo
from maskwright.tasks.windows import Window, by_window
from maskwright.training.devices import choose_device


class TorchBackend:
    def __init__(
        self, info: ModelInfo, heads: Sequence[str], device: str, mapped: bool = False
    ) -> None:
        where = choose_device(device)
        self.heads = heads
        self.model = load_model(info, heads, mapped=mapped).to(where)
        self.batch_tokens = 1024 if where.type == "cpu" else 16_384
        finite = all(weight.detach().sum().isfinite() for weight in self.model.parameters())
        require(finite, f"{info.location}: some of its weights are not finite")

    def arrange(self) -> None:
        """Reorders the weights for faster matmuls, which costs a few hundred tokens' time."""
        if self.model.words.is_cpu:
            arrange_for_inference(self.model.encoder)

    @torch.inference_mode()
    def run(self, output_kind: OutputKind, windows: Sequence[Window]) -> list[Floats]:
        return by_window(self.outputs(output_kind, windows).cpu().numpy(), windows)

    def outputs(self, output_kind: OutputKind, windows: Sequence[Window]) -> Tensor:
        model, batch = self.model, packed(windows)
        if output_kind == TASK:
            outputs = outputs_of(model, self.heads, windows, batch)
        elif output_kind.layers:
            outputs = model.encoder.mean_of(output_kind.layers, batch, rows_read(windows, batch))
        else:
            outputs = model.encoder(batch, rows_read(windows, batch))
        return model.token_logits(outputs) if output_kind == VOCABULARY else outputs
