"""Estimates as CSV: a row for each number, with all that is needed to tell rows of different runs apart."""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from io import StringIO
from typing import Any

import numpy as np

from lacnf_fast.lattice import Lattice

COLUMNS = "shape boundary convention m2 lam kappa g method n reweighted observable value error tau_int".split()  # noqa: SIM905


def csv_text(summaries: Sequence[dict[str, Any]]) -> str:
    """Of `Run.as_dict` summaries. An undefined number is an empty cell, and an unsound run has no rows."""
    writer = csv.DictWriter(text := StringIO(), COLUMNS, lineterminator="\n")
    writer.writeheader()
    for run in summaries:
        for entry in (run, *run.get("reweighted", ())):
            lattice = Lattice(**entry["lattice"])
            shared = {"shape": "x".join(map(str, lattice.shape)), "boundary": lattice.boundary, **lattice.couplings}
            shared |= {"convention": lattice.convention, "method": run["method"], "n": run["n"]}
            shared |= {"reweighted": int(entry is not run)}
            writer.writerows(shared | row for row in _numbers(entry["observables"] or {}))
    return text.getvalue()


def _numbers(observables: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for name, found in observables.items():
        label = "'" * name.lstrip().startswith(tuple("=+-@")) + name  # else a spreadsheet would run it as a formula
        arrays = {part: np.array(numbers, object) for part, numbers in found.items()}
        for index in np.ndindex(arrays["value"].shape):
            yield {"observable": f"{label}{list(index) or ''}"} | {part: x[index] for part, x in arrays.items()}
