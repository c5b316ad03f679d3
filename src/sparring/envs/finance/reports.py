"""An analyst's tools, over one table of a company's annual report."""

from collections.abc import Mapping
from statistics import fmean

from sparring.types import Call, Composites

COMPOSITES: Composites = {
    "get_two_years": [
        Call(name="get_figure", arguments={"item": "$item", "year": "$year"}),
        Call(name="get_figure", arguments={"item": "$item", "year": "$other"}),
    ]
}
NO_SUCH_ITEM = "no such line item. Copy its name from the list."
Figures = Mapping[str, Mapping[str, float]]  # by line item, and then by year


class ReportDesk:
    """Every tool only reads. Results are rounded to two places, as TAT-QA's answers are."""

    def __init__(self, figures: Figures | None = None) -> None:
        self._figures = figures or {}

    def get_figure(self, item: str, year: int) -> float:
        """One line item in one year."""
        if item not in self._figures:
            raise ValueError(NO_SUCH_ITEM)
        if str(year) not in (row := self._figures[item]):
            raise ValueError(f"this item has figures for {', '.join(row)} only.")
        return plain(row[str(year)])

    def get_two_years(self, item: str, year: int, other: int) -> str:
        """One line item in two years."""
        return ", ".join(f"{one}: {self.get_figure(item, one)}" for one in (year, other))

    def subtract(self, value: float, minus: float) -> float:
        """A change or a difference."""
        return _rounded(value - minus)

    def percent_change(self, new: float, old: float) -> float:
        """A change, in per cent."""
        return _rounded(100 * _divided(new - old, old))

    def average(self, values: list[float]) -> float:
        """The mean."""
        return _rounded(fmean(values))

    def add(self, values: list[float]) -> float:
        """The sum."""
        return _rounded(sum(values))

    def divide(self, value: float, by: float) -> float:
        """A ratio."""
        return _rounded(_divided(value, by))

    def percent_of(self, part: float, whole: float) -> float:
        """A share, in per cent."""
        return _rounded(100 * _divided(part, whole))


def plain(number: float) -> float:
    """A whole number loses its ".0", which the agent would have to copy."""
    return int(number) if number == int(number) else number


def _rounded(number: float) -> float:
    return plain(round(number, 2))


def _divided(value: float, by: float) -> float:
    if not by:
        raise ValueError("cannot divide by zero.")
    return value / by
