"""Markdown tables of benchmark results. Each result names its own table, row and column; see `timed` in conftest.py."""

from collections.abc import Iterable
from typing import Any

type Result = dict[str, Any]


def tables(results: Iterable[Result]) -> dict[str, str]:
    """The table of each name, with rows and columns in the order in which they were first measured."""
    grouped: dict[str, list[Result]] = {}
    for result in results:
        grouped.setdefault(result["table"], []).append(result)
    return {name: _table(cells) for name, cells in grouped.items()}


def markdown(header: list[str], rows: list[list[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(value: float) -> str:
    """Three digits, which is more than a timing has."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def _table(results: list[Result]) -> str:
    rows, columns = (list(dict.fromkeys(result[axis] for result in results)) for axis in ("row", "column"))
    baselines = {result["column"]: result for result in results if result["baseline"]}
    cells = {(result["row"], result["column"]): _cell(result, baselines.get(result["column"])) for result in results}
    units = ", ".join(dict.fromkeys(result["unit"] for result in results))
    return markdown([units, *columns], [[row, *(cells.get((row, column), "") for column in columns)] for row in rows])


def _rate(result: Result) -> float:
    return result["items"] / result["best"]


def _cell(result: Result, baseline: Result | None) -> str:
    if result["items"] is None:
        return figure(1000 * result["best"])
    notes = []
    if baseline and baseline is not result:
        notes.append(f"{_rate(result) / _rate(baseline):.1f}×")
    if result["limit"]:
        notes.append(f"{_rate(result) / result['limit']:.0%} of peak")
    return figure(_rate(result)) + (f" ({', '.join(notes)})" if notes else "")
