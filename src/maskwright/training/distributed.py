"""The processes of one run, and what they exchange. A single process is a special case.

Counters and signals pass between the hosts by gloo, so that no GPU is waited for. Gradients are
averaged by DistributedDataParallel, which syncs in the backward pass after its own forward pass.
It is therefore given only the last loss of an update.
"""

import atexit
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, distributed, nn
from torch.distributed import ProcessGroup, ReduceOp
from torch.nn.parallel import DistributedDataParallel

from maskwright.arrays import Floats
from maskwright.errors import RunError, first_line
from maskwright.launch import current_launch
from maskwright.model.heads import Model
from maskwright.notices import log

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
# A process that dies closes its connections, which the others see at once. These are for silence.
_STEP_TIMEOUT = timedelta(minutes=30)
_LEADER_TIMEOUT = timedelta(days=7)  # preparing a corpus can take that much longer
_LOST_CONTACT = re.compile(r"gloo/transport|Connection (closed|reset) by peer")


@dataclass(frozen=True)
class Distributed:
    rank: int = 0
    size: int = 1
    hosts: ProcessGroup | None = None
    patient: ProcessGroup | None = None

    @property
    def is_main(self) -> bool:
        """The leader alone writes and speaks."""
        return self.rank == 0

    @property
    def part(self) -> slice:
        """This process's examples of a batch."""
        return slice(self.rank, None, self.size)

    def total(self, values: ArrayLike) -> Floats:
        return self._reduced(values, ReduceOp.SUM)

    def highest(self, values: ArrayLike) -> Floats:
        return self._reduced(values, ReduceOp.MAX)

    def gathered(self, value: _Result) -> list[_Result]:
        """Every process's, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value, self.patient)
        return values

    def on_main(self, work: Callable[[], _Result]) -> _Result:
        """The leader does the work while the others wait. All get its result."""
        results: list[Any] = self.gathered(work() if self.is_main else None)
        result: _Result = results[0]
        return result

    def main_first(self, work: Callable[[], _Result]) -> _Result:
        """All do the work, but the others find on disk what the leader has already made."""
        results = [work()] if self.is_main else []
        self.gathered(None)
        results = results or [work()]
        self.gathered(None)
        return results[0]

    def map_all(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item], /
    ) -> Iterable[_Result]:
        """Each item is computed by one process, and all get every result, in order."""
        if self.size == 1:
            return map(function, items)
        parts = self.gathered(list(map(function, islice(items, self.rank, None, self.size))))
        return [parts[i % self.size][i // self.size] for i in range(sum(map(len, parts)))]

    def _reduced(self, values: ArrayLike, operation: Any) -> Floats:
        if self.size == 1:
            return np.asarray(values, np.float64)
        result = np.array(values, np.float64)
        distributed.all_reduce(torch.from_numpy(result), operation, self.hosts)
        return result


SINGLE_PROCESS = Distributed()


@contextmanager
def joined_processes() -> Iterator[Distributed]:
    launch = current_launch()
    if launch.size == 1:
        yield SINGLE_PROCESS
        return
    level = log.level
    if launch.rank:
        log.setLevel(logging.ERROR)
    try:
        yield _connected()
    except Exception as error:
        atexit.unregister(distributed.destroy_process_group)  # NCCL would wait for all the others
        if not isinstance(error, distributed.DistError) and not _LOST_CONTACT.search(str(error)):
            raise
        raise RunError(
            "lost contact with another process of this run, whose own output says why; "
            f"the same command goes on from the last checkpoint ({first_line(error)})"
        ) from None
    finally:
        log.setLevel(level)


@cache
def _connected() -> Distributed:
    """Once for a process, so that a program can make one run after another."""
    if not distributed.is_initialized():
        distributed.init_process_group("gloo", timeout=_STEP_TIMEOUT)
        atexit.register(distributed.destroy_process_group)
    hosts, patient = (
        distributed.new_group(backend="gloo", timeout=timeout)
        for timeout in (_STEP_TIMEOUT, _LEADER_TIMEOUT)
    )
    return Distributed(distributed.get_rank(), distributed.get_world_size(), hosts, patient)


@cache
def device_group(device_type: str) -> ProcessGroup:
    """For tensors that stay on the devices."""
    backend = "nccl" if device_type == "cuda" else "gloo"
    group: ProcessGroup = distributed.new_group(backend=backend, timeout=_STEP_TIMEOUT)
    return group


class GradientSync:
    def __init__(self, model: Model) -> None:
        self._model, self._group = model, device_group(model.words.device.type)
        self._parallel = DistributedDataParallel(
            _Tied(model), process_group=self._group, gradient_as_bucket_view=True
        )
        # DDP regroups its buckets after the first pass, and their layout sways the rounding.
        # Settling them now gives a resumed run's first update the sums of an unbroken one.
        in_order = sum(weight.view(-1)[0] for weight in model.parameters())
        self._parallel(in_order, tie=False).backward()
        self.alone()
        model.zero_grad()

    def with_sync(self, loss: Tensor) -> Tensor:
        """The same loss, whose backward pass also averages all that has been accumulated."""
        result: Tensor = self._parallel(loss)
        return result

    def alone(self) -> None:
        """For a process whose part of the update has no last loss to go along with."""
        torch.autograd.backward(self.with_sync(self._model.words.new_zeros(())))

    def total(self, values: Tensor) -> Tensor:
        distributed.all_reduce(values, group=self._group)
        return values


class _Tied(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, loss: Tensor, tie: bool = True) -> Tensor:
        result: Tensor = _Tie.apply(loss, *self.model.parameters()) if tie else loss  # type: ignore[no-untyped-call]
        return result


class _Tie(torch.autograd.Function):
    """DDP waits to hear of every weight, and a micro-batch with no target leaves some unread."""

    @staticmethod
    def forward(ctx: Any, loss: Tensor, *weights: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient, *[None] * (len(ctx.needs_input_grad) - 1)
