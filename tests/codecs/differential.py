"""Compares this codec with another checkout's: the bytes, the values and the refusals.

    python -m tests.codecs.differential CHECKOUT [CASES] [--store FILE]

`--store` writes what the other codec wrote, as a new sample for `test_stored_payloads.py`.
"""

import argparse
import collections
import importlib
import json
import random
import sys
import types
from pathlib import Path

from tests.codecs.cases import Generator, damaged, described, with_fractions


def codec_class_in(checkout: str):
    package = sys.modules["other_yieldwork"] = types.ModuleType("other_yieldwork")
    package.__path__, sys.dont_write_bytecode = [checkout], True
    return importlib.import_module("other_yieldwork.codecs").Codec


def outcome(call, *args, **options):
    try:
        return "gave", call(*args, **options)
    except Exception as error:
        return type(error).__name__, getattr(error, "path", None)


def compare(theirs, seed: int, counts: collections.Counter):
    """Counts how each trial of one case went, prints the differences, and gives their bytes."""
    case = Generator(seed, wrong=0.3 * (seed % 3 == 0)).case()
    hint, value = case.load()
    codecs = with_fractions(), with_fractions(theirs())

    def note(trial, given, ours, other):
        verdict = "same" if ours == other else "differs"
        if ours != other and ours[0] == other[0] == "CodecError":
            verdict = "refused at another path"
        counts[trial, other[0], verdict] += 1
        if verdict == "differs":
            print(f"seed {seed}: {trial} {given} as {case.hint}\n  {ours}\n  {other}")

    written = [outcome(codec.encode, value, hint) for codec in codecs]
    note("encode", case.value, *written)
    if written[1][0] != "gave":
        return None
    data, chance = written[1][1], random.Random(seed)
    for trial, given in [("decode", data), *(("damaged", damaged(data, chance)) for _ in range(5))]:
        for exact in (False, True):
            read = (outcome(codec.decode, given, hint, exact=exact) for codec in codecs)
            note(trial, given, *((how, described(it) if how == "gave" else it) for how, it in read))
    return {**case._asdict(), "data": data.decode()} if seed % 3 else None


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("checkout")
    parser.add_argument("cases", type=int, nargs="?", default=5_000)
    parser.add_argument("--store", type=Path)
    options, counts = parser.parse_args(), collections.Counter()
    theirs = codec_class_in(options.checkout)
    samples = [compare(theirs, seed, counts) for seed in range(options.cases)]
    if options.store:
        options.store.write_text("".join(f"{json.dumps(each)}\n" for each in samples if each))
    for key, count in sorted(counts.items()):
        print(f"{count:8,}", *key)
    return any(verdict == "differs" for *_, verdict in counts)


if __name__ == "__main__":
    sys.exit(main())
