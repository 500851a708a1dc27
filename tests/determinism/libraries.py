"""Runs the calls of `library_calls.py` under the check and the guard, cold and warm.

    python -m tests.determinism.libraries

Cold is a new process that has only imported the call's library, as on a worker after a restart.
Warm is one in which every call has already run outside a step, as in a test suite.
"""

import contextlib
import importlib.util
import json
import pathlib
import subprocess
import sys
import tempfile
from typing import NamedTuple

from tests.determinism.library_calls import IMPURE, PRELUDE, PURE, Call
from yieldwork.dsl import NonDeterminism
from yieldwork.interpreters.determinism import check, guarded

ROOT = pathlib.Path(__file__).parents[2]
REQUIRED_SHARE = 0.95
WAY_OUT = "with unguarded():"
PROGRAMS = """
FILE = pathlib.Path(__file__).with_name("rates.txt")
{setup}
from yieldwork.dsl import unguarded

def plain():
    yield ({expression})

def waived():
    with unguarded():
        result = ({expression})
    yield result
"""


class Outcome(NamedTuple):
    """What one call did in one process."""

    refusal: str | None
    #: The `repr` of the result, under `unguarded()` if the call is refused without it.
    result: str


def load(call, path):
    path.write_text(PRELUDE + PROGRAMS.format(**call._asdict()), encoding="utf-8")
    spec = importlib.util.spec_from_file_location(path.stem, path)
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def run_as_workflow(program):
    if findings := check(program):
        raise NonDeterminism(str(findings[0]))
    return repr(guarded(next, program()))


def outcome_of(module):
    try:
        return Outcome(None, run_as_workflow(module.plain))
    except NonDeterminism as error:
        refusal = str(error).removeprefix(module.__file__)
    return Outcome(refusal, run_as_workflow(module.waived))


def run_here(calls, warm):
    with tempfile.TemporaryDirectory() as name:
        folder = pathlib.Path(name)
        (folder / "rates.txt").write_text("1\n")
        modules = [load(call, folder / f"shop_{n}.py") for n, call in enumerate(calls)]
        for module in modules if warm else ():
            next(module.plain())
        return [outcome_of(module) for module in modules]


def run_in_new_process(calls, *, warm):
    command = [sys.executable, "-m", "tests.determinism.libraries", "--child"]
    request = json.dumps([calls, warm])
    done = subprocess.run(command, input=request, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{calls[0].expression} failed:\n{done.stderr}")
    return [Outcome(*each) for each in json.loads(done.stdout)]


def cold_and_warm(calls):
    """Each call's two outcomes."""
    cold = (run_in_new_process([call], warm=False)[0] for call in calls)
    warm = run_in_new_process(calls, warm=True)
    return dict(zip(calls, zip(cold, warm, strict=True), strict=True))


def faults(call, cold, warm):
    """What is wrong with a call's outcomes. A pure call may be refused, given the way out."""
    if bool(cold.refusal) != bool(warm.refusal):
        yield f"refused in only one process: {cold.refusal or warm.refusal}"
    if call in PURE and cold.result != warm.result:
        yield f"gave {cold.result} cold and {warm.result} warm"
    if call in IMPURE and not cold.refusal:
        yield "was not refused"
    for refusal in filter(None, {cold.refusal, warm.refusal}):
        if call.library not in refusal or WAY_OUT not in refusal:
            yield f"lacks the library or the way out: {refusal}"


def main():
    outcomes = cold_and_warm(PURE + IMPURE)
    found = [(call, fault) for call, pair in outcomes.items() for fault in faults(call, *pair)]
    refused = [call for call in PURE if any(each.refusal for each in outcomes[call])]
    for call in refused:
        print(f"needs unguarded(): {call.expression}")
    for call, fault in found:
        print(f"FAULT: {call.expression} {fault}")
    passed, libraries = len(PURE) - len(refused), len({call.library for call in PURE})
    stopped = sum(all(each.refusal for each in outcomes[call]) for call in IMPURE)
    print(f"{passed} of {len(PURE)} pure calls into {libraries} libraries pass with no waiver")
    print(f"{stopped} of {len(IMPURE)} impure calls are refused; {len(found)} faults")
    return 1 if found or passed < REQUIRED_SHARE * len(PURE) else 0


def child():
    calls, warm = json.load(sys.stdin)
    with contextlib.redirect_stdout(sys.stderr):  # Loggers print.
        outcomes = run_here([Call(*each) for each in calls], warm)
    json.dump(outcomes, sys.stdout)


if __name__ == "__main__":
    sys.exit(child() if sys.argv[1:] == ["--child"] else main())
