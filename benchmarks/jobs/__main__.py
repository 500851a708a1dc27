import asyncio
import sys

from benchmarks.jobs import JOBS, measure, run_side
from benchmarks.report import show

if sys.argv[1:2] == ["--side"]:
    asyncio.run(run_side(*sys.argv[2:]))
else:
    show(measure(float(sys.argv[1]) if sys.argv[1:] else 1, tuple(sys.argv[2:] or JOBS)))
