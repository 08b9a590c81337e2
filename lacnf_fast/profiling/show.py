"""A profile as tables and as a plot."""

from __future__ import annotations

__lazy_modules__ = ["matplotlib.figure"]

from itertools import groupby
from pathlib import Path
from textwrap import fill

from matplotlib.figure import Figure
from rich import box
from rich.console import Console
from rich.table import Column, Table

from lacnf_fast.profiling.measure import Point, Profile


def print_profile(profile: Profile, title: str) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(title, soft_wrap=True)

    curves = _curves(profile)
    rates = {(point.threads, point.batch): f"{point.samples_per_second:,.1f}" for point in profile.throughput}
    table = _table("batch", *(f"samples/s, {_threads(count)}" for count in curves))
    for batch in sorted({batch for _, batch in rates}):
        table.add_row(f"{batch:,}", *(rates.get((count, batch), "") for count in curves))
    console.print(table)

    table, total = _table("stage", "µs per step, 1 thread", "share"), sum(profile.stages.values())
    for name, seconds in profile.stages.items():
        table.add_row(name, f"{1e6 * seconds:,.3f}", f"{seconds / total:.1%}")
    console.print(table)

    peak = f"measured peak of {profile.peak_flops / 1e9:,.1f} GFLOP/s"
    if profile.flops is None:
        console.print(f"this back end does not count its arithmetic; the machine has a {peak}")
    else:
        console.print(f"{profile.flops / 1e9:,.1f} GFLOP/s, {profile.share_of_peak:.0%} of the {peak}")
    console.print(f"peak memory of the process: {profile.peak_memory / 2**20:,.0f} MiB")
    if profile.peak_device_memory is not None:
        console.print(f"peak memory on the device: {profile.peak_device_memory / 2**20:,.0f} MiB")


def plot_profile(profile: Profile, title: str, path: Path) -> None:
    figure = Figure(figsize=(10, 4), layout="constrained")
    figure.suptitle(fill(title, 110), parse_math=False, fontsize="medium")
    left, right = figure.subplots(1, 2)
    for count, points in _curves(profile).items():
        rates = [point.samples_per_second for point in points]
        left.loglog([point.batch for point in points], rates, "o-", label=_threads(count))
    left.set(xlabel="batch size", ylabel="samples per second")
    left.legend()
    total = sum(profile.stages.values())
    bars = right.barh(list(profile.stages), [1e6 * seconds for seconds in profile.stages.values()])
    right.bar_label(bars, [f"{seconds / total:.1%}" for seconds in profile.stages.values()], padding=3)
    right.margins(x=0.15)
    right.invert_yaxis()
    right.set(xlabel="µs per step, 1 thread")
    figure.savefig(path, dpi=150)


def _curves(profile: Profile) -> dict[int, list[Point]]:
    return {count: list(points) for count, points in groupby(profile.throughput, lambda point: point.threads)}


def _threads(count: int) -> str:
    return f"{count} thread{'s' * (count > 1)}"


def _table(first: str, *numbers: str) -> Table:
    return Table(first, *(Column(name, justify="right") for name in numbers), box=box.SIMPLE_HEAD)
