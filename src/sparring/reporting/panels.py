"""What a report can show: charts, tables, and lists of conversations side by side."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from sparring.types import Metrics


@dataclass(frozen=True)
class Series:
    """A line or a set of bars. `band` holds an interval for each point."""

    name: str
    x: Sequence[int | str]
    y: Sequence[float]
    band: Sequence[tuple[float, float]] | None = None


@dataclass(frozen=True)
class Chart:
    """Runs are overlaid in a chart of `lines`; the other kinds show one run at a time."""

    title: str
    note: str
    kind: Literal["lines", "stack", "bars"]
    series: list[Series]
    share: bool = False  # whether the axis runs from 0 to 1

    @classmethod
    def of_metric(
        cls, title: str, note: str, metrics: Sequence[Metrics], key: str, share: bool = False
    ) -> Self:
        """A line of one metric, over the steps that have it. Without any, it is not shown."""
        known = [line for line in metrics if line.get(key) is not None]
        series = [by_step(known, "", lambda line: line[key])] if known else []
        return cls(title, note, "lines", series, share)


@dataclass(frozen=True)
class Table:
    """Rows of text under column headings."""

    title: str
    note: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class SideBySide:
    """Conversations side by side, by heading. Each tag gets a menu, and the last is shown."""

    prompt: str
    place: str
    tags: dict[str, str]
    sides: dict[str, list[dict[str, str]]]  # each message has a "role" and a "text"


@dataclass(frozen=True)
class Gallery:
    """A list that can be searched and filtered."""

    title: str
    note: str
    items: Sequence[SideBySide]


Panel = Chart | Table | Gallery


def by_step(
    metrics: Sequence[Metrics],
    name: str,
    value: Callable[[Metrics], float],
    band: Callable[[Metrics], tuple[float, float]] | None = None,
) -> Series:
    """A series with a value from each line of metrics."""
    steps = [line["step"] for line in metrics]
    return Series(name, steps, list(map(value, metrics)), band and list(map(band, metrics)))
