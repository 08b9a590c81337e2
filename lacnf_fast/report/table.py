"""Runs as tables of text or HTML. The cells come from `Run.as_dict`, so that all outputs agree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from html import escape
from typing import Any

import numpy as np

from lacnf_fast.analysis.estimate import Estimate, with_error
from lacnf_fast.lattice import Lattice
from lacnf_fast.run import Run

MAX_COMPONENTS = 16  # of one observable in a table

type Summary = dict[str, Any]
type Rows = list[list[str]]


def run_text(summary: Summary) -> str:
    parts = [_aligned(_facts(summary))]
    if summary["observables"]:
        parts.append(_aligned(_estimates(summary["observables"])))
    for other in summary.get("reweighted", ()):
        parts.append(f"reweighted to {Lattice(**other['lattice'])}\n{_aligned(_estimates(other['observables']))}")
    if summary["notes"]:
        parts.append("\n".join(f"note: {note}" for note in summary["notes"]))
    return "\n\n".join(parts)


def scan_text(summaries: Sequence[Summary]) -> str:
    """A row for each run, and for each reweighting of it."""
    first = summaries[0]
    names = list(dict.fromkeys(name for summary in summaries for name in summary["observables"] or ()))
    rows, notes = [["L", *first["couplings"], "method", "acceptance", "tau_int", *names]], []
    for run in summaries:
        for entry in (run, *run.get("reweighted", ())):
            found, lattice = entry["observables"] or {}, Lattice(**entry["lattice"])
            couplings = {name: f"{value:g}" for name, value in lattice.couplings.items()}
            couplings |= {name: str(Estimate(**tuned)) for name, tuned in entry.get("tuned", {}).items()}
            rows.append(
                ["x".join(map(str, lattice.shape)), *couplings.values()]
                + ([_method(run), _acceptance(run)] if entry is run else ["reweighted", "-"])
                + [f"{found['chi2']['tau_int']:.2f}" if found else "unsound"]
                + [str(Estimate(**found[name])) if name in found else "-" for name in names]
            )
        notes += [f"note: {Lattice(**run['lattice'])}: {note}" for note in run["notes"]]
    seeds = ", ".join(dict.fromkeys(str(summary["seed"]) for summary in summaries))
    title = f"{first['lattice']['boundary']}, {first['convention']} convention, seed {seeds}; tau_int is that of chi2"
    return "\n\n".join(filter(None, [title, _aligned(rows), "\n".join(notes)]))


def html(run: Run) -> str:
    """A fragment for notebooks and reports."""

    def table(rows: Rows, heads: int) -> str:
        tags = ["th"] * heads + ["td"] * (len(rows) - heads)
        cells = ("".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) for tag, row in zip(tags, rows, strict=True))
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + "</table>"

    summary = run.as_dict()
    remarks = [f"No estimates, since {check.detail}" for check in run.checks if not check.passed][:1] + run.notes
    estimates = table(_estimates(summary["observables"]), 1) if run.sound else ""
    return table(_facts(summary), 0) + estimates + "".join(f"<p>{escape(remark)}.</p>" for remark in remarks)


def _method(summary: Summary) -> str:
    return summary["method"] + ", resampled" * summary["resampled"]


def _acceptance(summary: Summary) -> str:
    """A resampled chain's must not pass for a Metropolis rate."""
    share = summary["acceptance"]
    return "" if share is None else f"{share:.1%}" + " of steps move" * summary["resampled"]


def _facts(summary: Summary) -> Rows:
    def fact(name: str, form: str) -> str:
        return "" if summary.get(name) is None else form.format(summary[name])

    def joined(*parts: str) -> str:
        return ", ".join(filter(None, parts))

    options = ["bf16" * (summary["precision"] == "bf16"), "symmetrized" * bool(summary["symmetrize"])]
    tau_acc = summary["tau_acc"] and with_error(summary["tau_acc"], summary["tau_acc_error"])
    facts = {
        "lattice": str(Lattice(**summary["lattice"])),
        "tuned": joined(*(f"{name} = {Estimate(**found)}" for name, found in summary.get("tuned", {}).items())),
        "method": joined(_method(summary), fact("model", "model {}"), fact("backend", "backend {}"), *options),
        "seed": fact("seed", "{}"),
        "steps": fact("n", "{:,}") + fact("chains", " of {} chains") * (summary["chains"] > 1),
        "time": joined(fact("seconds", "{:,.2f} s"), fact("independent_per_second", "{:,.0f} independent samples/s")),
        "acceptance": joined(_acceptance(summary), fact("ess", "ESS {:.1%}"), tau_acc and f"tau_acc {tau_acc}"),
    }
    return [[name, text] for name, text in facts.items() if text]


def _estimates(observables: Summary) -> Rows:
    def rows(name: str, found: Estimate) -> Iterator[list[str]]:
        if np.size(found.value) > MAX_COMPONENTS:
            yield [name, f"an array {list(found.value.shape)}", ""]
            return
        for index in np.ndindex(np.shape(found.value)):
            part = found[index] if index else found
            yield [f"{name}{list(index) or ''}", str(part), "" if np.isnan(part.tau_int) else f"{part.tau_int:.2f}"]

    body = [row for name, found in observables.items() for row in rows(name, Estimate(**found))]
    return [["observable", "value", "tau_int"], *body]


def _aligned(rows: Rows) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
