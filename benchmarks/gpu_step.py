"""A base model's pretraining step on a GPU in bf16, beside transformers eager and compiled.

    python benchmarks/gpu_step.py [--rehearse]

The method is that of pretraining_step.py, and the ratio is to the faster of the two. All stay on
the card together, for which it should have 80 GB. --rehearse runs the same code, tiny, on a CPU.
"""

import argparse
import tempfile
from pathlib import Path

from pretraining_step import Work, compare

GPU = Work("base", 50_265, 256, 512, 4, 12, "cuda", mixed=True, product=(16_384, 8192, 8192))
REHEARSAL = Work("tiny", 1000, 8, 32, 2, 4, "cpu", mixed=True, their_micro_batch=4)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rehearse", action="store_true")
    with tempfile.TemporaryDirectory() as scratch:
        compare(REHEARSAL if parser.parse_args().rehearse else GPU, Path(scratch))
