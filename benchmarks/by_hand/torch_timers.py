"""torch_timers.py THREADS: torch's cells of the main command, by its own two timers."""

import json
import sys
from itertools import product

import torch
from torch.utils.benchmark import Timer

STATEMENT = """
for _ in range(12):
    torch.nn.functional.conv2d(x, w, padding=w.shape[-1] // 2, groups=64)
"""

times = {"blocked_autorange": [], "adaptive_autorange": []}
for resolution, kernel in product((16, 32), (7, 17, 27)):
    x, w = torch.randn(1, 64, resolution, resolution), torch.randn(64, 1, kernel, kernel)
    timer = Timer(STATEMENT, globals={"x": x, "w": w}, num_threads=int(sys.argv[1]))
    times["blocked_autorange"].append(timer.blocked_autorange().median)
    times["adaptive_autorange"].append(timer.adaptive_autorange(max_run_time=0.5).median)
print(json.dumps(times))
