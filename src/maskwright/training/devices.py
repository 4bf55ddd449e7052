"""Choosing the device, and its precision and micro-batch size."""

import os
import sys
from pathlib import Path

import torch

from maskwright.errors import InputError, first_line, require
from maskwright.launch import current_launch
from maskwright.model.kernels.compute import ComputeConfig
from maskwright.options.inference import DeviceOptions
from maskwright.spec.config import EncoderConfig
from maskwright.training.settings import TrainSettings

BYTES_A_PARAMETER = 16  # the weight, its gradient and AdamW's two moments
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_CPU_ACTIVATION_BYTES, _CPU_TOKENS, _GPU_TOKENS = 1.5e9, 4096, 65_536


def choose_device(name: str = "auto") -> torch.device:
    """Picks and tests a device. Under `torchrun`, each process takes its local rank's GPU."""
    launch = current_launch()
    if name == "auto":
        apple = torch.backends.mps.is_available() and launch.size == 1
        name = "cuda" if torch.cuda.is_available() else "mps" if apple else "cpu"
    require(
        launch.local_size == 1 or name in ("cpu", "cuda"),
        f"--device {name} cannot be shared by {launch.local_size} processes; give cpu or cuda",
    )
    if name == "cuda" and launch.size > 1:
        require(
            launch.local_size <= torch.cuda.device_count(),
            f"{launch.local_size} processes need a GPU each, and this machine has "
            f"{torch.cuda.device_count()}; lower --nproc-per-node, or give --device cpu",
        )
        torch.cuda.set_device(launch.local_rank)
    try:
        torch.zeros(1, device=name).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"--device {name} cannot be used: {first_line(error)}") from None
    return torch.device(name)


def precision_for(settings: DeviceOptions) -> str:
    """Resolves the precision of training. "auto" is 16-bit only on a GPU with tensor cores."""
    device, requested = torch.device(settings.device), settings.precision
    if device.type != "cuda":
        require(
            device.type == "cpu" or requested in ("auto", "fp32"),
            f"--precision {requested} is not offered on {device.type}",
        )
        return "fp32" if requested == "auto" else requested
    generation = torch.cuda.get_device_capability(device)[0]
    require(requested != "bf16" or generation >= 8, "this GPU has no bf16; give --precision fp16")
    usual = "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    return usual if requested == "auto" else requested


def inference_dtype(device: torch.device, requested: str) -> torch.dtype:
    """With no gradient to underflow, "auto" takes fp16, which is 8 times as exact as bf16."""
    precision = precision_for(DeviceOptions(device=str(device), precision=requested))
    return DTYPES["fp16" if (requested, precision) == ("auto", "bf16") else precision]


def evaluation_dtype(settings: TrainSettings) -> torch.dtype:
    """Of a run's passes with no gradient. On a GPU, fp32 would cost more than the training."""
    on_gpu = torch.device(settings.device).type == "cuda"
    return DTYPES[precision_for(settings) if on_gpu else "fp32"]


def compute_config_for(settings: TrainSettings, processes: int = 1) -> ComputeConfig:
    """Where --compile is not set, the training loop decides later."""
    return ComputeConfig(
        DTYPES[precision_for(settings)],
        compiles=bool(settings.compile),
        recomputes=settings.checkpoint_activations,
        dense_embedding_gradient=processes > 1,
    )


def described(settings: TrainSettings, processes: int) -> str:
    several = f"{processes} x " if processes > 1 else ""
    return f"{several}{settings.device} in {precision_for(settings)}"


def default_micro_batch_tokens(
    config: EncoderConfig, length: int, read_share: float, device: torch.device
) -> int:
    """Returns a power of two for efficient matmuls, which fits half of a GPU's spare memory."""
    room, most = _CPU_ACTIVATION_BYTES, _CPU_TOKENS
    if device.type == "cuda":
        spare = (memory_bytes(device) or 0) - BYTES_A_PARAMETER * config.parameters
        room, most = max(spare, 0) / 2, _GPU_TOKENS
    fitting = int(room / config.activation_bytes(length, read_share))
    return min(most, 1 << max(fitting.bit_length() - 1, 0))


def memory_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    if hasattr(os, "sysconf"):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return None


def peak_memory_bytes(device: torch.device) -> int | None:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if sys.platform == "linux":  # where `ru_maxrss` starts from the peak of the parent
        status = Path("/proc/self/status").read_bytes().partition(b"VmHWM:")[2]
        return 1024 * int(status.split()[0]) if status else None
    if sys.platform == "win32":
        return None
    import resource

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else 1024 * peak
