"""The plain script that `xbench dwconv` is timed against: ten runs of each of its cells."""

import sys

from plain import FRAMEWORKS, loop, make_run

framework = FRAMEWORKS[sys.argv[1]]()
framework.start()
for resolution in (16, 32):
    for kernel in (7, 17, 27):
        case = {"operator": "dwconv", "resolution": resolution, "kernel": kernel, "depth": 12}
        print(resolution, kernel, loop(make_run(framework, case), 10) * 100, "ms")
