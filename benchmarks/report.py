"""Getting figures and printing them."""

import importlib
import statistics
from collections.abc import Mapping, Sequence


def measure(name: str) -> dict[str, float]:
    """Run the benchmark in the module of this name."""
    return importlib.import_module(f"benchmarks.{name}").measure()


def versus(label: str, cost: Mapping[str, float]) -> dict[str, float]:
    """Each peer's cost over ours."""
    return {f"{label}, vs {peer}": cost[peer] / cost["ours"] for peer in cost if peer != "ours"}


def ratio(above: Sequence[float], below: Sequence[float]) -> float:
    """The median ratio of samples that were taken in pairs, so that the machine's drift cancels."""
    return statistics.median(one / other for one, other in zip(above, below, strict=True))


def in_rounds(label: str, cost: Mapping[str, Sequence[float]]) -> dict[str, float]:
    """Each peer's cost over ours, from a sample of each in every round."""
    peers = (peer for peer in cost if peer != "ours")
    return {f"{label}, vs {peer}": ratio(cost[peer], cost["ours"]) for peer in peers}


def with_means(label: str, figures: dict[str, float]) -> dict[str, float]:
    """The figures, followed by their geometric mean for each peer."""
    means = {}
    for peer in ("default", "tuned"):
        ratios = [ratio for name, ratio in figures.items() if name.endswith(f"vs {peer}")]
        means[f"{label}, geometric mean, vs {peer}"] = statistics.geometric_mean(ratios)
    return figures | means


def show(figures: Mapping[str, float]) -> None:
    """Print rows of a Markdown table."""
    for label, figure in figures.items():
        print(f"| {label:<62} | {figure:>10,.2f} |", flush=True)
