"""Running a scenario under every plan of a few faults.

A pass meets its choices in a fixed order. A plan is extended only with faults that come after its
last, so each plan is tried once, and a fault is found on paths that only earlier faults open.
"""

import contextlib
import gc
import inspect
import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import attrs

from ...dsl import Failure, UsageError
from ...dsl.options import require_count
from ..simulation.fakes import name_of
from .chart import Chart
from .faults import DEFAULT_KINDS, KINDS, FaultKind, Faults, Injection
from .injector import FaultInjector
from .passes import Pass, Unreplayable
from .progress import with_progress

_YOUNG_OBJECTS = 5_000


class Path(NamedTuple):
    """One pass: its faults, and each run's id with its state or the name of its failure."""

    faults: tuple[Injection, ...]
    endings: tuple[tuple[str, str], ...]


@attrs.frozen(repr=False)
class Report:
    """What an exploration covered. `paths` has the smallest plans first."""

    paths: tuple[Path, ...]
    _chart: Chart = attrs.field(eq=False)

    def mermaid(self) -> str:
        """A flowchart of the paths. Failures are dotted; races, undos and endings are coloured."""
        return self._chart.mermaid()

    def __repr__(self) -> str:
        most = max(len(path.faults) for path in self.paths)
        return f"<Report of {len(self.paths):,} paths, with up to {most} faults each>"


class BudgetSpent(AssertionError):
    """`explore` had plans left to try. `report` has the paths that it did, which all passed."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report


class _Plan(NamedTuple):
    """Faults to inject, and the steps that a pass began up to the last of them."""

    keys: tuple[str, ...]
    steps: Sequence[str] = ()

    def was_followed(self, faults: Faults) -> bool:
        all_injected = len(faults.injected) == len(self.keys)
        return all_injected and faults.steps[: len(self.steps)] == self.steps


def explore(
    scenario: Callable[[Faults], object],
    depth: int = 2,
    *,
    kinds: Iterable[FaultKind] = DEFAULT_KINDS,
    failures: Mapping[Any, Failure | Sequence[Failure]] | None = None,
    spare: Iterable[Any] = (),
    budget: int = 20_000,
    plan: Sequence[str] | None = None,
) -> Report:
    """Call `scenario(faults)` once for each plan of up to `depth` faults, smallest plans first.

    The scenario makes its own state, passes `faults=faults` to its `Simulation`, and asserts its
    invariants. The first plan to break one, or under which a run has a bug or does not replay, is
    raised as an `AssertionError`. With plans left after `budget` paths, `BudgetSpent` is raised.

    `kinds` chooses the faults; the default is all but "duplicate". `failures` maps an activity to
    `Failure`s that "fail" and "lost_then_fail" also have it raise. `spare` lists activities never
    to fail, and workflows never to cancel, time out or start again. `plan` runs just one plan,
    spelled as a failure's last line has it.
    """
    __tracebackhide__ = True
    wanted = _kinds(kinds)
    if type(depth) is not int or depth < 0:
        raise UsageError(f"explore(depth=) must be a whole number from 0 up, not {depth!r}")
    require_count(budget or 0, "explore(budget=)")
    search = _Search(scenario, _failures(failures or {}), set(map(name_of, _listed(spare))))
    if plan is not None:
        search.only(tuple(_listed(plan)))
    else:
        with _quiet_and_fast():
            search.all(depth, wanted, budget)
    return search.report()


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _kinds(kinds: Iterable[FaultKind]) -> set[FaultKind]:
    wanted = _listed(kinds)
    if not wanted or any(kind not in KINDS for kind in wanted):
        raise UsageError(f"explore(kinds=) takes some of {KINDS}, not {wanted!r}")
    return set(wanted)


def _failures(given: Mapping[Any, Any]) -> dict[str, list[Failure]]:
    failures = {name_of(key): _listed(each) for key, each in given.items()}
    for each in itertools.chain(*failures.values()):
        if not isinstance(each, Failure):
            raise UsageError(f"explore(failures=) takes instances of Failure, not {each!r}")
    return failures


@contextlib.contextmanager
def _quiet_and_fast() -> Iterator[None]:
    """Keep thousands of passes out of the log, since their transcripts have the warnings.

    The collector is also called less often, so that it finds passes dead and does not keep them.
    """

    def drop(_: logging.LogRecord) -> bool:
        return False

    log = logging.getLogger("yieldwork")
    thresholds = gc.get_threshold()
    log.addFilter(drop)
    gc.set_threshold(thresholds[0] and max(thresholds[0], _YOUNG_OBJECTS))
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        log.removeFilter(drop)


@attrs.define
class _Search:
    _scenario: Callable[[Faults], object]
    _failures: Mapping[str, Sequence[Failure]]
    _spared: set[str]
    _chart: Chart = attrs.Factory(Chart)
    _replayed: set[int] = attrs.Factory(set)
    _paths: list[Path] = attrs.Factory(list)

    def report(self) -> Report:
        return Report(tuple(self._paths), self._chart)

    def only(self, keys: tuple[str, ...]) -> None:
        __tracebackhide__ = True
        done = self._pass(keys)
        self._accept(done)
        if missed := set(keys).difference(each.key for each in done.faults.injected):
            raise UsageError(f"the scenario never came to {sorted(missed)} of explore(plan=)")

    def all(self, depth: int, kinds: set[FaultKind], budget: int) -> None:
        __tracebackhide__ = True
        baseline = self._pass(())
        if baseline.error:
            self._accept(baseline)
        level = [_Plan(())]
        for size in range(depth + 1):
            following: list[_Plan] = []
            affordable = level[: budget - len(self._paths)]
            label = f"explore, plans of {size} fault{'s' * (size != 1)}"
            with contextlib.closing(with_progress(affordable, label)) as plans:
                for plan in plans:
                    following += self._try(plan, baseline, kinds if size < depth else set())
                    # Now, while the pass is young and in the processor's cache, it is cheap.
                    gc.collect(0)
            if len(affordable) < len(level):
                coverage = _coverage(budget, size, len(affordable), len(level))
                raise BudgetSpent(coverage, self.report())
            level = following

    def _try(self, plan: _Plan, baseline: Pass, kinds: set[FaultKind]) -> list[_Plan]:
        """Run one plan, and answer those that add one more fault of these kinds to it."""
        __tracebackhide__ = True
        done = self._pass(plan.keys, bool(kinds))
        if not plan.keys:
            _require_same(baseline, done)
        elif not plan.was_followed(done.faults):
            _require_same(baseline, self._pass(()))
            raise _nondeterministic(f"on the way to {list(plan.keys)} it took another course")
        if isinstance(done.error, Exception) and not isinstance(done.error, Unreplayable):
            _require_same(baseline, self._pass(()))
            _require_same(done, self._pass(plan.keys))
        self._accept(done)
        return list(_extensions(plan, done, kinds))

    def _pass(self, keys: tuple[str, ...], extended: bool = False) -> Pass:
        __tracebackhide__ = True
        faults = Faults(keys, self._failures, self._spared, self._chart, FaultInjector, extended)
        done = Pass(self._scenario, faults, self._replayed)
        if inspect.iscoroutine(done.returned) or inspect.isgenerator(done.returned):
            done.returned.close()
            raise UsageError("a scenario is a plain function, with no `async` and no `yield`")
        if not done.faults.runs and done.error is not None:
            raise done.error
        if not done.faults.runs:
            raise UsageError(
                "the scenario started no run that explore could reach; "
                "write Simulation(..., faults=faults), and start a workflow in it"
            )
        return done

    def _accept(self, done: Pass) -> None:
        __tracebackhide__ = True
        if done.error is not None:
            raise AssertionError(done.failure_message(self._rerun(done.faults))) from done.error
        self._paths.append(Path(tuple(done.faults.injected), done.endings))

    def _rerun(self, faults: Faults) -> str:
        name = getattr(self._scenario, "__name__", "")
        words = [name if name.isidentifier() else "scenario", f"plan={list(faults.plan)!r}"]
        if self._spared:
            words.append(f"spare={sorted(self._spared)!r}")
        if self._failures:
            words.append(f"failures={self._failures!r}")
        return f"explore({', '.join(words)})"


def _extensions(plan: _Plan, done: Pass, kinds: set[FaultKind]) -> Iterator[_Plan]:
    faults = done.faults
    for choice in faults.choices[faults.decided :]:
        if keys := [each.key for each in choice.options() if each.kind in kinds]:
            steps = faults.steps[: choice.steps]
            yield from (_Plan((*plan.keys, key), steps) for key in keys)


def _coverage(budget: int, size: int, tried: int, total: int) -> str:
    smaller = f"every plan of fewer than {size} faults, and " if size > 1 else ""
    return (
        f"explore stopped at its budget of {budget:,} paths, which all passed. It covered "
        f"{smaller}{tried:,} of the {total:,} plans of {size} fault{'s' * (size > 1)}. "
        "Raise budget=, or ask for less with depth=, kinds= or spare="
    )


def _require_same(first: Pass, second: Pass) -> None:
    __tracebackhide__ = True
    plan = f"under the plan {list(first.faults.plan)}" if first.faults.plan else "with no faults"
    for was, now in itertools.zip_longest(first.lines(), second.lines(), fillvalue="(nothing)"):
        if was != now:
            raise _nondeterministic(f"{plan}, one pass had\n  {was}\nwhere another had\n  {now}\n")
    if type(first.error) is not type(second.error):
        error = first.error or second.error
        raise _nondeterministic(f"{plan}, one pass raised {error!r} and another did not") from error


def _nondeterministic(how: str) -> UsageError:
    stop = "" if how.endswith("\n") else ". "
    return UsageError(
        f"the scenario is not deterministic: {how}{stop}Make all its state inside the scenario, "
        "keep clocks and randomness out of its fakes, and keep module state out of its workflows."
    )
