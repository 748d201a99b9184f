"""Results, and the tables that show them."""

from dataclasses import asdict, dataclass, field
from statistics import median


@dataclass(frozen=True)
class Target:
    """A bound on a result's `figure`, its `ratio` or its `growth`."""

    bound: float
    of: str = "ratio"
    at_least: bool = False

    def __str__(self):
        return f"{self.of} {'>=' if self.at_least else '<='} {round(self.bound, 2):,g}".removeprefix("figure ")


@dataclass(frozen=True)
class Result:
    measure: str
    unit: str
    agentfn: float
    baseline: float | None = None
    """What its table compares it with."""
    target: Target | None = None
    growth: float | None = None
    """How many times the figure for an input of a tenth the size."""
    columns: dict = field(default_factory=dict)
    """Figures to show in place of the baseline, by their headings."""

    @property
    def ratio(self):
        return self.agentfn / self.baseline if self.baseline else None

    @property
    def met(self):
        if self.target is None:
            return None
        figure = {"figure": self.agentfn, "ratio": self.ratio, "growth": self.growth}[self.target.of]
        return figure >= self.target.bound if self.target.at_least else figure <= self.target.bound

    def to_json(self):
        return {**asdict(self), "ratio": self.ratio, "met": self.met}


@dataclass(frozen=True)
class Section:
    """One table. `columns` are the headings of a result's `baseline` and `agentfn`."""

    columns: tuple[str, str]
    benchmarks: dict
    ratios: bool = True

    def table(self, results):
        """Markdown that also reads well in a terminal, without the columns that no result fills."""
        found = [result for name in self.benchmarks for result in results.get(name, ())]
        headings = (
            "measure",
            *(found[0].columns or self.columns[:1]),
            self.columns[1],
            "ratio",
            "growth",
            "target",
            "met",
        )
        columns = [column for column in zip(headings, *map(self._cells, found), strict=True) if any(column[1:])]
        widths = [max(3, *map(len, column)) for column in columns]
        rows = list(zip(*columns, strict=True))
        rows.insert(1, ["-" * width for width in widths])
        return "\n".join(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)

    def _cells(self, result):
        return (
            result.measure,
            *(figure(other, result.unit) for other in result.columns.values() or [result.baseline]),
            figure(result.agentfn, result.unit),
            figure(result.ratio if self.ratios else None),
            figure(result.growth),
            str(result.target or ""),
            {True: "yes", False: "NO", None: ""}[result.met],
        )


def medians(samples):
    """From each side's samples to the arguments of a `Result`."""
    return {side: median(values) for side, values in samples.items()}


def figure(value, unit=""):
    if value is None or isinstance(value, str):
        return value or ""
    return f"{value:{',.0f' if abs(value) >= 100 else '.3g'}} {unit}".strip()
