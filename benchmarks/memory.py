"""A command's resident memory in each tenth of its run, to see that it stays flat. Linux only.

python benchmarks/memory.py pretrain CORPUS --out runs/memory --format sentence-pair
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    samples = []
    with subprocess.Popen([sys.executable, "-m", "maskwright", *sys.argv[1:]]) as process:
        while process.poll() is None:
            pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
            samples.append(pages * os.sysconf("SC_PAGE_SIZE") / 1e6)
            time.sleep(0.1)
    tenths = np.array_split(samples, min(10, len(samples)))
    print("highest MB in each tenth:", *(f"{tenth.max():,.0f}" for tenth in tenths))
    sys.exit(process.returncode)
