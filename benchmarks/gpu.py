"""Check and time all that actrec does on a CUDA device, with no network and no data of its own.

    python -m benchmarks.gpu [--or-cpu]

With --or-cpu, the CPU stands in at a tiny size where there is no such device, to keep this command working.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.compare import device

if __name__ == "__main__":
    if device() == "cpu" and sys.argv[1:] != ["--or-cpu"]:
        sys.exit("torch sees no CUDA device. Check the driver, or give --or-cpu.")
    start, root = time.perf_counter(), Path(__file__).parents[1]
    os.environ |= {"HF_HUB_OFFLINE": "1", "ACTREC_CHECKED_DEVICE": device()}
    size = ["--count", "12", "extract-fast"] if device() == "cpu" else []
    statuses = [
        subprocess.call([sys.executable, "-m", *command], cwd=root)
        for command in (
            ["pytest", "-n0", "--durations=0", "--durations-min=1", "tests/test_gpu.py"],
            ["benchmarks.compare", "--generated-weights", *size],
        )
    ]
    print(f"{'Failed' if any(statuses) else 'Passed'} on {device()} in {time.perf_counter() - start:.0f} s")
    sys.exit(any(statuses))
