"""Prints a figure beside its baseline and its target. A miss is reported, and is no error."""

from typing import NamedTuple


class Figure(NamedTuple):
    value: float
    unit: str  # "s", "ms", "MiB", "/s"
    label: str = ""  # what a baseline is

    def __str__(self) -> str:
        digits = 0 if abs(self.value) >= 100 else 1 if abs(self.value) >= 10 else 2
        return f"{self.value:,.{digits}f} {self.unit}" + (f" ({self.label})" if self.label else "")


def row(work: str, ours: object, baseline: object, target: str, met: bool) -> None:
    print(f"{work}\n  ours      {ours}\n  baseline  {baseline}")
    print(f"  target    {target}: {'met' if met else 'MISSED'}", flush=True)


def note(text: str) -> None:
    """A detail of the row above."""
    print(f"            {text}", flush=True)


def faster(work: str, ours: Figure, baseline: Figure, times: float) -> None:
    """For durations."""
    ratio = baseline.value / ours.value
    row(work, f"{ours}, {ratio:.2f}x as fast", baseline, f"at least {times:g}x as fast", ratio >= times)


def at_least(work: str, ours: Figure, baseline: Figure, times: float) -> None:
    """For rates."""
    ratio = ours.value / baseline.value
    row(work, f"{ours}, {ratio:.2f}x", baseline, f"at least {times:g}x", ratio >= times)


def at_most(work: str, ours: Figure, baseline: Figure, times: float = 1, plus: float = 0) -> None:
    bound = Figure(baseline.value * times + plus, ours.unit)
    terms = [f"{times:g}x"] * (times != 1 or not plus) + [f"{plus:g} {ours.unit} more"] * bool(plus)
    ratio = f", {ours.value / baseline.value:.2f}x" if baseline.value else ""
    row(
        work,
        f"{ours}{ratio}",
        baseline,
        f"at most {' and '.join(terms)} = {bound}",
        ours.value <= bound.value,
    )


def under(work: str, ours: Figure, limit: float) -> None:
    row(work, ours, "none", f"under {limit:g} {ours.unit}", ours.value < limit)
