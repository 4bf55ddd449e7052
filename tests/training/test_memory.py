import sys

import pytest
from support import run_python

# In a process of its own, so that what other tests left on the heap hides nothing.
WATCHED_RUN = """
import resource
import maskwright
from maskwright.training.loop import Trainer

def step(*arguments, step=Trainer._step):
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
    return step(*arguments)

Trainer._step = step
maskwright.pretrain({corpus!r}, {out!r}, steps=100, eval_every=100)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the allocator is tuned on Linux alone")
def test_memory_stays_flat_over_ragged_batches(prepared, tmp_path):
    peaks = run_python(WATCHED_RUN.format(corpus=str(prepared), out=str(tmp_path))).split()
    assert int(peaks[-1]) < 1.1 * int(peaks[20])
