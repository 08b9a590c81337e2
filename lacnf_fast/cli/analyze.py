"""`lacnf analyze`"""

from __future__ import annotations

__lazy_modules__ = [
    "lacnf_fast.lattice",
    "lacnf_fast.report.page",
    "lacnf_fast.report.sheet",
    "lacnf_fast.report.table",
    "lacnf_fast.run",
    "lacnf_fast.storage.foreign",
    "lacnf_fast.storage.runs",
]

import re
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from lacnf_fast.cli import options
from lacnf_fast.cli.sample import Reweight, parse_change, summarize
from lacnf_fast.errors import InputError
from lacnf_fast.lattice import Lattice
from lacnf_fast.report.page import report_path, write_report
from lacnf_fast.report.sheet import csv_text
from lacnf_fast.report.table import run_text, scan_text
from lacnf_fast.run import Run
from lacnf_fast.storage.foreign import read_fields
from lacnf_fast.storage.runs import RECORD, as_directory, load_run

Paths = Annotated[
    list[str], Argument(metavar="PATH...", help="Stored runs or scans, or .npy, .npz or .pt files of fields.")
]
Key = Annotated[str | None, Option("--key", metavar="NAME", help="Which array of a file holds the fields.")]
Discard = Annotated[int, Option("--discard", metavar="N", min=0, help="Drop a file's first N fields, as burn-in.")]
Csv = Annotated[bool, Option("--csv", help="Print CSV instead of a table.")]
Report = Annotated[str | None, Option("--report", metavar="FILE", help="Also write a self-contained HTML report.")]


def analyze(
    paths: Paths,
    shape: options.Shape = None,
    lam: options.Lam = None,
    m2: options.M2 = None,
    kappa: options.Kappa = None,
    g: options.G = None,
    boundary: options.Boundary = "periodic",
    dim: options.Dim = None,
    key: Key = None,
    discard: Discard = 0,
    reweight: Reweight = None,
    as_json: options.Json = False,
    as_csv: Csv = False,
    report: Report = None,
) -> None:
    """Print the observables of stored runs, or of fields from another program.

    Runs of one lattice and method are combined as replicas. A file of fields needs the couplings as options.
    """
    if as_json and as_csv:
        raise InputError("choose one of --json and --csv")
    page, changes = report and report_path(report), [parse_change(text) for text in reweight or ()]
    places, couplings = [place for path in paths for place in _places(path)], (lam, m2, kappa, g)

    def described(extents: tuple[int, ...]) -> Lattice:
        """The lattice of the options, with these extents if they give none."""
        if shape is None and dim not in (None, len(extents)):
            raise InputError(f"--dim is {dim}, but the fields have shape {list(extents)}")
        text, axes = (shape, dim) if shape is not None else ("x".join(map(str, extents)), len(extents))
        return options.lattice(text, *couplings, boundary, axes)

    def stored(place: Path) -> Run:
        run, has_options = load_run(place), {shape, *couplings, dim, boundary} - {None, "periodic"}
        if key is not None or discard:
            raise InputError(f"--key and --discard are for files of fields, and {place} is a stored run")
        if has_options and (given := described(run.lattice.shape)) != run.lattice:
            raise InputError(f"{place} is a run on {run.lattice}, not on {given}; see --reweight")
        return run

    def foreign(place: Path) -> Run:
        fields = read_fields(place, None if shape is None else described(()).shape, key)
        if discard >= len(fields):
            raise InputError(f"--discard {discard} leaves none of the {len(fields)} fields in {place}")
        return Run.from_fields(described(fields.shape[1:]), fields[discard:], str(place))

    replicas = defaultdict(list)
    for run in (stored(place) if place.is_dir() else foreign(place) for place in places):
        replicas[run.lattice, run.method, run.resampled].append(run)
    runs = [Run.combine(group) for group in replicas.values()]
    summaries, failures = zip(*(summarize(run, changes) for run in runs), strict=True)

    if as_json:
        options.print_json(summaries[0] if len(runs) == 1 else {"runs": summaries})
    else:
        print(csv_text(summaries) if as_csv else _tables(summaries) + "\n", end="")
    if page:
        write_report(runs, page)
    for run, errors in zip(runs, failures, strict=True):
        for error in errors:
            raise type(error)(f"{run.lattice}: {error}") if len(runs) > 1 else error


def _places(path: str) -> list[Path]:
    """The file or run at `path`, or the runs of the scan there."""
    place = as_directory(path)
    if not place.exists():
        hint = "; --json and --csv print to standard output" * (place.suffix in (".json", ".csv"))
        raise InputError(f"{place}: there is no such file or directory{hint}")
    if not place.is_dir() or _is_run(place):
        return [place]

    def in_numerical_order(child: Path) -> list[Any]:
        return [float(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+(?:\.\d+)?)", child.name))]

    return sorted(filter(_is_run, place.glob("*/")), key=in_numerical_order) or [place]


def _is_run(directory: Path) -> bool:
    return (directory / RECORD).exists() or any(directory.glob("rank-*/"))


def _tables(summaries: tuple[dict[str, Any], ...]) -> str:
    """Neighbouring runs share a table if its heading is true of them all."""

    def heading(run: dict[str, Any]) -> Any:
        return id(run) if run["method"] == "external" else (run["convention"], run["lattice"]["boundary"])

    groups = [list(group) for _, group in groupby(summaries, heading)]
    return "\n\n".join(scan_text(group) if len(group) > 1 else run_text(group[0]) for group in groups)
