"""with_timeit.py SETUP STATEMENT: the milliseconds, as `python -m timeit` would give them."""

import sys
from timeit import Timer

timer = Timer(sys.argv[2], sys.argv[1])
timer.timeit(1)  # a first call compiles
number = max(1, timer.autorange()[0] // 10)
print(min(timer.repeat(15, number)) / number * 1e3)
