"""The faults to inject in one pass, and the points at which that pass could have had more.

A pass is one call of the scenario, and a plan is the list of faults for it.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, get_args

import msgspec

from ...dsl import Failure
from ..simulation.injection import FaultPlan, Injector
from ..simulation.run import SimulatedRun
from ..simulation.server import Server
from .chart import Chart

type FaultKind = Literal[
    "fail",
    "lost",
    "lost_then_fail",
    "repeat",
    "cancel",
    "race",
    "deadline",
    "message",
    "start",
    "duplicate",
    "crash",
    "hand_back",
]
KINDS: tuple[FaultKind, ...] = get_args(FaultKind.__value__)
#: A "duplicate" does what the start's own options ask for, so it breaks correct scenarios too.
DEFAULT_KINDS = tuple(kind for kind in KINDS if kind != "duplicate")


class Injection(msgspec.Struct, frozen=True):
    """One fault: its kind, its spelling in `explore(plan=)`, and what happens in plain words."""

    kind: FaultKind
    key: str
    words: str

    def __str__(self) -> str:
        return self.words


class Choice(msgspec.Struct):
    """A moment at which a fault can be injected. `options` is called after the pass."""

    options: Callable[[], Iterable[Injection]]
    #: How many steps the pass had begun by then.
    steps: int


class Faults(FaultPlan):
    """What `explore` hands a scenario, to pass on as `Simulation(faults=faults)`.

    `injected` lists the faults so far, for an invariant that depends on them.
    """

    def __init__(
        self,
        plan: Collection[str],
        failures: Mapping[str, Sequence[Failure]],
        spared: Collection[str],
        chart: Chart,
        injector: Callable[[Server, Faults], Injector],
        extended: bool,
    ) -> None:
        self.injected: list[Injection] = []
        self.plan, self.failures, self.spared, self.chart = plan, failures, spared, chart
        self.runs: list[SimulatedRun] = []
        self._injector = injector
        #: The simulations of the pass, and the first error that came out of one.
        self.servers: list[Server] = []
        self.error: BaseException | None = None
        self.steps: list[str] = []
        self.choices: list[Choice] = []
        #: How many choices had been met when the last fault was injected.
        self.decided = 0
        self._extended, self._text = extended, "".join(f"{key}:" for key in plan)
        #: Whether a planned fault makes racing branches slow, and so any of their steps.
        self.may_delay_racers = any(key.startswith("race:") for key in plan)
        self._alone = False
        self._counts: dict[str, int] = {}

    def __repr__(self) -> str:
        return f"<Faults {list(self.plan)}>"

    def attach(self, server: Server) -> Injector:
        self.servers.append(server)
        return self._injector(server, self)

    def exhausted(self) -> bool:
        """Whether every planned fault is injected, and the search needs no further choices."""
        return not self._extended and len(self.injected) == len(self.plan)

    def unique_name(self, name: str) -> str:
        """`name` for the first step of that name in the pass, then `name#2` and so on."""
        count = self._counts[name] = self._counts.get(name, 0) + 1
        return name if count == 1 else f"{name}#{count}"

    def step(self, name: str) -> str | None:
        """Note that an activity begins, and return its unique name if a fault there is of use."""
        self.steps.append(step_id := self.unique_name(name))
        return step_id if self._extended or f":{step_id}:" in self._text else None

    def choose(
        self, options: Sequence[Injection], matters: Callable[[], bool] | None = None
    ) -> int | None:
        """Note the faults that are possible here, and return the index of the planned one.

        `matters` is asked after the pass, and says whether they are worth trying.
        """
        self._note_choice(lambda: options if matters is None or matters() else ())
        for index, each in enumerate(options):
            if each.key in self.plan:
                self._inject(each)
                return index
        return None

    def choose_alone(self, fault: Injection) -> bool:
        """Like `choose`, for a fault that changes no path and so is not combined with others."""
        planned = self.choose([fault], lambda: not self.injected) is not None
        self._alone |= planned
        return planned

    def choose_suffix(
        self,
        kind: FaultKind,
        prefix: str,
        suffixes: Callable[[], Iterable[str]],
        words: Callable[[str], str],
    ) -> str | None:
        """Like `choose`, for faults whose keys end in something that only the whole pass shows."""

        def fault(suffix: str) -> Injection:
            return Injection(kind, prefix + suffix, words(suffix))

        self._note_choice(lambda: map(fault, suffixes()))
        for key in self.plan:
            if key.startswith(prefix):
                self._inject(fault(suffix := key.removeprefix(prefix)))
                return suffix
        return None

    def _note_choice(self, options: Callable[[], Iterable[Injection]]) -> None:
        if self._extended and not self._alone:
            self.choices.append(Choice(options, len(self.steps)))

    def _inject(self, fault: Injection) -> None:
        self.injected.append(fault)
        self.decided = len(self.choices)
