"""The report: one HTML page with no scripts and no links to anything outside it."""

from __future__ import annotations

import json
import os
from base64 import b64encode
from collections.abc import Sequence
from importlib.metadata import version
from inspect import getdoc
from io import BytesIO
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from lacnf_fast.errors import InputError, LacnfError
from lacnf_fast.report import figures, table
from lacnf_fast.run import Run
from lacnf_fast.storage.files import write_atomically

SIGNATURE = b'<meta name="generator" content="lacnf-fast'
MOST_RECORDS = 8  # of a run's replicas


def report_path(path: str | os.PathLike[str]) -> Path:
    """`path`, if it is free or holds an earlier report. `lacnf analyze --report a.npy b.npy` must not destroy a.npy."""
    path = Path(path).expanduser()
    if path.is_file():
        with path.open("rb") as file:
            if SIGNATURE in file.read(256):
                return path
    if path.exists():
        raise InputError(f"{path} exists and is not an earlier report; name a new file for the report")
    return path


def write_report(runs: Sequence[Run], path: str | os.PathLike[str]) -> None:
    write_atomically(report_path(path), html(runs).encode(errors="replace"))


def html(runs: Sequence[Run]) -> str:
    templates = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    return templates.get_template("page.html").render(sections=list(map(_section, runs)), version=version("lacnf-fast"))


def _section(run: Run) -> dict[str, Any]:
    drawn, missing = [], {}
    for name, prepare in figures.FIGURES.items():
        title = name.replace("_", " ").capitalize()
        try:
            drawn.append({"title": title, "caption": getdoc(prepare), "image": _image(prepare(run))})
        except LacnfError as error:
            missing[title] = str(error) if isinstance(error, InputError) else "the run failed a health check"
    records = json.dumps([replica.info for replica in run.replicas[:MOST_RECORDS]], indent=2, ensure_ascii=False)
    return {"run": run, "table": table.html(run), "figures": drawn, "missing": missing, "records": records}


def _image(draw: figures.Drawing) -> str:
    """As an image of its own, an SVG cannot clash with the ids of another."""
    figure, svg = Figure(figures.SIZE, layout="constrained"), BytesIO()
    draw(figure)
    with rc_context({"svg.hashsalt": "lacnf", "svg.fonttype": "path"}):  # the same run gives the same bytes
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + b64encode(svg.getvalue()).decode()
