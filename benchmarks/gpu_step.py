"""A base model's pretraining step on a GPU in bf16, beside transformers eager and compiled.

    python benchmarks/gpu_step.py [--rehearse]

The method is that of pretraining_step.py. All stay on the card together, for which it should have
80 GB. --rehearse runs the same code, tiny, on a CPU.
"""

import argparse

from forms import USUAL, Form
from pretraining_step import Work, compare
from table import printed

HEATS = ((USUAL, Form(compiled=True)),)
GPU = Work("base", 50_265, 256, 512, 4, 12, HEATS, "cuda", mixed=True)
REHEARSAL = Work("tiny", 1000, 8, 32, 2, 4, HEATS, mixed=True, their_micro_batch=4)

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rehearse", action="store_true")
    printed([compare(REHEARSAL if parser.parse_args().rehearse else GPU)])
