"""One pass's plan of faults, and the places where that pass could have had more."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Literal, TypeAlias, get_args

import msgspec

from ..dsl import Failure

if TYPE_CHECKING:
    from .chart import Chart
    from .simulated import SimulatedRun

Kind: TypeAlias = Literal["fail", "lost", "repeat", "cancel", "race"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Injection(msgspec.Struct, frozen=True):
    """One fault: its kind, its spelling in `explore(plan=)`, and what happens in plain words."""

    kind: Kind
    key: str
    words: str

    def __str__(self) -> str:
        return self.words


class Choice(msgspec.Struct):
    """A moment at which one of `options` can be injected. `matters` is asked after the pass."""

    options: Sequence[Injection]
    matters: Callable[[], bool] | None
    #: How many steps the pass had begun by then.
    steps: int


class Faults:
    """What `explore` hands a scenario, to pass on as `Simulation(faults=faults)`.

    `injected` lists the faults that have struck so far, for an invariant that depends on them.
    """

    def __init__(
        self,
        plan: Collection[str],
        failures: Mapping[str, Sequence[Failure]],
        spared: Collection[str],
        chart: Chart,
        *,
        extended: bool,
    ) -> None:
        self.injected: list[Injection] = []
        self.plan, self.failures, self.spared, self.chart = plan, failures, spared, chart
        self.runs: list[SimulatedRun] = []
        #: What ends each simulation of the pass, and the first error that came out of one.
        self.closers: list[Callable[[], object]] = []
        self.error: BaseException | None = None
        self.steps: list[str] = []
        self.choices: list[Choice] = []
        #: How many choices had been met when the last fault struck.
        self.decided = 0
        self._extended, self._text = extended, "".join(f"{key}:" for key in plan)
        self._counts: dict[str, int] = {}

    def __repr__(self) -> str:
        return f"<Faults {list(self.plan)}>"

    def spent(self) -> bool:
        """Whether the whole plan has struck, and no longer one will be made from this pass."""
        return not self._extended and len(self.injected) == len(self.plan)

    def site(self, name: str) -> str:
        """`name` for the first step of that name in the pass, then `name#2` and so on."""
        count = self._counts[name] = self._counts.get(name, 0) + 1
        return name if count == 1 else f"{name}#{count}"

    def step(self, name: str) -> str | None:
        """Note that an activity begins, and answer its site unless no choice there can count."""
        self.steps.append(site := self.site(name))
        return site if self._extended or f":{site}:" in self._text else None

    def choose(
        self, options: Sequence[Injection], matters: Callable[[], bool] | None = None
    ) -> int | None:
        """Note what could go wrong here, and answer which of it does."""
        self.choices.append(Choice(options, matters, len(self.steps)))
        for index, each in enumerate(options):
            if each.key in self.plan:
                self.injected.append(each)
                self.decided = len(self.choices)
                return index
        return None
