"""Decodes damaged payloads under a cap on time and memory, and fails on any but a `CodecError`.

python -m tests.codecs.fuzz [CASES]
"""

import collections
import random
import resource
import sys
import time

import psutil

from tests.codecs.cases import Case, Generator, damaged, garbled, with_fractions
from yieldwork.dsl.failures import CodecError

MORE_MEMORY = 2**30
SECONDS_A_PAYLOAD = 1
PAYLOADS_A_CASE = 40
LIBRARIES = """
import numpy, pandas, pyarrow
class Noted(pydantic.BaseModel):
    at: list[datetime]
    qty: int = 1
    rest: "list[Noted]" = []
"""
LIBRARY_CASES = [
    Case(LIBRARIES, "numpy.ndarray", "numpy.arange(6).reshape(2, 3)"),
    Case(LIBRARIES, "pyarrow.Table", "pyarrow.table({'a': [1, None], 's': [['x'], []]})"),
    Case(LIBRARIES, "pandas.DataFrame", "pandas.DataFrame({'a': [1.5], 's': ['x']})"),
    Case(
        LIBRARIES,
        "Noted",
        "Noted(at=[], rest=[Noted(at=[datetime(2026, 1, 2, tzinfo=ZoneInfo('Asia/Tokyo'))])])",
    ),
]


def fuzz(case: Case, chance: random.Random, counts: collections.Counter) -> None:
    codec, (hint, value) = with_fractions(), case.load()
    written = codec.encode(value, hint)
    for turn in range(PAYLOADS_A_CASE):
        data = (damaged, garbled)[turn % 2](written, chance)
        start = time.process_time()
        try:
            codec.decode(data, hint, exact=turn % 5 == 0)
            counts["decoded"] += 1
        except CodecError as error:
            assert error.path.startswith("$") and "MemoryError" not in error.problem, (case, data)
            counts["refused"] += 1
        assert time.process_time() - start < SECONDS_A_PAYLOAD, (case, data)


def main(cases: int) -> None:
    counts = collections.Counter()
    for case in LIBRARY_CASES:  # These libraries reserve address space when they are first used.
        with_fractions().encode(*reversed(case.load()))
    if sys.platform == "linux":
        limit = psutil.Process().memory_info().vms + MORE_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    for seed in range(cases):
        case = Generator(seed).case() if seed % 10 else LIBRARY_CASES[seed // 10 % 4]
        fuzz(case, random.Random(seed), counts)
    print(f"{counts['decoded']} decoded, {counts['refused']} refused")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5_000)
